#pragma once

#include <string>
#include <vector>

#include "net/ip_address.hpp"

namespace verbline::detail {

struct Interface {
  std::string name;
  bool up = false;
  std::vector<IpAddress> addresses;
};

/// The interfaces of this network namespace. If a sandbox hides them, the result is only "lo".
std::vector<Interface> list_interfaces();

/// Whether one of `interfaces` has this address, whatever the port.
bool has_address(const std::vector<Interface>& interfaces, const IpAddress& address) noexcept;

}  // namespace verbline::detail
