#pragma once

// Hints to the processor. None changes what a program computes.

namespace verbline::detail {

/// Starts to fetch a cache line that is about to be written.
inline void prefetch_for_write(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin gives this instruction only with -mprfchw. Processors that lack it ignore it.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_for_read(const void* address) noexcept { __builtin_prefetch(address, 0); }

/// Idles for some tens of nanoseconds.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace verbline::detail
