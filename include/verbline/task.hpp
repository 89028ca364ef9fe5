#pragma once

#include <concepts>
#include <coroutine>
#include <memory>
#include <type_traits>
#include <utility>
#include <verbline/detail/internals.hpp>
#include <verbline/detail/promise.hpp>

namespace verbline {

/// An operation that has not started. It starts when a `Task` awaits it, or when it is given to
/// `Worker::run` or `Scope::spawn`; until then it may be moved. It can be awaited once. Destroying
/// the task that awaits the operation cancels the operation, and its buffers are not touched
/// afterwards.
///
/// Await an operation on the worker that it belongs to. Progress on another worker does not advance
/// it.
template <class Op>
class [[nodiscard("an operation does nothing until it is awaited")]] Awaitable {
 public:
  /// The type of the `co_await` expression.
  using Value = typename Op::Value;

  /// @cond
  template <class... Args>
  explicit Awaitable(std::in_place_t /*tag*/, Args&&... args)
      : operation_(std::forward<Args>(args)...) {}
  Awaitable(Awaitable&&) noexcept = default;
  Awaitable(const Awaitable&) = delete;
  Awaitable& operator=(const Awaitable&) = delete;
  Awaitable& operator=(Awaitable&& other) noexcept {
    if (this != &other) {
      abandon();
      std::destroy_at(&operation_);
      std::construct_at(&operation_, std::move(other.operation_));
    }
    return *this;
  }
  ~Awaitable() { abandon(); }
  /// @endcond

 private:
  friend detail::Internals;

  [[gnu::always_inline]] void abandon() noexcept {
    if constexpr (Op::consumes) {
      operation_.discard_if_unclaimed();
    }
    operation_.abandon();
  }

  Op operation_;
};

namespace detail {
template <class Op>
void is_awaitable(const Awaitable<Op>&);

template <class A>
using OperationOf = std::remove_reference_t<decltype(Internals::operation(std::declval<A&>()))>;
}  // namespace detail

/// A `Task`, or any operation of the library.
template <class A>
concept Operation = requires(const A& awaitable) { detail::is_awaitable(awaitable); };

/// A coroutine that returns a `T`. Like any operation, it starts only when it is awaited, and it
/// runs on the worker that awaits it.
///
/// Cancelling a task cancels the operation that the task is awaiting, and every operation that it
/// starts later, except `shielded` operations. Reference parameters, and a lambda's captures, must
/// outlive the task.
///
/// A task can await only tasks and operations of this library, and only a `Task` can await those.
template <class T = void>
class [[nodiscard("a task does nothing until it is awaited")]] Task
    : public Awaitable<detail::Coroutine<T>> {
 public:
  /// @cond
  struct promise_type : detail::ValuePromise<T> {  // NOLINT(readability-identifier-naming)
    Task get_return_object() noexcept {
      this->coroutine = std::coroutine_handle<promise_type>::from_promise(*this);
      return Task(*this);
    }

    template <class A>
    auto await_transform(A&& operation) const noexcept {
      static_assert(Operation<A>,
                    "a Task awaits only Verbline's tasks and operations, since it can cancel no "
                    "others; bridge with Worker::post or until_readable");
      return detail::Awaiter(detail::Internals::operation(operation));
    }
  };
  /// @endcond

 private:
  explicit Task(promise_type& promise) noexcept
      : Awaitable<detail::Coroutine<T>>(std::in_place, promise) {}
};

/// A callable that takes no arguments and returns an operation, such as a coroutine lambda.
template <class F>
concept OperationMaker = std::invocable<F&> && Operation<std::invoke_result_t<F&>>;

}  // namespace verbline
