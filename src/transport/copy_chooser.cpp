#include "transport/copy_chooser.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace verbline::detail {
namespace {

/// A round ends when it has reached the minimums of both transfers and time, or the maximum.
constexpr std::uint32_t min_round_transfers = 8;
constexpr std::chrono::microseconds max_round_time(2000);

/// A factor for what a method costs outside the measured time. After the initiator's own kernel
/// copy, parts of the two buffers are in the cache of the wrong core. After streaming stores, the
/// reader has to fetch the bytes from main memory.
constexpr float handicap_of(CopyMethod method) noexcept {
  if (method == CopyMethod::streaming_stores) {
    return 1.5F;
  }
  return method == CopyMethod::kernel ? 1.1F : 1;
}

/// The time until the next trial grows fourfold with each trial that is lost, this many times.
constexpr std::uint8_t max_trials_lost = 3;

}  // namespace

void CopyChooser::end(CopyMethod method, std::uint64_t bytes, Clock::time_point now) noexcept {
  --in_flight_;
  const Clock::duration time = now - std::exchange(since_, now);
  spent_ += time;
  if (method != method_) {
    // The two methods have been competing for the cores, so the time says nothing about either.
    round_ = {};
    return;
  }
  round_.time += time;
  round_.bytes += bytes;
  ++round_.transfers;
  if (round_.time >= max_round_time ||
      (round_.time >= min_round_time_ && round_.transfers >= min_round_transfers)) {
    end_round();
  }
}

void CopyChooser::end_round() noexcept {
  const bool is_first = method_ == first_;
  const Round round = std::exchange(round_, {});
  const Clock::duration spent = std::exchange(spent_, {});
  const float other_cost = is_first ? rival_cost_ : first_cost_;
  const float cost = static_cast<float>(round.time.count()) / static_cast<float>(round.bytes) *
                     handicap_of(method_);
  (is_first ? first_cost_ : rival_cost_) = cost;
  const bool was_trial = std::exchange(is_trial_, false);
  const bool has_lost = cost > other_cost;
  if (was_trial && has_lost) {
    trials_lost_ = std::min<std::uint8_t>(trials_lost_ + 1, max_trials_lost);
    const float wasted = std::max(1 - (other_cost / cost), 0.25F);
    until_trial_ = std::chrono::duration_cast<Clock::duration>(
        spent * (wasted * static_cast<float>(1U << (2U * trials_lost_))));
  } else if (was_trial || has_lost) {
    // The best method has changed. The cause may be one interruption, so check again soon.
    trials_lost_ = 0;
    until_trial_ = std::min<Clock::duration>(spent, max_round_time);
  } else {
    until_trial_ -= spent;
    is_trial_ = until_trial_ <= Clock::duration();
  }
  if (has_lost || is_trial_) {
    method_ = is_first ? rival_ : first_;
  }
}

}  // namespace verbline::detail
