#pragma once

#include <cstdint>
#include <limits>
#include <verbline/transport.hpp>

// A set of transports as descriptors and handshakes carry it: one byte, in which bit N stands for
// the transport whose value is N.

namespace verbline::detail {

inline constexpr unsigned transport_bit_count = std::numeric_limits<std::uint8_t>::digits;

constexpr std::uint8_t to_bits(Transports transports) noexcept {
  unsigned bits = 0;
  for (unsigned bit = 0; bit < transport_bit_count; ++bit) {
    bits |= transports.contains(static_cast<Transport>(bit)) ? 1U << bit : 0U;
  }
  return static_cast<std::uint8_t>(bits);
}

/// The result may hold transports that this build does not have. Those are never chosen.
constexpr Transports transports_from_bits(unsigned bits) noexcept {
  Transports transports;
  for (unsigned bit = 0; bit < transport_bit_count; ++bit) {
    if ((bits >> bit & 1U) != 0) {
      transports.insert(static_cast<Transport>(bit));
    }
  }
  return transports;
}

constexpr Transports intersection(Transports left, Transports right) noexcept {
  return transports_from_bits(to_bits(left) & to_bits(right));
}

}  // namespace verbline::detail
