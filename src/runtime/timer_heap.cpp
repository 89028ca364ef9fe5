#include "runtime/timer_heap.hpp"

#include <utility>

namespace verbline::detail {

void TimerHeap::insert(Timer& timer) {
  timers_.push_back(&timer);
  sift(timer, timers_.size() - 1);
}

void TimerHeap::remove(Timer& timer) noexcept {
  const std::size_t hole = std::exchange(timer.heap_index, Timer::unset);
  if (hole == Timer::unset) {
    return;
  }
  Timer& last = *timers_.back();
  timers_.pop_back();
  if (&last != &timer) {
    sift(last, hole);
  }
}

void TimerHeap::put(Timer& timer, std::size_t index) noexcept {
  timers_[index] = &timer;
  timer.heap_index = index;
}

void TimerHeap::sift(Timer& timer, std::size_t index) noexcept {
  while (index > 0 && timer.deadline < timers_[(index - 1) / 2]->deadline) {
    put(*timers_[(index - 1) / 2], index);
    index = (index - 1) / 2;
  }
  for (std::size_t child = (2 * index) + 1; child < timers_.size(); child = (2 * index) + 1) {
    if (child + 1 < timers_.size() && timers_[child + 1]->deadline < timers_[child]->deadline) {
      ++child;
    }
    if (timers_[child]->deadline >= timer.deadline) {
      break;
    }
    put(*timers_[child], index);
    index = child;
  }
  put(timer, index);
}

}  // namespace verbline::detail
