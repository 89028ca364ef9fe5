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

/// A `memcpy` that accepts empty spans, and makes no function call for 8 to 16 bytes.
inline void copy_bytes(std::byte* to, Bytes from) noexcept {
  if (is_tiny(from.size())) {
    copy_tiny(to, from);
  } else if (!from.empty()) {
    std::memcpy(to, from.data(), from.size());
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

/// Stores two words with one 16-byte move. Compilers copy structs with 16-byte loads, and a load
/// that spans two recent 8-byte stores stalls until both stores have reached the cache.
inline void store_pair(void* to, std::uint64_t first, std::uint64_t second) noexcept {
  using Pair [[gnu::vector_size(2 * sizeof first)]] = std::uint64_t;
  const Pair pair{first, second};
  std::memcpy(to, &pair, sizeof pair);
}

}  // namespace verbline::detail
