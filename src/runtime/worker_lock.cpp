#include "runtime/worker_lock.hpp"

#include <utility>

#include "util/cpu.hpp"

namespace verbline::detail {

WorkerLock::ProgressGuard::ProgressGuard(WorkerLock& worker_lock, Takeover takeover)
    : worker_lock_(&worker_lock), lock_(worker_lock.mutex_) {
  if (takeover == Takeover::start
          ? worker_lock.try_take_over()
          : worker_lock.takeover_granted_ && worker_lock.is_takeover_requested()) {
    worker_lock.held_by_progress_thread_ = true;
  } else {
    lock_.unlock();
  }
}

WorkerLock::ProgressGuard::~ProgressGuard() {
  if (*this) {
    worker_lock_->held_by_progress_thread_ = false;
  }
}

void WorkerLock::expect_progress_thread() noexcept {
  if (!register_for_membarrier()) {
    flags_.fetch_or(no_membarrier);
  }
}

bool WorkerLock::try_take_over() noexcept {
  if (takeover_granted_) {
    return false;  // The worker's thread is about to end the previous takeover.
  }
  if ((flags_.fetch_or(takeover_requested) & no_membarrier) != 0) {
    full_barrier();
  } else {
    heavy_barrier();
  }
  // If the worker holds the lock only briefly, it soon releases the lock or waits in `contend`.
  constexpr int max_checks = 1000;
  for (int checks = 0; checks < max_checks; ++checks) {
    if (hold_count_.load(std::memory_order_acquire) == 0) {
      takeover_granted_ = true;
      return true;
    }
    relax();
  }
  flags_.fetch_and(~takeover_requested);
  return false;
}

void WorkerLock::contend(std::uint32_t outer_holds) noexcept {
  if (outer_holds != 0) {
    return;  // This thread already holds the worker lock, and the progress thread can see that.
  }
  full_barrier();
  if (!is_takeover_requested()) {
    return;
  }
  // Clear the request before locking, so that the progress thread does not lock the mutex again and
  // again: the mutex is not fair.
  flags_.fetch_and(~takeover_requested);
  hold_count_.store(0, std::memory_order_release);
  std::unique_lock lock(mutex_);
  hold_count_.store(1, std::memory_order_release);
  flags_.fetch_and(~takeover_requested);
  const bool was_granted = std::exchange(takeover_granted_, false);
  lock.unlock();
  if (was_granted) {
    on_takeover_ended();
  }
}

}  // namespace verbline::detail
