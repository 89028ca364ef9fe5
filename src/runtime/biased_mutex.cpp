#include "runtime/biased_mutex.hpp"

#include <sched.h>

#include <new>
#include <thread>
#include <utility>

namespace verbline::detail {
namespace {

/// Revoking the bias costs about as much as the bias saves in this many locks.
constexpr std::uint32_t locks_for_bias = 256;

}  // namespace

void BiasedMutex::lock() noexcept {
  // The mutex is not fair, so a thread that locks in a loop would keep the others out.
  const bool has_waiters = waiters_.load(std::memory_order_relaxed) != 0;
  if (has_waiters) {
    ::sched_yield();
  }
  if (has_waiters || !mutex_.try_lock()) {
    ++waiters_;
    mutex_.lock();
    --waiters_;
  }
  revoke_bias();
  constexpr int max_yields = 100;
  for (int yields = 0; is_last_favourite_inside(); yields += yields < max_yields ? 1 : 0) {
    yields < max_yields ? std::this_thread::yield()
                        : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

bool BiasedMutex::try_lock_for(std::chrono::milliseconds limit) noexcept {
  ++waiters_;
  bool is_locked = false;
  for (auto left = limit.count(); left >= 0; --left) {
    if (mutex_.try_lock()) {
      revoke_bias();
      is_locked = !is_last_favourite_inside();
      if (is_locked) {
        break;
      }
      mutex_.unlock();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  --waiters_;
  return is_locked;
}

void BiasedMutex::revoke_bias() noexcept {
  if (favoured_.load(std::memory_order_relaxed) != nullptr) {
    favoured_ = nullptr;
    heavy_barrier();
  }
}

bool BiasedMutex::is_last_favourite_inside() const noexcept {
  return last_favourite_ != nullptr && last_favourite_->is_inside.load(std::memory_order_acquire);
}

void BiasedMutex::unlock_plain() noexcept {
  const void* thread = __builtin_thread_pointer();
  locks_in_a_row_ = std::exchange(last_thread_, thread) == thread ? locks_in_a_row_ + 1 : 0;
  if (locks_in_a_row_ == locks_for_bias) {
    locks_in_a_row_ = 0;
    favour(thread);
  }
  mutex_.unlock();
}

void BiasedMutex::unlock_in_child() noexcept {
  waiters_ = 0;
  // A thread that had lost the bias may have been about to find that out.
  for (Favourite* each = favourites_; each != nullptr; each = each->next) {
    each->is_inside = false;
  }
  mutex_.unlock();
}

void BiasedMutex::favour(const void* thread) noexcept {
  allows_bias_ = allows_bias_ && register_for_membarrier();
  if (!allows_bias_) {
    return;
  }
  Favourite* favourite = favourites_;
  while (favourite != nullptr && favourite->thread != thread) {
    favourite = favourite->next;
  }
  if (favourite == nullptr) {
    favourite = new (std::nothrow) Favourite{.thread = thread, .next = favourites_};
    favourites_ = favourite != nullptr ? favourite : favourites_;
  }
  last_favourite_ = favourite;
  favoured_.store(favourite, std::memory_order_release);
}

}  // namespace verbline::detail
