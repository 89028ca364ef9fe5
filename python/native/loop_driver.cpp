#include "loop_driver.hpp"

#include <algorithm>
#include <utility>

namespace verbline::python {
namespace {

using namespace std::chrono_literals;

/// How long operations that do not wait, or one turn, may keep the loop from its other work.
constexpr Clock::duration slice = 1ms;

/// The longest time for which a task polls for its result while nothing happens.
constexpr Clock::duration max_inline_spin = 50us;

/// Polling is wasted whenever the result depends on another task of the loop. So it counts as
/// useful only after this many successes in a row.
constexpr unsigned successes_to_trust = 4;

/// A long transfer has short pauses, and a turn that ended at each would slow the transfer.
constexpr Clock::duration transfer_pause = 20us;

}  // namespace

LoopDriver::LoopDriver(const Context& context, const WorkerOptions& options)
    : Driver(context, options), spin_(options.spin) {}

void LoopDriver::on_end(Request& request) {
  if (request.ticket != 0) {
    ended_.push_back(std::exchange(request.ticket, 0));
  }
}

template <class IsDone>
LoopDriver::Polled LoopDriver::poll_until(IsDone is_done, Clock::duration idle_limit,
                                          Clock::time_point deadline) {
  std::optional<Clock::time_point> idle_since;
  while (true) {
    const bool has_worked = worker().progress() != 0;
    if (is_done()) {
      return Polled::done;
    }
    const Clock::time_point now = Clock::now();
    if (has_worked) {
      idle_since.reset();
      idle_since_.reset();
    } else if (now - (idle_since ? *idle_since : idle_since.emplace(now)) >= idle_limit) {
      return Polled::idle;
    }
    if (now >= deadline || mutex().has_waiters()) {
      return Polled::busy;
    }
  }
}

void LoopDriver::poll_inline(Request& request, Clock::time_point deadline) {
  const auto is_done = [&] { return request.has_ended() || !ended_.empty(); };
  // This first poll also sends what the request has queued.
  if (poll_until(is_done, {}, deadline) != Polled::idle || inline_backoff_.should_skip()) {
    return;
  }
  if (poll_until(is_done, std::min(spin_, max_inline_spin), deadline) == Polled::idle) {
    inline_successes_ = 0;
    inline_backoff_.note_failure();
  } else if (++inline_successes_ >= successes_to_trust) {
    inline_backoff_.note_success();
  }
}

std::uint64_t LoopDriver::poll(Request& request) {
  return locked(
      [&]() -> std::uint64_t {
        const Clock::time_point now = Clock::now();
        const Clock::time_point deadline =
            slice_end_ ? *slice_end_ : slice_end_.emplace(now + slice);
        idle_since_.reset();
        if (now < deadline && !request.has_ended()) {
          poll_inline(request, deadline);
        }
        if (!request.has_ended()) {
          return request.ticket = ++last_ticket_;
        }
        if (now >= deadline) {
          return ended_.emplace_back(++last_ticket_);
        }
        request.settle();
        return 0;
      },
      has_long_transfer() && !request.has_ended());
}

/// An idle worker first asks for more turns, which lets the loop's other tasks run in between.
bool LoopDriver::should_sleep() {
  if (!idle_since_) {
    if (idle_backoff_.should_skip()) {
      return true;
    }
    idle_since_ = Clock::now();
  }
  if (Clock::now() - *idle_since_ < spin_) {
    return false;
  }
  idle_since_.reset();
  idle_backoff_.note_failure();
  return true;
}

LoopDriver::Turn LoopDriver::turn() {
  const bool is_slow = has_long_transfer();
  return locked(
      [&]() -> Turn {
        slice_end_.reset();
        if (is_closed()) {
          return {.ended = std::exchange(ended_, {}), .is_armed = true};
        }
        const bool was_spinning = idle_since_.has_value();
        const Polled polled =
            poll_until([this] { return !ended_.empty(); },
                       is_slow ? std::min(spin_, transfer_pause) : 0us, Clock::now() + slice);
        if (polled != Polled::idle) {
          idle_since_.reset();
        }
        if (was_spinning && !idle_since_) {
          idle_backoff_.note_success();
        }
        const bool is_armed = polled == Polled::idle && should_sleep() && worker().arm();
        return {.ended = std::exchange(ended_, {}), .is_armed = is_armed};
      },
      is_slow);
}

}  // namespace verbline::python
