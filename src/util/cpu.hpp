#pragma once

// Hints to the processor. They affect only speed.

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

/// Pauses for some tens of nanoseconds, inside a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace verbline::detail
