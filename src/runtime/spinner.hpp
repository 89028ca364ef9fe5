#pragma once

#include <chrono>
#include <cstdint>
#include <verbline/detail/scheduler.hpp>

#include "util/skip_backoff.hpp"

namespace verbline::detail {

/// Decides when an idle loop stops spinning and sleeps.
///
/// A spin that ends in a sleep was wasted, and if the peer needs this core, the spin also delayed
/// the peer's reply. So the policy backs off exponentially: after each further wasted spin in a
/// row, twice as many waits skip spinning. A spin that finds work resets the back-off.
class Spinner {
 public:
  explicit Spinner(std::chrono::nanoseconds limit) noexcept : limit_(limit) {}

  void note_work() noexcept {
    if (idle_iterations_ != 0) {
      idle_iterations_ = 0;
      backoff_.note_success();
    }
  }

  /// Call this after each loop iteration that found no work.
  bool should_sleep() noexcept {
    if (backoff_.should_skip()) {
      return true;
    }
    // Most waits end before the clock is read at all.
    if (++idle_iterations_ % iterations_per_clock_read != 0) {
      return false;
    }
    const Clock::time_point now = Clock::now();
    if (idle_iterations_ == iterations_per_clock_read) {
      began_ = now;
    }
    if (now - began_ < limit_) {
      return false;
    }
    idle_iterations_ = 0;
    backoff_.note_failure();
    return true;
  }

 private:
  static constexpr std::uint64_t iterations_per_clock_read = 32;

  std::chrono::nanoseconds limit_;
  Clock::time_point began_;
  std::uint64_t idle_iterations_ = 0;
  SkipBackoff backoff_;
};

}  // namespace verbline::detail
