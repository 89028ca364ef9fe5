#include "async/baton.hpp"

#include <utility>

namespace verbline::detail {

Baton::Stretch::Stretch(Baton& baton) : baton_(&baton), lock_(baton.mutex_) {
  if (baton.granted_ && baton.is_claimed()) {
    baton.agent_holds_ = true;
  } else {
    lock_.unlock();
  }
}

Baton::Stretch::~Stretch() {
  if (*this) {
    baton_->agent_holds_ = false;
  }
}

void Baton::expect_agent() noexcept {
  if (!enlist_for_barriers()) {
    flags_.fetch_or(unaided);
  }
}

bool Baton::try_claim() {
  if (entries_.load(std::memory_order_relaxed) != 0) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  if (granted_) {
    return false;  // The worker is on its way to end the last claim.
  }
  if ((flags_.fetch_or(claimed) & unaided) != 0) {
    full_barrier();
  } else {
    heavy_barrier();
  }
  granted_ = entries_.load(std::memory_order_acquire) == 0;
  if (!granted_) {
    flags_.fetch_and(~claimed);
  }
  return granted_;
}

void Baton::contend() noexcept {
  full_barrier();
  if (!is_claimed()) {
    return;
  }
  // First, so that the agent begins no other stretch: the mutex is not fair.
  flags_.fetch_and(~claimed);
  std::unique_lock lock(mutex_);
  const bool was_granted = std::exchange(granted_, false);
  lock.unlock();
  if (was_granted) {
    on_taken_back();
  }
}

}  // namespace verbline::detail
