#include "net/routes.hpp"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <tuple>

namespace verbline::detail {
namespace {

/// A host with many containers has a link-local address on the veth of each.
constexpr std::size_t max_links = 8;

/// An address that is reserved for documentation, so that only a default route leads to it.
IpAddress beyond_default_route(IpAddress::Family family) noexcept {
  IpAddress address{.family = family, .port = 1};
  if (family == IpAddress::Family::v4) {
    address.bytes = {std::byte{203}, std::byte{0}, std::byte{113}, std::byte{1}};
  } else {
    address.bytes = {std::byte{0x20}, std::byte{0x01}, std::byte{0x0d}, std::byte{0xb8}};
  }
  return address;
}

bool is_routable(const IpAddress& address) noexcept {
  return !address.is_loopback() && !address.is_link_local();
}

/// The link-local address of each link. Links that have no other address come first, since nothing
/// else leads through them.
std::vector<IpAddress> link_local_addresses(const std::vector<Interface>& usable,
                                            bool with_routable_links) {
  std::vector<IpAddress> found;
  for (const bool routable : {false, true}) {
    for (const Interface& each : usable) {
      const auto own = std::ranges::find_if(each.addresses, &IpAddress::is_link_local);
      if (own != each.addresses.end() && found.size() < max_links &&
          std::ranges::any_of(each.addresses, is_routable) == routable &&
          (!routable || with_routable_links)) {
        found.push_back(*own);
      }
    }
  }
  return found;
}

void add_link_local_routes(IpAddress address, const std::vector<Interface>& usable,
                           std::vector<Route>& routes) {
  for (const IpAddress& own : link_local_addresses(usable, true)) {
    address.scope = own.scope;
    routes.push_back({.address = address});
  }
}

/// Whether the routing table leads to `address` from an address of a usable interface.
bool is_routed_from(const std::vector<Interface>& usable, const IpAddress& address) {
  const std::optional<IpAddress> source = source_address_for({.address = address});
  const auto is_source = [&](const IpAddress& own) {
    return source && own.is_same_host(*source) && own.scope == source->scope;
  };
  return std::ranges::any_of(usable, [&](const Interface& each) {
    // An address on the loopback interface says nothing about the way out of the host.
    return std::ranges::any_of(each.addresses, is_source) &&
           (!each.is_loopback || each.has(address));
  });
}

}  // namespace

std::vector<IpAddress> external_addresses(const std::vector<Interface>& usable) {
  // Each interface gets its first address in before any gets its second.
  using Rank = std::tuple<bool, bool, std::size_t>;
  std::multimap<Rank, IpAddress> ranked;
  for (const IpAddress::Family family : {IpAddress::Family::v4, IpAddress::Family::v6}) {
    const auto main = source_address_for({.address = beyond_default_route(family)});
    for (const Interface& interface : usable) {
      std::size_t position = 0;
      for (const IpAddress& each : interface.addresses) {
        if (each.family == family && is_routable(each)) {
          const bool is_main = main && main->is_same_host(each);
          ranked.emplace(Rank(!is_main, !interface.has_carrier, position++), each);
        }
      }
    }
  }
  std::vector<IpAddress> addresses;
  addresses.reserve(ranked.size());
  for (const auto& [rank, address] : ranked) {
    addresses.push_back(address);
  }
  std::ranges::copy(link_local_addresses(usable, false), std::back_inserter(addresses));
  return addresses;
}

std::vector<Route> routes_to(const std::vector<IpAddress>& addresses,
                             const std::vector<Interface>& usable, bool keeps_to_usable) {
  std::vector<Route> routes;
  std::vector<Route> through_routers;
  std::vector<Route> last_resorts;
  for (const IpAddress& address : addresses) {
    if (address.is_link_local() && address.scope == 0) {
      add_link_local_routes(address, usable, last_resorts);
    } else if (address.is_loopback() || !keeps_to_usable || is_routed_from(usable, address)) {
      const bool is_near =
          address.is_loopback() || std::ranges::any_of(usable, [&](const Interface& each) {
            return each.is_neighbour(address);
          });
      (is_near ? routes : through_routers).push_back({.address = address});
    } else if (!address.is_link_local()) {
      // The routing table prefers another interface, but may have a way through a usable one too.
      for (const Interface& each : usable) {
        if (!each.is_loopback) {
          last_resorts.push_back({.address = address, .interface = each.name});
        }
      }
    }
  }
  routes.insert(routes.end(), through_routers.begin(), through_routers.end());
  routes.insert(routes.end(), last_resorts.begin(), last_resorts.end());
  return routes;
}

}  // namespace verbline::detail
