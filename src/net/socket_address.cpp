#include <charconv>
#include <utility>
#include <verbline/socket_address.hpp>

#include "util/errors.hpp"

namespace verbline {
namespace {

constexpr std::string_view ucx_scheme = "ucx://";

}  // namespace

SocketAddress::SocketAddress(std::string host, std::uint16_t port, Protocol protocol)
    : host_(std::move(host)), port_(port), protocol_(protocol) {}

SocketAddress SocketAddress::parse(std::string_view text) {
  const auto bad = [text](std::string_view why) {
    return detail::make_error(Errc::invalid_argument,
                              "bad address '{}': {}; write HOST:PORT or [::1]:PORT",
                              detail::printable(text), why);
  };
  const bool is_ucx = text.starts_with(ucx_scheme);
  text.remove_prefix(is_ucx ? ucx_scheme.size() : 0);
  if (text.find("://") != std::string_view::npos) {
    throw bad("the only known scheme is ucx://");
  }
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.back() == ']') {
    throw bad("it has no port");
  }
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    throw bad("an IPv6 address needs brackets");
  }
  if (host.empty()) {
    throw bad("it has no host");
  }
  if (host != detail::printable(host) || host.find_first_of("[] ") != std::string_view::npos) {
    throw bad("the host is neither a name nor an address");
  }
  const std::string_view digits = text.substr(colon + 1);
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (error != std::errc() || end != digits.end()) {
    throw bad("the port is not a number from 0 to 65535");
  }
  return {std::string(host), port, is_ucx ? Protocol::ucx : Protocol::verbline};
}

std::string to_string(const SocketAddress& address) {
  const std::string_view scheme =
      address.protocol() == SocketAddress::Protocol::ucx ? ucx_scheme : "";
  if (address.host().find(':') != std::string::npos) {
    return fmt::format("{}[{}]:{}", scheme, address.host(), address.port());
  }
  return fmt::format("{}{}:{}", scheme, address.host(), address.port());
}

}  // namespace verbline
