#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <initializer_list>
#include <verbline/bytes.hpp>

namespace verbline::detail {

using Secret = std::array<std::byte, 16>;
using Digest = std::array<std::byte, 32>;

/// Does the part of libgcrypt's initialisation that a library is allowed to do, and returns
/// libgcrypt's version. The rest of the initialisation is left to the application.
const char* start_gcrypt() noexcept;

/// Fills `out` from the kernel's random generator.
void fill_random(MutableBytes out);

template <class T>
T random_value() {
  T value{};
  fill_random(mutable_bytes_of(value));
  return value;
}

Digest sha256(Bytes data);

/// HMAC-SHA-256 of the concatenation of `parts`.
Digest hmac(Bytes key, std::initializer_list<Bytes> parts);

/// Compares in constant time.
bool same_digest(const Digest& left, const Digest& right) noexcept;

}  // namespace verbline::detail
