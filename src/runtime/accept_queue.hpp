#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <utility>
#include <verbline/task.hpp>

#include "runtime/condition.hpp"
#include "runtime/loop.hpp"
#include "util/errors.hpp"

namespace verbline::detail {

/// The connection requests that wait at a listener until the program takes them, oldest first.
/// Destroying a request rejects its peer.
///
/// The progress thread may push requests. So `is_full` and `push` need the worker lock, and the
/// other functions, which are for the worker's thread, take the lock themselves.
template <class Request>
class AcceptQueue : NonMovable {
 public:
  /// As the backlog of `listen`, for a listener that cannot leave further clients in the kernel.
  static constexpr std::size_t backlog = 1024;

  explicit AcceptQueue(Loop& loop) noexcept : loop_(&loop) {}

  [[nodiscard]] bool is_full() const noexcept { return requests_.size() >= backlog; }

  void push(std::unique_ptr<Request> request) {
    requests_.push_back(std::move(request));
    loop_->notify(changed_);
  }

  [[nodiscard]] std::size_t size() const noexcept {
    const WorkerGuard locked(*loop_);
    return requests_.size();
  }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }

  /// Returns null if no request waits.
  std::unique_ptr<Request> try_pop() noexcept {
    const WorkerGuard locked(*loop_);
    if (requests_.empty()) {
      return nullptr;
    }
    std::unique_ptr<Request> oldest = std::move(requests_.front());
    requests_.pop_front();
    shortened_.notify_all();
    return oldest;
  }

  /// Waits for a request. Cancelling consumes none. The queue must outlive the task.
  Task<std::unique_ptr<Request>> pop(const char* operation) {
    while (true) {
      check_open(operation);
      if (std::unique_ptr<Request> request = try_pop()) {
        co_return request;
      }
      co_await changed_.wait(operation);
    }
  }

  /// Rejects the waiting requests, and fails every present and later `pop`. `why` is a literal.
  void close(const char* why) noexcept {
    const WorkerGuard locked(*loop_);
    closed_because_ = why;
    requests_.clear();
    changed_.notify_all();
  }

  /// Throws `closed`, in the name of `operation`, after `close`.
  void check_open(const char* operation) const {
    if (closed_because_ != nullptr) {
      throw make_error(Errc::closed, "{}: {}", operation, closed_because_);
    }
  }

  /// Notified by `push` and `close`.
  Condition& changed() noexcept { return changed_; }
  /// Notified when a request is taken.
  Condition& shortened() noexcept { return shortened_; }

 private:
  Loop* loop_;
  std::deque<std::unique_ptr<Request>> requests_;
  Condition changed_;
  Condition shortened_;
  const char* closed_because_ = nullptr;
};

}  // namespace verbline::detail
