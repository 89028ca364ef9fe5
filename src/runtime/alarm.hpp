#pragma once

#include <sys/timerfd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <verbline/detail/scheduler.hpp>

#include "runtime/event_set.hpp"
#include "util/errors.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {

inline timespec to_timespec(std::chrono::nanoseconds span) noexcept {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(span);
  return {.tv_sec = seconds.count(), .tv_nsec = (span - seconds).count()};
}

/// A timerfd that makes an `EventSet` readable at a given time.
class Alarm final : Watch {
 public:
  explicit Alarm(EventSet& events)
      : timer_(Fd::open(
            [] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })) {
    if (!timer_) {
      throw system_error("timerfd_create");
    }
    watch(events, timer_.get(), EPOLLIN);
  }
  ~Alarm() override { unwatch(); }

  /// Makes the alarm expire no later than `time`. It may expire earlier, because it is never
  /// postponed: most deadlines are cancelled before they pass, and one needless wake-up is cheaper
  /// than a system call for each deadline.
  void expire_by(Clock::time_point time) noexcept {
    if (time < expiry_) {
      expiry_ = time;
      // A time of zero would disarm the timerfd.
      const auto when = std::max(time.time_since_epoch(), Clock::duration(1));
      const itimerspec setting{.it_interval = {}, .it_value = to_timespec(when)};
      ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    }
  }

 private:
  bool on_event(std::uint32_t /*events*/) override {
    std::uint64_t count = 0;
    expiry_ = Clock::time_point::max();
    return ::read(timer_.get(), &count, sizeof count) > 0;
  }

  Fd timer_;
  Clock::time_point expiry_ = Clock::time_point::max();
};

}  // namespace verbline::detail
