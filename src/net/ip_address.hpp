#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <verbline/socket_address.hpp>

namespace verbline::detail {

/// A numeric address and port.
struct IpAddress {
  enum class Family : std::uint8_t { v4 = 4, v6 = 6 };

  static constexpr std::size_t v4_size = 4;

  static IpAddress loopback(Family family) noexcept;
  static IpAddress wildcard(Family family) noexcept;

  /// `address` must have the family `AF_INET` or `AF_INET6`. An IPv4-mapped address becomes IPv4.
  static IpAddress from(const sockaddr& address) noexcept;

  /// Fills `storage` and returns the length used.
  socklen_t store(sockaddr_storage& storage) const noexcept;

  [[nodiscard]] bool is_loopback() const noexcept;
  [[nodiscard]] bool is_wildcard() const noexcept;
  [[nodiscard]] bool is_link_local() const noexcept;
  [[nodiscard]] SocketAddress socket_address() const;

  /// Whether the two are equal apart from their ports and scopes.
  [[nodiscard]] bool is_same_host(const IpAddress& other) const noexcept {
    return family == other.family && bytes == other.bytes;
  }

  bool operator==(const IpAddress&) const = default;

  Family family = Family::v4;
  /// In network byte order. An IPv4 address uses the first four bytes, and the rest are zero.
  std::array<std::byte, 16> bytes{};
  std::uint16_t port = 0;
  /// The interface of a link-local IPv6 address. It means nothing on another host.
  std::uint32_t scope = 0;
};

std::string to_string(const IpAddress& address);

/// An RDMA GID. On RoCE v2 it is an IPv6 address, or an IPv4 address in the mapped form.
using Gid = std::array<std::byte, 16>;
Gid to_gid(const IpAddress& address) noexcept;
IpAddress from_gid(const Gid& gid, std::uint16_t port = 0) noexcept;

/// Formats an RDMA GID like an IPv6 address.
std::string gid_text(const std::array<std::byte, 16>& gid);

}  // namespace verbline::detail
