#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <verbline/task.hpp>

namespace verbline {

class Scope;
class Worker;

namespace detail {
class LoopScope;

class Join final : public Operation, public Hook<Join> {
 public:
  using Value = void;
  static constexpr bool starts_when_cancelled = true;

  explicit Join(Scope& scope) noexcept : scope_(&scope) {}
  void start();
  void take() const noexcept {}

 private:
  void stop(Errc why) override;

  Scope* scope_;
};
}  // namespace detail

/// Owns tasks that run concurrently on one worker. Use it on that worker's thread.
///
/// Destroying a scope destroys the tasks that have not ended, which cancels their operations. So
/// declare the scope after the objects that its tasks refer to. A task must not destroy its own
/// scope.
class Scope : detail::NonMovable {
 public:
  explicit Scope(Worker& worker);
  ~Scope();

  /// Runs `task` until it first has to wait, and from then on whenever the worker makes progress.
  void spawn(Task<> task);

  /// Spawns any operation. Its value is dropped.
  template <Operation A>
  void spawn(A operation) {
    spawn(drop_value(std::move(operation)));
  }

  /// Calls `function` and spawns the operation that it returns. `function` is kept until the
  /// operation has ended, so a coroutine lambda may use its captures: write `spawn(lambda)`, never
  /// `spawn(lambda())`.
  template <OperationMaker F>
  void spawn(F function) {
    spawn(keep_and_call(std::move(function)));
  }

  /// Waits until every task has ended. If a task has failed, or fails during the wait, the other
  /// tasks are cancelled and the failure is thrown. Before `join`, a failure does not affect other
  /// tasks. Cancelling the wait cancels the tasks. Afterwards the scope can be used again.
  Awaitable<detail::Join> join() { return Awaitable<detail::Join>(std::in_place, *this); }

  /// Cancels every task, including tasks that are spawned before the next `join` ends. That `join`
  /// does not count their cancellation as a failure.
  void cancel();

  /// How many tasks have not ended.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  friend class detail::Join;
  friend class detail::LoopScope;
  struct Child;

  explicit Scope(detail::Scheduler& scheduler) noexcept;

  template <class A>
  static Task<> drop_value(A operation) {
    static_cast<void>(co_await operation);
  }

  template <class F>
  static Task<> keep_and_call(F function) {
    static_cast<void>(co_await function());
  }

  void child_ended(Child& child);
  void cancel_children(Errc why);
  void settle();

  detail::Ref<detail::Scheduler> scheduler_;
  detail::List<Child, Scope> children_;
  detail::List<detail::Join, detail::Join> joins_;
  std::unique_ptr<detail::Failure> failure_;
  std::size_t size_ = 0;
  Errc cancelled_ = detail::no_error;
  bool cancel_called_ = false;
};

}  // namespace verbline
