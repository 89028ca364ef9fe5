#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <verbline/detail/scheduler.hpp>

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
      back_off_ = 0;
    }
  }

  /// Call this after each loop iteration that found no work.
  bool should_sleep() noexcept {
    if (skips_left_ != 0) {
      --skips_left_;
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
    skips_left_ = back_off_;
    back_off_ = std::min((2 * back_off_) + 1, max_skips);
    return true;
  }

 private:
  static constexpr std::uint64_t iterations_per_clock_read = 32;
  static constexpr std::uint32_t max_skips = 127;

  std::chrono::nanoseconds limit_;
  Clock::time_point began_;
  std::uint64_t idle_iterations_ = 0;
  std::uint32_t back_off_ = 0;
  std::uint32_t skips_left_ = 0;
};

}  // namespace verbline::detail
