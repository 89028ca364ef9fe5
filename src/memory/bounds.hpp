#pragma once

#include <cstdint>
#include <verbline/access.hpp>

#include "util/units.hpp"

namespace verbline::detail {

/// The result of checking a remote access. The values are sent on the wire.
enum class AccessStatus : std::uint8_t {
  allowed,
  revoked,
  no_right,
  out_of_bounds,
  refused_by_mkey,
  memory_fault
};

/// The size and the rights of the memory behind a valid key.
struct Bounds {
  /// The check that every access goes through. All bytes of the access lie in [`low`, `high`).
  [[nodiscard]] constexpr AccessStatus check(Access wanted, std::uint64_t low,
                                             std::uint64_t high) const noexcept {
    if (!allows(rights, wanted)) {
      return AccessStatus::no_right;
    }
    return low <= high && high <= size ? AccessStatus::allowed : AccessStatus::out_of_bounds;
  }

  std::uint64_t size = 0;
  Access rights = Access::none;
};

/// `offset + size`, or on overflow a value that is out of all bounds.
constexpr std::uint64_t end_of(std::uint64_t offset, std::uint64_t size) noexcept {
  return saturating_add(offset, size);
}

}  // namespace verbline::detail
