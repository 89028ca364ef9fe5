#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// The commonest small sizes, which two moves can copy.
constexpr bool is_tiny(std::size_t size) noexcept { return size >= 8 && size <= 16; }

inline void copy_tiny(std::byte* to, Bytes from) noexcept {
  constexpr std::size_t word = 8;
  std::memcpy(to, from.data(), word);
  if (from.size() != word) {
    std::memcpy(to + from.size() - word, from.data() + from.size() - word, word);
  }
}

/// `memcpy` that takes empty spans, and makes no call for tiny ones.
inline void copy_bytes(std::byte* to, Bytes from) noexcept {
  if (is_tiny(from.size())) {
    copy_tiny(to, from);
  } else if (!from.empty()) {
    std::memcpy(to, from.data(), from.size());
  }
}

/// Copies `parts` one after the other, and returns how many bytes that makes.
inline std::size_t copy_joined(std::byte* to, std::span<const Bytes> parts) noexcept {
  std::size_t size = 0;
  for (const Bytes part : parts) {
    copy_bytes(to + size, part);
    size += part.size();
  }
  return size;
}

/// Stores two words in one move. A compiler copies a struct in moves of that size, and a load that
/// spans two recent stores stalls until both have reached the cache.
inline void store_pair(void* to, std::uint64_t first, std::uint64_t second) noexcept {
  using Pair [[gnu::vector_size(2 * sizeof first)]] = std::uint64_t;
  const Pair pair{first, second};
  std::memcpy(to, &pair, sizeof pair);
}

}  // namespace verbline::detail
