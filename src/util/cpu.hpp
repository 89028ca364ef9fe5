#pragma once

#include <cstddef>
#include <cstdint>

#include "util/units.hpp"

// Hints to the processor, and facts about it. They affect only speed.

namespace verbline::detail {

/// Starts to fetch a cache line that is about to be written.
inline void prefetch_for_write(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin emits this instruction only with -mprfchw. Processors that lack it ignore it.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_for_read(const void* address) noexcept { __builtin_prefetch(address, 0); }

/// Starts to fetch the beginning of a range that is probably cold. The processor's own prefetcher
/// takes over from there, but cannot predict a jump to another page.
inline void prefetch_start(const void* start, std::size_t size) noexcept {
  const auto* bytes = static_cast<const std::byte*>(start);
  for (std::size_t offset = 0; offset < size && offset < 4 * cache_line; offset += cache_line) {
    prefetch_for_read(bytes + offset);
  }
  // Even a short range may end in another page, which has its own entry in the TLB.
  prefetch_for_read(bytes + (size < 4 * kib ? size : (4 * kib) - 1));
}

/// Whether `rep movsb` is the fastest long copy. On Intel, and on AMD from Zen 5 on, it does not
/// read the cache lines that it overwrites. On earlier AMD processors a vector loop is faster.
bool has_fast_string_copy() noexcept;

/// Whether streaming stores can be the faster way to write bytes that another core reads next. A
/// fast `rep movsb` already avoids reading the cache lines that it overwrites.
inline bool may_gain_by_streaming() noexcept {
#if defined(__x86_64__)
  return !has_fast_string_copy();
#else
  return false;
#endif
}

/// Whether the kernel's `rep movsb` would be about 30 times slower than usual between these
/// addresses. Before Zen 5 it is if the destination is a few bytes further into its page than the
/// source.
inline bool is_string_copy_slow([[maybe_unused]] std::uint64_t to,
                                [[maybe_unused]] std::uint64_t from) noexcept {
#if defined(__x86_64__)
  return (to - from - 1) % (4 * kib) < 31 && !has_fast_string_copy();
#else
  return false;
#endif
}

/// Pauses for some tens of nanoseconds, inside a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace verbline::detail
