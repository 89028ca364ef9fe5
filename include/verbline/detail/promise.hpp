#pragma once

#include <concepts>
#include <coroutine>
#include <cstddef>
#include <optional>
#include <utility>
#include <verbline/detail/operation.hpp>

namespace verbline::detail {

/// Memory for coroutine frames, recycled within each thread.
struct Recycled {
  static void* operator new(std::size_t size);
  static void operator delete(void* memory, std::size_t size) noexcept;
};

struct PromiseBase : Waiter, Recycled {
  /// Wakes the parent through the ready queue. Symmetric transfer would overflow the stack wherever
  /// the compiler does not turn it into a tail call.
  struct FinalAwaiter : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> handle) const noexcept {
      PromiseBase& promise = handle.promise();
      promise.task->finish_with(std::move(promise.failure));
    }
  };

  PromiseBase() = default;
  ~PromiseBase() override {
    // An operation inside this frame has already been destroyed, and has cleared these pointers.
    if (awaited != nullptr) {
      awaited->abandon();
    }
    if (unclaimed != nullptr) {
      unclaimed->discard_if_unclaimed();
    }
  }

  [[nodiscard]] std::suspend_always initial_suspend() const noexcept { return {}; }
  [[nodiscard]] FinalAwaiter final_suspend() const noexcept { return {}; }
  void unhandled_exception() { failure = Failure::from_current_exception(); }

  void wake() final { coroutine.resume(); }

  std::coroutine_handle<> coroutine;
  Operation* task = nullptr;
  std::unique_ptr<Failure> failure;
};

template <class T>
struct ValuePromise : PromiseBase {
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(value).value(); }

  std::optional<T> value;
};

template <>
struct ValuePromise<void> : PromiseBase {
  void return_void() const noexcept {}
  void take() const noexcept {}
};

/// A coroutine as an operation. It owns the frame.
template <class T>
class Coroutine final : public Operation {
 public:
  using Value = T;

  explicit Coroutine(ValuePromise<T>& promise) noexcept : promise_(&promise) {}
  Coroutine(Coroutine&& other) noexcept
      : Operation(static_cast<Operation&&>(other)),
        promise_(std::exchange(other.promise_, nullptr)) {}
  ~Coroutine() override {
    if (promise_ != nullptr) {
      promise_->coroutine.destroy();
    }
  }

  void start() {
    promise_->task = this;
    promise_->scheduler = &scheduler();
    promise_->coroutine.resume();
  }

  T take() { return promise_->take(); }

 private:
  void stop(Errc why) override {
    if (promise_->cancelled == no_error) {
      promise_->cancelled = why;
    }
    if (promise_->awaited != nullptr) {
      promise_->awaited->cancel(why);
    }
  }

  ValuePromise<T>* promise_;
};

/// The awaiter of one `co_await` expression. It points to the operation, and does not move it.
template <class Op>
class Awaiter {
 public:
  explicit Awaiter(Op& operation) noexcept : operation_(&operation) {}

  /// The operation starts in `await_suspend`, where its task's cancellation can be seen.
  [[nodiscard]] bool await_ready() const noexcept { return false; }

  template <std::derived_from<PromiseBase> Promise>
  [[gnu::always_inline]] bool await_suspend(std::coroutine_handle<Promise> handle) {
    PromiseBase& promise = handle.promise();
    if (Operation::launch(*operation_, promise)) {
      if (!promise.scheduler->yield_if_due(promise)) [[likely]] {
        return false;
      }
      set_suspended(true);
      return true;
    }
    set_suspended(true);
    promise.awaited = operation_;
    // A child task can cancel its parent while it is being started.
    if (promise.cancelled != no_error) [[unlikely]] {
      operation_->cancel(promise.cancelled);
    }
    return true;
  }

  typename Op::Value await_resume() {
    set_suspended(false);
    operation_->raise_if_failed();
    return operation_->take();
  }

 private:
  void set_suspended([[maybe_unused]] bool value) noexcept {
    if constexpr (Op::consumes) {
      operation_->set_unclaimed(value);
    }
  }

  Op* operation_;
};

}  // namespace verbline::detail
