#pragma once

#include <atomic>

// Asymmetric memory barriers. When two threads each store a word and then load the other's word,
// both need a fence between the store and the load. If one thread does this for every message and
// the other rarely, the rare side can call `heavy_barrier` (`membarrier`), which acts as a fence on
// every running thread of every registered process. The frequent side then needs only
// `light_barrier`, which is a compiler barrier.

namespace verbline::detail {

/// Registers this process for `membarrier`. Returns whether the process can now issue heavy
/// barriers and is affected by those of other processes; if not, `errno` says why.
bool register_for_membarrier() noexcept;

/// Takes a few microseconds.
void heavy_barrier() noexcept;

inline void light_barrier() noexcept { std::atomic_signal_fence(std::memory_order_seq_cst); }

/// An ordinary fence.
inline void full_barrier() noexcept {
#if defined(__SANITIZE_THREAD__)
  // g++ refuses fences under ThreadSanitizer.
  static std::atomic<int> word;
  word.fetch_add(0, std::memory_order_seq_cst);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

/// Makes earlier stores visible before later stores.
inline void store_barrier() noexcept {
#if defined(__SANITIZE_THREAD__)
  full_barrier();
#else
  std::atomic_thread_fence(std::memory_order_release);
#endif
}

}  // namespace verbline::detail
