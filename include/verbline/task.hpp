#pragma once

#include <concepts>
#include <coroutine>
#include <memory>
#include <utility>
#include <verbline/detail/promise.hpp>

namespace verbline {

namespace detail {
struct Unwrap {
  static auto& operation(auto& awaitable) noexcept { return awaitable.operation_; }
};
}  // namespace detail

/// An operation that has not started. It starts when a `Task` awaits it, or when it is given to
/// `Worker::run` or `Scope::spawn`; until then it may be moved. It can be awaited once. Destroying
/// the task that awaits it cancels it, and nothing touches its buffers afterwards.
template <class Op>
class [[nodiscard("an operation does nothing until it is awaited")]] Awaitable {
 public:
  /// What `co_await` gives.
  using Value = typename Op::Value;

  template <class... Args>
  explicit Awaitable(std::in_place_t /*tag*/, Args&&... args)
      : operation_(std::forward<Args>(args)...) {}
  Awaitable(Awaitable&&) noexcept = default;
  Awaitable(const Awaitable&) = delete;
  Awaitable& operator=(const Awaitable&) = delete;
  Awaitable& operator=(Awaitable&& other) noexcept {
    if (this != &other) {
      operation_.abandon();
      std::destroy_at(&operation_);
      std::construct_at(&operation_, std::move(other.operation_));
    }
    return *this;
  }
  ~Awaitable() { operation_.abandon(); }

  detail::Awaiter<Op> operator co_await() noexcept { return detail::Awaiter<Op>(operation_); }

 private:
  friend detail::Unwrap;

  Op operation_;
};

/// A coroutine that gives a `T`. It is lazy, like any operation, and runs on the worker of whoever
/// awaits it.
///
/// Cancelling a task cancels the operation that it awaits, and each that it starts later, unless
/// that one is `shielded`. Reference parameters, and a lambda's captures, must outlive the task.
template <class T = void>
class [[nodiscard("a task does nothing until it is awaited")]] Task
    : public Awaitable<detail::Coroutine<T>> {
 public:
  struct promise_type : detail::ValuePromise<T> {  // NOLINT(readability-identifier-naming)
    Task get_return_object() noexcept {
      this->coroutine = std::coroutine_handle<promise_type>::from_promise(*this);
      return Task(*this);
    }
  };

 private:
  explicit Task(promise_type& promise) noexcept
      : Awaitable<detail::Coroutine<T>>(std::in_place, promise) {}
};

namespace detail {
template <class Op>
void is_awaitable(const Awaitable<Op>&);
}  // namespace detail

/// A `Task`, or any operation of the library.
template <class A>
concept Operation = requires(const A& awaitable) { detail::is_awaitable(awaitable); };

}  // namespace verbline
