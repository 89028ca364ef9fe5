#pragma once

#include <chrono>
#include <cstdint>
#include <verbline/detail/scheduler.hpp>

#include "util/cpu.hpp"
#include "util/skip_backoff.hpp"

namespace verbline::detail::shm {

/// Delays the first look at the ring after this side has sent a frame and waits for a reply.
///
/// Each look takes the slot's cache line away from the peer, which has to fetch the line again to
/// write its reply. A look in the first third of the round trip cannot find the reply, and only
/// delays it. The round trip depends on the cores and on the peer's program, so it is sampled.
class ReplyBackoff {
 public:
  /// Call this before the first look.
  void pause() noexcept {
    is_sampling_ = ++waits_ % waits_per_sample == 0;
    if (is_sampling_) [[unlikely]] {
      began_ = Clock::now();
    }
    for (std::uint32_t left = pauses_; left != 0; --left) {
      relax();
    }
    if (is_sampling_) [[unlikely]] {
      paused_for_ = Clock::now() - began_;
    }
  }

  void note_frame() noexcept {
    if (is_sampling_) [[unlikely]] {
      is_sampling_ = false;
      const Clock::duration waited = Clock::now() - began_;
      if (waited > max_wait || 2 * paused_for_ > waited) {
        pauses_ -= pauses_ != 0 ? 1 : 0;
      } else if (3 * paused_for_ < waited) {
        ++pauses_;
      }
    }
  }

  /// Whether the reply is worth waiting for without returning to the loop. After each slow reply in
  /// a row, twice as many are not.
  bool expects_quick_reply() noexcept { return !waiting_.should_skip(); }
  void note_quick_reply() noexcept {
    waiting_.note_success();
    note_frame();
  }
  void note_slow_reply() noexcept { waiting_.note_failure(); }

 private:
  static constexpr std::uint32_t waits_per_sample = 32;
  /// Beyond this, one more transfer of a cache line hardly matters.
  static constexpr std::chrono::nanoseconds max_wait{1500};

  std::uint32_t waits_ = 0;
  std::uint32_t pauses_ = 0;
  SkipBackoff waiting_;
  bool is_sampling_ = false;
  Clock::time_point began_;
  Clock::duration paused_for_{};
};

}  // namespace verbline::detail::shm
