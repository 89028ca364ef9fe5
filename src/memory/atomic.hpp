#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace verbline::detail {

constexpr bool is_word_aligned(std::uint64_t address) noexcept {
  return address % sizeof(std::uint64_t) == 0;
}

/// Adds `operand` to an aligned word or, with `expected`, stores it if the word equals that. Gives
/// the old value. Every path ends in this one instruction, so they are atomic with each other.
inline std::uint64_t apply_atomic(std::byte* word, std::uint64_t operand,
                                  std::optional<std::uint64_t> expected) noexcept {
  const std::atomic_ref value(*reinterpret_cast<std::uint64_t*>(word));
  if (!expected) {
    return value.fetch_add(operand);
  }
  value.compare_exchange_strong(*expected, operand);
  return *expected;
}

}  // namespace verbline::detail
