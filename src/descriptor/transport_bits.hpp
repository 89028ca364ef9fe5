#pragma once

#include <array>
#include <cstdint>
#include <verbline/transport.hpp>

namespace verbline::detail {

inline constexpr std::array all_transports{Transport::shm, Transport::tcp, Transport::verbs};

/// A set of transports as descriptors and handshakes carry it: bit N is the transport of value N.
constexpr std::uint8_t to_bits(Transports transports) noexcept {
  unsigned bits = 0;
  for (const Transport transport : all_transports) {
    bits |= transports.contains(transport) ? 1U << static_cast<unsigned>(transport) : 0U;
  }
  return static_cast<std::uint8_t>(bits);
}

/// Unknown bits are ignored.
constexpr Transports transports_from_bits(unsigned bits) noexcept {
  Transports transports;
  for (const Transport transport : all_transports) {
    if ((bits & to_bits(transport)) != 0) {
      transports.insert(transport);
    }
  }
  return transports;
}

}  // namespace verbline::detail
