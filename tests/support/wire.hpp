#pragma once

#include <cstdint>

#include "connect/handshake_socket.hpp"
#include "support/data.hpp"

// The parts of frames and the messages of a handshake, as bytes.

namespace verbline::test {

/// `bytes_of` for a temporary, to be used within the same statement.
Bytes raw(const auto& value) { return bytes_of(value); }

inline Buffer joined(Bytes first, Bytes second) {
  Buffer both(first.begin(), first.end());
  both.insert(both.end(), second.begin(), second.end());
  return both;
}

/// `extra` cuts the body short, or pads it with zeros.
template <class Message>
Buffer wire(const Message& message, int extra = 0, std::uint16_t version = detail::wire_version) {
  detail::Encoder out;
  encode(out, message);
  const auto size = static_cast<std::uint16_t>(std::ssize(out.view()) + extra);
  Buffer bytes = joined(raw(detail::Preamble{.version = version, .size = size}), out.view());
  bytes.resize(sizeof(detail::Preamble) + size);
  return bytes;
}

inline Bytes body_of(const Buffer& message) {
  return Bytes(message).subspan(sizeof(detail::Preamble));
}

}  // namespace verbline::test
