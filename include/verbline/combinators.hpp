#pragma once

#include <chrono>
#include <stop_token>
#include <utility>
#include <vector>
#include <verbline/detail/adaptors.hpp>
#include <verbline/detail/group.hpp>
#include <verbline/result.hpp>
#include <verbline/task.hpp>

/// \file
/// Combinators take operations and tasks by value. Only `when_all` of a vector allocates memory. A
/// combinator ends only after every operation that it started has ended.

namespace verbline {

/// Returns a `Result` instead of throwing `Error`. Any other exception from a task is still thrown.
/// A call with wrong arguments may also throw before the operation is created.
template <Operation A>
Awaitable<detail::AsResult<A>> as_result(A operation) {
  return Awaitable<detail::AsResult<A>>(std::in_place, std::move(operation));
}

/// Cancels `operation` with `timed_out` once it has waited for `limit`. An operation that ends in
/// time, or at the same instant as the limit, returns its own result.
template <Operation A, class Rep, class Period>
Awaitable<detail::Within<A>> within(std::chrono::duration<Rep, Period> limit, A operation) {
  return Awaitable<detail::Within<A>>(std::in_place, detail::Deadline(limit), std::move(operation));
}

/// Cancels `operation` with `timed_out` if it is waiting at `deadline`, or has to wait after it.
template <Operation A>
Awaitable<detail::Within<A>> within(std::chrono::steady_clock::time_point deadline, A operation) {
  return Awaitable<detail::Within<A>>(std::in_place, detail::Deadline(deadline),
                                      std::move(operation));
}

/// Cancels `operation` with `cancelled` when any thread requests a stop through `token`. If a stop
/// has already been requested, the operation does not start.
template <Operation A>
Awaitable<detail::UntilStopped<A>> until_stopped(std::stop_token token, A operation) {
  return Awaitable<detail::UntilStopped<A>>(std::in_place, std::move(token), std::move(operation));
}

/// Runs `operation` even in a cancelled task, for cleaning up. Give it a deadline of its own, as in
/// `shielded(within(1s, peer.close()))`.
template <Operation A>
Awaitable<detail::Shielded<A>> shielded(A operation) {
  return Awaitable<detail::Shielded<A>>(std::in_place, std::move(operation));
}

/// Starts the operations in order and returns a tuple of their values, with `std::monostate` for
/// `void`. The first failure cancels the other operations and is thrown; receives that had
/// succeeded put their messages back in the queue. To keep every outcome, wrap the operands in
/// `as_result`.
template <Operation... As>
auto when_all(As... operations) {
  return Awaitable<detail::TupleGroup<detail::Group::Mode::all, As...>>(std::in_place,
                                                                        std::move(operations)...);
}

/// `when_all` for any number of operations of one type. Returns a vector of their values, or `void`
/// if they have no value.
template <Operation A>
Awaitable<detail::VectorGroup<A>> when_all(std::vector<A> operations) {
  return Awaitable<detail::VectorGroup<A>>(std::in_place, std::move(operations));
}

/// Starts the operations in order, and cancels the others when one ends. Returns an `AnyResult`
/// with the value of every operation that succeeded, so no message is lost when two receives end
/// together. If no operation succeeded, the first failure is thrown.
template <Operation First, Operation... Rest>
auto when_any(First first, Rest... rest) {
  return Awaitable<detail::TupleGroup<detail::Group::Mode::any, First, Rest...>>(
      std::in_place, std::move(first), std::move(rest)...);
}

/// Waits for at least `span` without blocking the worker.
template <class Rep, class Period>
Awaitable<detail::Sleep> sleep_for(std::chrono::duration<Rep, Period> span) {
  return Awaitable<detail::Sleep>(std::in_place, detail::Deadline(span));
}

inline Awaitable<detail::Sleep> sleep_until(std::chrono::steady_clock::time_point time) {
  return Awaitable<detail::Sleep>(std::in_place, detail::Deadline(time));
}

/// Lets the worker poll once, and its other tasks run. The worker does not sleep meanwhile.
inline Awaitable<detail::Yield> yield() { return Awaitable<detail::Yield>(std::in_place); }

}  // namespace verbline
