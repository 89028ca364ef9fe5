#include "runtime/worker_lock.hpp"

#include <utility>

#include "util/cpu.hpp"

namespace verbline::detail {

WorkerLock::ProgressGuard::ProgressGuard(WorkerLock& worker_lock, Claim claim)
    : worker_lock_(&worker_lock), lock_(worker_lock.mutex_) {
  if (claim == Claim::anew ? worker_lock.try_claim()
                           : worker_lock.granted_ && worker_lock.is_claimed()) {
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
  if (!enlist_for_barriers()) {
    flags_.fetch_or(no_membarrier);
  }
}

bool WorkerLock::try_claim() noexcept {
  if (granted_) {
    return false;  // The worker's thread is about to end the previous takeover.
  }
  if ((flags_.fetch_or(claimed) & no_membarrier) != 0) {
    full_barrier();
  } else {
    heavy_barrier();
  }
  // If the worker holds the lock only briefly, it soon releases the lock or waits in `contend`.
  constexpr int max_looks = 1000;
  for (int looks = 0; looks < max_looks; ++looks) {
    if (entries_.load(std::memory_order_acquire) == 0) {
      granted_ = true;
      return true;
    }
    relax();
  }
  flags_.fetch_and(~claimed);
  return false;
}

void WorkerLock::contend(std::uint32_t outer_entries) noexcept {
  if (outer_entries != 0) {
    return;  // This thread already holds the worker lock, and the progress thread can see that.
  }
  full_barrier();
  if (!is_claimed()) {
    return;
  }
  // Clear the request before locking, so that the progress thread does not lock the mutex again and
  // again: the mutex is not fair.
  flags_.fetch_and(~claimed);
  entries_.store(0, std::memory_order_release);
  std::unique_lock lock(mutex_);
  entries_.store(1, std::memory_order_release);
  flags_.fetch_and(~claimed);
  const bool was_granted = std::exchange(granted_, false);
  lock.unlock();
  if (was_granted) {
    on_taken_back();
  }
}

}  // namespace verbline::detail
