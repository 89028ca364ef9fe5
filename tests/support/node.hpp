#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <verbline/verbline.hpp>

#include "support/outcome.hpp"

// Tests are plain functions. They start operations on nodes, and whenever they wait, every node of
// their thread makes progress. A wait sleeps on the event fds, so a lost wake-up fails any test.

namespace verbline::test {

/// Drives this thread's nodes until `done` holds, and throws if `patience` runs out first. It looks
/// again only when a node has had work, or `fd` is readable. It does not call `done` again once
/// that has returned true, so `done` may consume what it waits for.
void drive_until(const std::function<bool()>& done, int fd = -1);

/// Drives them until none has anything to do. It shows that something does not happen; to see that
/// something does, wait for it.
void settle();

/// Calls `progress` so many times, on each node in turn, to catch an operation part-way.
void step(int turns);

/// For a forked child, in which the parent's nodes must lie still.
void forget_nodes();

/// An operation that has started. Destroying this destroys the task that awaits it.
template <class T>
class Pending {
 public:
  template <class A>
  Pending(Worker& worker, A operation) : state_(std::make_unique<State>(worker)) {
    state_->scope.spawn(record(std::move(operation), state_->result));
  }

  [[nodiscard]] bool done() const { return state_->result.has_value(); }

  /// Whether it is still not done once the nodes have settled.
  [[nodiscard]] bool waits() const {
    settle();
    return !done();
  }

  /// These two wait for the end.
  T get() { return std::move(result()).value(); }
  [[nodiscard]] Outcome outcome() { return result() ? Outcome() : Outcome{result().error()}; }

  void cancel() { state_->scope.cancel(); }
  void destroy() { state_.reset(); }

 private:
  struct State {
    explicit State(Worker& worker) : scope(worker) {}
    std::optional<Result<T>> result;
    Scope scope;
  };

  template <class A>
  static Task<> record(A operation, std::optional<Result<T>>& slot) {
    slot.emplace(co_await as_result(std::move(operation)));
  }

  Result<T>& result() {
    drive_until([this] { return done(); });
    return *state_->result;
  }

  std::unique_ptr<State> state_;
};

/// Whether a node may have an agent. Without one, nothing happens unless the test drives it.
enum class Helped : std::uint8_t { no, by_agent };

/// A worker that the thread which made it drives whenever it waits.
class Node : public Worker {
 public:
  /// `helped` takes the place of `options.agent`.
  explicit Node(const ContextOptions& settings = {}, const WorkerOptions& options = {},
                Helped helped = Helped::no);
  explicit Node(const Context& shared, const WorkerOptions& options = {},
                Helped helped = Helped::no);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  template <class A>
  [[nodiscard]] Pending<typename A::Value> start(A operation) {
    return {*this, std::move(operation)};
  }

  template <class A>
  typename A::Value await(A operation) {
    return start(std::move(operation)).get();
  }

  template <class A>
  [[nodiscard]] Outcome outcome(A operation) {
    return start(std::move(operation)).outcome();
  }

  /// A paused node makes no progress, like a program that is busy with something else.
  bool paused = false;
};

// Compiled once, in node.cpp.
extern template class Pending<void>;
extern template class Pending<TagInfo>;
extern template class Pending<Notice>;
extern template class Pending<Endpoint>;
extern template Pending<void>::Pending(Worker&, Task<>);
extern template Pending<void>::Pending(Worker&, TagSend);
extern template Pending<void>::Pending(Worker&, Transfer);
extern template Pending<void>::Pending(Worker&, EndpointWait);
extern template Pending<void>::Pending(Worker&, GrantRevoke);
extern template Pending<TagInfo>::Pending(Worker&, TagReceive);
extern template Pending<TagInfo>::Pending(Worker&, TagProbe);
extern template Pending<Notice>::Pending(Worker&, NextNotice);
extern template Pending<Endpoint>::Pending(Worker&, Task<Endpoint>);

}  // namespace verbline::test
