#include "net/ip_address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>

namespace verbline::detail {

IpAddress IpAddress::loopback(Family family) noexcept {
  IpAddress address = wildcard(family);
  if (family == Family::v4) {
    address.bytes[0] = std::byte{IN_LOOPBACKNET};
    address.bytes[3] = std::byte{1};
  } else {
    address.bytes.back() = std::byte{1};
  }
  return address;
}

IpAddress IpAddress::wildcard(Family family) noexcept { return {.family = family}; }

IpAddress IpAddress::from(const sockaddr& address) noexcept {
  IpAddress result;
  if (address.sa_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, &address, sizeof v4);
    std::memcpy(result.bytes.data(), &v4.sin_addr, sizeof v4.sin_addr);
    result.port = ntohs(v4.sin_port);
    return result;
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
  result.port = ntohs(v6.sin6_port);
  if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
    std::memcpy(result.bytes.data(), &v6.sin6_addr.s6_addr[12], sizeof(in_addr));
  } else {
    result.family = Family::v6;
    result.scope = v6.sin6_scope_id;
    std::memcpy(result.bytes.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
  }
  return result;
}

socklen_t IpAddress::store(sockaddr_storage& storage) const noexcept {
  if (family == Family::v4) {
    sockaddr_in v4{};
    v4.sin_family = AF_INET;
    v4.sin_port = htons(port);
    std::memcpy(&v4.sin_addr, bytes.data(), sizeof v4.sin_addr);
    std::memcpy(&storage, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{};
  v6.sin6_family = AF_INET6;
  v6.sin6_port = htons(port);
  v6.sin6_scope_id = scope;
  std::memcpy(&v6.sin6_addr, bytes.data(), sizeof v6.sin6_addr);
  std::memcpy(&storage, &v6, sizeof v6);
  return sizeof v6;
}

bool IpAddress::is_loopback() const noexcept {
  return family == Family::v4 ? bytes[0] == std::byte{IN_LOOPBACKNET}
                              : bytes == loopback(Family::v6).bytes;
}

bool IpAddress::is_wildcard() const noexcept { return bytes == wildcard(family).bytes; }

bool IpAddress::is_link_local() const noexcept {
  return family == Family::v6 && bytes[0] == std::byte{0xfe} &&
         (bytes[1] & std::byte{0xc0}) == std::byte{0x80};
}

SocketAddress IpAddress::socket_address() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(family == Family::v4 ? AF_INET : AF_INET6, bytes.data(), text.data(), text.size());
  return {scope == 0 ? std::string(text.data()) : fmt::format("{}%{}", text.data(), scope), port};
}

std::string to_string(const IpAddress& address) { return to_string(address.socket_address()); }

Gid to_gid(const IpAddress& address) noexcept {
  if (address.family == IpAddress::Family::v6) {
    return address.bytes;
  }
  Gid gid{};
  gid[10] = gid[11] = std::byte{0xff};
  std::copy_n(address.bytes.begin(), IpAddress::v4_size, gid.end() - IpAddress::v4_size);
  return gid;
}

IpAddress from_gid(const Gid& gid, std::uint16_t port) noexcept {
  sockaddr_storage storage{};
  IpAddress{.family = IpAddress::Family::v6, .bytes = gid, .port = port}.store(storage);
  return IpAddress::from(reinterpret_cast<const sockaddr&>(storage));
}

std::string gid_text(const std::array<std::byte, 16>& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

}  // namespace verbline::detail
