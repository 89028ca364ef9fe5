#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "util/os/checked_copy.hpp"

namespace verbline::detail {

constexpr bool is_word_aligned(std::uint64_t address) noexcept {
  return address % sizeof(std::uint64_t) == 0;
}

/// Does a fetch-and-add on an aligned word or, with `expected`, a compare-and-swap. Returns the old
/// value. All transports do their atomics here, so their atomics are atomic with each other.
inline std::uint64_t apply_atomic(std::byte* word, std::uint64_t operand,
                                  std::optional<std::uint64_t> expected) noexcept {
  const std::atomic_ref value(*reinterpret_cast<std::uint64_t*>(word));
  if (!expected) {
    return value.fetch_add(operand);
  }
  value.compare_exchange_strong(*expected, operand);
  return *expected;
}

/// `apply_atomic` for a peer's request on pinned memory. With `needs_check` the kernel tests the
/// word first, and the result is empty if the access would fault.
inline std::optional<std::uint64_t> try_atomic(std::byte* word, bool needs_check,
                                               std::uint64_t operand,
                                               std::optional<std::uint64_t> expected) noexcept {
  if (needs_check && !is_word_writable(word)) [[unlikely]] {
    return std::nullopt;
  }
  return apply_atomic(word, operand, expected);
}

}  // namespace verbline::detail
