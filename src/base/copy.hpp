#pragma once

#include <cstddef>
#include <cstring>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// `memcpy` that takes empty spans, and makes no call for the commonest small sizes.
inline void copy_bytes(std::byte* to, Bytes from) noexcept {
  constexpr std::size_t word = 8;
  const std::size_t size = from.size();
  if (size >= word && size <= 2 * word) {
    std::memcpy(to, from.data(), word);
    std::memcpy(to + size - word, from.data() + size - word, word);
  } else if (size != 0) {
    std::memcpy(to, from.data(), size);
  }
}

}  // namespace verbline::detail
