#pragma once

#include <cstddef>
#include <vector>
#include <verbline/detail/scheduler.hpp>

namespace verbline::detail {

/// A min-heap of timers by deadline. Unlike the standard heap, it can remove any timer quickly.
class TimerHeap {
 public:
  /// It has room for the timers of a few links, some of which are first started in a steady state.
  TimerHeap() { timers_.reserve(16); }

  /// The timer with the earliest deadline, or null.
  [[nodiscard]] Timer* first() const noexcept { return timers_.empty() ? nullptr : timers_[0]; }

  void insert(Timer& timer);

  /// Does nothing to a timer that is not in the heap.
  void remove(Timer& timer) noexcept;

 private:
  void put(Timer& timer, std::size_t index) noexcept;
  void sift(Timer& timer, std::size_t index) noexcept;

  std::vector<Timer*> timers_;
};

}  // namespace verbline::detail
