#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// Whether `size` is one of the most common small sizes, which two 8-byte moves can copy.
constexpr bool is_tiny(std::size_t size) noexcept { return size >= 8 && size <= 16; }

inline void copy_tiny(std::byte* to, Bytes from) noexcept {
  constexpr std::size_t word = 8;
  std::memcpy(to, from.data(), word);
  if (from.size() != word) {
    std::memcpy(to + from.size() - word, from.data() + from.size() - word, word);
  }
}

/// From about this size on, the C library's `memcpy` uses `rep movsb` on every x86 processor.
inline constexpr std::size_t min_long_copy = 2048;

/// Copies at least `min_long_copy` bytes, in the way that is fastest on this processor.
void copy_long(std::byte* to, const std::byte* from, std::size_t size) noexcept;

/// A `memcpy` that accepts empty spans, makes no function call for 8 to 16 bytes, and avoids
/// `rep movsb` where that is slow.
inline void copy_bytes(std::byte* to, Bytes from) noexcept {
  if (is_tiny(from.size())) {
    copy_tiny(to, from);
  } else if (from.size() >= min_long_copy) {
    copy_long(to, from.data(), from.size());
  } else if (!from.empty()) {
    std::memcpy(to, from.data(), from.size());
  }
}

/// `copy_bytes` for the paths of single messages. It makes no call for up to 128 bytes either.
[[gnu::always_inline]] inline void copy_short_inline(std::byte* to, Bytes from) noexcept {
  const std::size_t size = from.size();
  const auto copy_ends = [&](std::size_t end) {
    std::memcpy(to, from.data(), end);
    std::memcpy(to + size - end, from.data() + size - end, end);
  };
  if (size <= 16 || size > 128) {
    copy_bytes(to, from);
  } else if (size <= 32) {
    copy_ends(16);
  } else if (size <= 64) {
    copy_ends(32);
  } else {
    copy_ends(64);
  }
}

/// Copies `parts` one after the other, and returns the total number of bytes.
inline std::size_t copy_joined(std::byte* to, std::span<const Bytes> parts) noexcept {
  std::size_t size = 0;
  for (const Bytes part : parts) {
    copy_bytes(to + size, part);
    size += part.size();
  }
  return size;
}

/// `copy_joined` with streaming stores, which bypass the caches, for the long parts. The bytes
/// become visible before any later store.
std::size_t copy_joined_streaming(std::byte* to, std::span<const Bytes> parts) noexcept;

/// Stores two words with one 16-byte move. Compilers copy structs with 16-byte loads, and a load
/// that spans two recent 8-byte stores stalls until both stores have reached the cache.
inline void store_pair(void* to, std::uint64_t first, std::uint64_t second) noexcept {
  using Pair [[gnu::vector_size(2 * sizeof first)]] = std::uint64_t;
  const Pair pair{first, second};
  std::memcpy(to, &pair, sizeof pair);
}

}  // namespace verbline::detail
