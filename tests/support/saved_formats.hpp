#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "connect/handshake_socket.hpp"
#include "descriptor/descriptor_data.hpp"
#include "descriptor/payload.hpp"
#include "descriptor/token.hpp"
#include "support/data.hpp"

// For the tests of what every later release must still read. If one of those fails, mend the
// library and not the expectation.

namespace verbline::test {

inline Buffer from_hex(std::string_view digits) {
  Buffer bytes;
  for (; !digits.empty(); digits.remove_prefix(2)) {
    bytes.push_back(
        static_cast<std::byte>(std::stoul(std::string(digits.substr(0, 2)), nullptr, 16)));
  }
  return bytes;
}

inline detail::Secret sixteen(std::string_view digits) {
  return detail::Decoder(from_hex(digits)).array<16>();
}

inline std::string path_of(const std::string& name) {
  return SAVED_FORMATS "/descriptor-1/" + name + ".vl";
}

inline std::string token_of(const detail::DescriptorData& data) {
  return detail::make_token(detail::encode_payload(data));
}

inline detail::DescriptorData fields_of(const Descriptor& descriptor) {
  return detail::decode_payload(detail::read_token(descriptor.token()));
}

inline detail::DescriptorData saved(const std::string& name) {
  return fields_of(Descriptor::load(path_of(name)));
}

inline detail::IpAddress loopback(
    std::uint16_t port, detail::IpAddress::Family family = detail::IpAddress::Family::v4) {
  detail::IpAddress address = detail::IpAddress::loopback(family);
  address.port = port;
  return address;
}

inline constexpr std::uint64_t saved_network = 0x69b9'1161'0b35'75a4;
inline constexpr std::uint64_t grants_owner = 0x839a'0e6f'be82'daa5;
inline constexpr std::uint64_t queues_owner = 0xb9c8'2cbe'2015'a095;

}  // namespace verbline::test
