#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// One implementation of a guard (a CRC or a checksum).
struct GuardRoutine {
  std::string_view name;
  /// Returns the register after `data`, given the register before. Neither value is inverted.
  std::uint64_t (*update)(std::uint64_t state, Bytes data) noexcept;
};

/// Whether this CPU has carry-less multiplication in 64-byte registers (VPCLMULQDQ with AVX-512).
bool has_wide_products() noexcept;

// The guards that ISA-L lacks. Each function lists the routines that this CPU can run, fastest
// first. The last routine is portable.

std::span<const GuardRoutine> crc64_routines() noexcept;

/// The state is the ones' complement sum of big-endian words. An odd byte is padded.
std::span<const GuardRoutine> ip_checksum_routines() noexcept;

}  // namespace verbline::detail
