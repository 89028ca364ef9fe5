#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <verbline/detail/ref.hpp>

#include "util/os/barrier.hpp"

namespace verbline::detail {

/// A mutex for any thread, which becomes biased towards a thread that takes it many times in a row.
/// That thread can then use `try_lock_biased`, which needs no atomic read-modify-write. Such an
/// instruction would wait until the thread's earlier stores to shared memory have completed.
///
/// The favoured thread sets its `is_inside`, and then checks `favoured_`. Any other thread takes
/// the plain mutex, clears `favoured_`, calls `heavy_barrier`, and waits until `is_inside` is
/// clear. Each thread has a flag of its own, because it may still set that after it has lost the
/// bias.
class BiasedMutex : NonMovable {
 public:
  /// Takes the lock if the mutex is biased towards this thread, which does not hold it yet.
  bool try_lock_biased() noexcept {
    Favourite* favourite = favoured_.load(std::memory_order_acquire);
    if (favourite == nullptr || favourite->thread != __builtin_thread_pointer() ||
        favourite->is_inside.load(std::memory_order_relaxed)) {
      return false;
    }
    favourite->is_inside.store(true, std::memory_order_release);
    light_barrier();
    if (favoured_.load(std::memory_order_relaxed) != favourite) [[unlikely]] {
      favourite->is_inside.store(false, std::memory_order_release);
      return false;
    }
    biased_holder_ = favourite;
    return true;
  }

  void lock() noexcept;
  /// Unlike `lock`, it also returns if this thread holds the lock already.
  bool try_lock_for(std::chrono::milliseconds limit) noexcept;

  void unlock() noexcept {
    if (Favourite* holder = biased_holder_) [[likely]] {
      biased_holder_ = nullptr;
      holder->is_inside.store(false, std::memory_order_release);
    } else {
      unlock_plain();
    }
  }

  /// After `lock`: the mutex never becomes biased again.
  void forbid_bias() noexcept { allows_bias_ = false; }
  /// In a child that was forked after `lock`.
  void unlock_in_child() noexcept;

 private:
  /// It is never freed. A new thread often gets the thread pointer of a thread that has ended.
  struct Favourite {
    const void* thread = nullptr;
    Favourite* next = nullptr;
    std::atomic<bool> is_inside = false;
  };

  void revoke_bias() noexcept;
  [[nodiscard]] bool is_last_favourite_inside() const noexcept;
  void unlock_plain() noexcept;
  void favour(const void* thread) noexcept;

  std::atomic<Favourite*> favoured_ = nullptr;
  Favourite* biased_holder_ = nullptr;

  std::mutex mutex_;
  std::atomic<int> waiters_ = 0;
  // Guarded by `mutex_`
  Favourite* favourites_ = nullptr;
  /// The thread that had the bias last.
  Favourite* last_favourite_ = nullptr;
  const void* last_thread_ = nullptr;
  std::uint32_t locks_in_a_row_ = 0;
  bool allows_bias_ = true;
};

}  // namespace verbline::detail
