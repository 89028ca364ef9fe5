#pragma once

#include <cstddef>
#include <cstdint>

namespace verbline::detail {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;
inline constexpr std::size_t cache_line = 64;

constexpr std::size_t round_up(std::size_t value, std::size_t step) noexcept {
  return (value + step - 1) / step * step;
}

constexpr std::uint64_t saturating_add(std::uint64_t first, std::uint64_t second) noexcept {
  return second > UINT64_MAX - first ? UINT64_MAX : first + second;
}

}  // namespace verbline::detail
