#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace verbline {

/// A host and a port. The host is an IPv4 address, an IPv6 address or a name, which is resolved
/// when it is used.
class SocketAddress {
 public:
  /// The protocol of the listener at this address.
  enum class Protocol : std::uint8_t { verbline, ucx };

  /// Give an IPv6 `host` without brackets.
  SocketAddress(std::string host, std::uint16_t port, Protocol protocol = Protocol::verbline);

  /// Parses "HOST:PORT" or "[::1]:PORT", with an optional prefix "ucx://". Anything else throws
  /// `invalid_argument`.
  static SocketAddress parse(std::string_view text);

  [[nodiscard]] const std::string& host() const noexcept { return host_; }
  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }
  [[nodiscard]] Protocol protocol() const noexcept { return protocol_; }

  bool operator==(const SocketAddress&) const = default;

 private:
  std::string host_;
  std::uint16_t port_;
  Protocol protocol_;
};

/// The form that `SocketAddress::parse` reads.
std::string to_string(const SocketAddress& address);

}  // namespace verbline
