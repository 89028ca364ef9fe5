#pragma once

#include <cstdint>
#include <verbline/access.hpp>

namespace verbline::detail {

/// The answer to a remote access. The values go on the wire.
enum class AccessStatus : std::uint8_t {
  allowed,
  revoked,
  no_right,
  out_of_bounds,
  refused_by_mkey,
  memory_fault
};

/// A size and rights: all that an access is checked against, once its key is known to be good.
struct Bounds {
  /// The one access check. `low` and `high` span every byte of the access.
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

/// The end of a range. One that would wrap round gives an end that no bounds allow.
constexpr std::uint64_t end_of(std::uint64_t offset, std::uint64_t size) noexcept {
  return size > UINT64_MAX - offset ? UINT64_MAX : offset + size;
}

}  // namespace verbline::detail
