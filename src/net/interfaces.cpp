#include "net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "util/os/stdio_guard.hpp"

namespace verbline::detail {

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  const StdioGuard guard;
  if (::getifaddrs(&first) != 0) {
    return {{.name = "lo", .up = true, .addresses = {IpAddress::loopback(IpAddress::Family::v4)}}};
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    // An address may have a label, as in "eth0:1".
    const std::string_view label = entry->ifa_name;
    const std::string name(label.substr(0, label.find(':')));
    auto found = std::ranges::find(interfaces, name, &Interface::name);
    if (found == interfaces.end()) {
      found = interfaces.insert(
          found, {.name = name, .up = (entry->ifa_flags & IFF_UP) != 0, .addresses = {}});
    }
    const sockaddr* address = entry->ifa_addr;
    if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
      found->addresses.push_back(IpAddress::from(*address));
    }
  }
  return interfaces;
}

bool has_address(const std::vector<Interface>& interfaces, const IpAddress& address) noexcept {
  return std::ranges::any_of(interfaces, [&](const Interface& interface) {
    return std::ranges::any_of(interface.addresses, [&](const IpAddress& each) {
      return each.family == address.family && each.bytes == address.bytes;
    });
  });
}

}  // namespace verbline::detail
