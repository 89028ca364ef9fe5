#pragma once

#include <string>
#include <vector>

#include "net/interfaces.hpp"
#include "net/tcp_socket.hpp"

// Which addresses to give to peers, and how to reach a peer's addresses. `usable` are the
// interfaces that are up and allowed.

namespace verbline::detail {

/// The addresses at which other hosts may reach this host, the most promising first. An interface
/// that has only a link-local address contributes that address.
std::vector<IpAddress> external_addresses(const std::vector<Interface>& usable);

/// The ways to try for `addresses`, the most promising first. A link-local address without a scope
/// is tried on each link. If `keeps_to_usable` is set, no way leads through another interface.
std::vector<Route> routes_to(const std::vector<IpAddress>& addresses,
                             const std::vector<Interface>& usable, bool keeps_to_usable);

}  // namespace verbline::detail
