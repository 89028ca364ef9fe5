#pragma once

#include <atomic>

// Two parties that each store and then load the other's word both need a fence in between. Where
// one does so for every message and the other rarely, the rare one can pay for both: its
// `heavy_barrier` acts as a fence on every running thread of every process that has enlisted, so
// these need only a `light_barrier`.

namespace verbline::detail {

/// Enlists this process. Returns whether it can now both issue heavy barriers and be reached by
/// them; if not, `errno` says why.
bool enlist_for_barriers() noexcept;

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

}  // namespace verbline::detail
