#pragma once

#include <cstdint>

#include "util/crypto.hpp"

namespace verbline::detail {

/// A queue pair's number and a packet sequence number (PSN) each have 24 bits.
inline constexpr std::uint32_t mask_of_24_bits = 0xff'ffff;

inline std::uint32_t random_psn() { return random_value<std::uint32_t>() & mask_of_24_bits; }

}  // namespace verbline::detail
