#pragma once

#include <cstddef>
#include <span>
#include <verbline/bytes.hpp>

// Access to memory that may be unmapped, protected, or beyond the end of its file. The kernel makes
// the access, so a fault becomes a return value instead of a signal.

namespace verbline::detail {

inline constexpr std::size_t max_checked_parts = 256;

/// Copies up to `max_checked_parts` parts one after the other. Returns false if a byte could not be
/// read or written; the bytes before that byte may have been copied.
[[nodiscard]] bool checked_copy(std::byte* to, std::span<const Bytes> parts) noexcept;

[[nodiscard]] inline bool checked_copy(std::byte* to, Bytes from) noexcept {
  return checked_copy(to, {&from, 1});
}

/// Faults the pages of `bytes` in, and returns false if one cannot be accessed. Before Linux 5.14
/// it always fails, and `can_populate` is false.
[[nodiscard]] bool populate(Bytes bytes, bool for_writing) noexcept;
[[nodiscard]] bool can_populate() noexcept;

/// Whether an atomic instruction on an aligned word would succeed now. The word keeps its value.
[[nodiscard]] bool is_word_writable(std::byte* word) noexcept;

}  // namespace verbline::detail
