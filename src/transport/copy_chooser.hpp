#pragma once

#include <chrono>
#include <cstdint>
#include <verbline/detail/scheduler.hpp>

namespace verbline::detail {

/// How bytes move between the ordinary memory of two processes on one host.
enum class CopyMethod : std::uint8_t {
  kernel,  ///< The kernel copies them once.
  bounce,  ///< Both processes copy them, into and out of a bounce buffer in shared memory.
  split,   ///< Each process has the kernel copy one part of them.
  // These two are ways to fill a buffer in shared memory.
  ordinary_stores,
  streaming_stores,
};

/// Chooses between a first method and its rival, for transfers of one shape on one
/// connection, by measuring both. Which is faster depends on the processor, on the distance between
/// the two cores, on the alignment of the buffers and on what the peer is doing, and all but the
/// first can change at any time.
///
/// It measures in *rounds* of several transfers. Now and then a round is a *trial* of the slower
/// method. Trials become rarer while they keep losing, until they waste only a few percent of the
/// time.
class CopyChooser {
 public:
  CopyChooser() = default;
  CopyChooser(CopyMethod first, CopyMethod rival,
              Clock::duration min_round_time = default_min_round_time) noexcept
      : min_round_time_(min_round_time), method_(first), first_(first), rival_(rival) {}

  [[nodiscard]] CopyMethod method() const noexcept { return method_; }

  /// Returns the method for a transfer that starts now. Transfers may overlap.
  CopyMethod begin(Clock::time_point now) noexcept {
    if (in_flight_++ == 0) {
      since_ = now;
    }
    return method_;
  }

  /// One of these three follows each `begin`. `method` is the method that `begin` returned.
  void end(CopyMethod method, std::uint64_t bytes, Clock::time_point now) noexcept;
  void abandon() noexcept { --in_flight_; }
  void abandon_all() noexcept { in_flight_ = 0; }

 private:
  struct Round {
    Clock::duration time{};
    std::uint64_t bytes = 0;
    std::uint32_t transfers = 0;
  };

  static constexpr std::chrono::microseconds default_min_round_time{100};

  void end_round() noexcept;

  Clock::duration min_round_time_ = default_min_round_time;
  /// The time per byte in the last round of each method. It is zero before the first round.
  float first_cost_ = 0;
  float rival_cost_ = 0;
  Round round_;
  /// The start of the time that the next transfer to end is charged for.
  Clock::time_point since_;
  /// The time since the last round ended. It includes transfers that had begun before that.
  Clock::duration spent_{};
  Clock::duration until_trial_{};
  std::uint32_t in_flight_ = 0;
  std::uint8_t trials_lost_ = 0;
  CopyMethod method_ = CopyMethod::kernel;
  CopyMethod first_ = CopyMethod::kernel;
  CopyMethod rival_ = CopyMethod::bounce;
  bool is_trial_ = false;
};

}  // namespace verbline::detail
