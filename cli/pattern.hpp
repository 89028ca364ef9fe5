#pragma once

#include <cstdint>
#include <verbline/bytes.hpp>

namespace cli {

/// Fills `buffer` with bytes that depend on `seed` and on their offset, so that stale, shifted and
/// missing data can all be detected.
void fill_pattern(verbline::MutableBytes buffer, std::uint64_t seed) noexcept;

[[nodiscard]] bool holds_pattern(verbline::Bytes buffer, std::uint64_t seed) noexcept;

}  // namespace cli
