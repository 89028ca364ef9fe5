#include "async/baton.hpp"

#include <utility>

#include "base/cpu.hpp"

namespace verbline::detail {

Baton::Stretch::Stretch(Baton& baton, Claim claim) : baton_(&baton), lock_(baton.mutex_) {
  if (claim == Claim::anew ? baton.try_claim() : baton.granted_ && baton.is_claimed()) {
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

bool Baton::try_claim() noexcept {
  if (granted_) {
    return false;  // The worker is on its way to end the last claim.
  }
  if ((flags_.fetch_or(claimed) & unaided) != 0) {
    full_barrier();
  } else {
    heavy_barrier();
  }
  // A worker that is inside for a moment will be outside, or waiting, from the next moment on.
  constexpr int most_looks = 1000;
  for (int looks = 0; looks < most_looks; ++looks) {
    if (entries_.load(std::memory_order_acquire) == 0) {
      granted_ = true;
      return true;
    }
    relax();
  }
  flags_.fetch_and(~claimed);
  return false;
}

void Baton::contend(std::uint32_t outer_entries) noexcept {
  if (outer_entries != 0) {
    return;  // It holds the baton already, and the agent can see that.
  }
  full_barrier();
  if (!is_claimed()) {
    return;
  }
  // First, so that the agent begins no other stretch: the mutex is not fair.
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
