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
/// the task that awaits it cancels it, and nothing touches its buffers afterwards.
///
/// Await it on the worker that it belongs to: no other's progress moves it.
template <class Op>
class [[nodiscard("an operation does nothing until it is awaited")]] Awaitable {
 public:
  /// What `co_await` gives.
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
      give_up();
      std::destroy_at(&operation_);
      std::construct_at(&operation_, std::move(other.operation_));
    }
    return *this;
  }
  ~Awaitable() { give_up(); }
  /// @endcond

 private:
  friend detail::Internals;

  [[gnu::always_inline]] void give_up() noexcept {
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

/// A coroutine that gives a `T`. It is lazy, like any operation, and runs on the worker of whoever
/// awaits it.
///
/// Cancelling a task cancels the operation that it awaits, and each that it starts later, unless
/// that one is `shielded`. Reference parameters, and a lambda's captures, must outlive the task.
///
/// It awaits only tasks and operations of this library, and only a `Task` can await those.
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

/// Something that is called without arguments and gives an operation, such as a coroutine lambda.
template <class F>
concept OperationMaker = std::invocable<F&> && Operation<std::invoke_result_t<F&>>;

}  // namespace verbline
