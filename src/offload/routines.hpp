#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// One way to compute a guard.
struct GuardRoutine {
  std::string_view name;
  /// Takes the register, and returns it after `data`. Nothing is inverted.
  std::uint64_t (*update)(std::uint64_t state, Bytes data) noexcept;
};

/// Whether this processor has carry-less products in registers of 64 bytes.
bool has_wide_products() noexcept;

// The guards that ISA-L lacks. These list the routines that this processor can run, the fastest
// first; the last is portable.

std::span<const GuardRoutine> crc64_routines() noexcept;

/// The state is the ones' complement sum of big-endian words. An odd byte is padded.
std::span<const GuardRoutine> ip_checksum_routines() noexcept;

}  // namespace verbline::detail
