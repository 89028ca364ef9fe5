#pragma once

#include <vector>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

#include "net/ip_address.hpp"

namespace verbline::detail {

/// Resolves a host to at least one address, or throws `unreachable`. It blocks the thread.
std::vector<IpAddress> resolve_now(const SocketAddress& address);

/// Like `resolve_now`, but it does not block the loop. A name is resolved on a new thread.
Task<std::vector<IpAddress>> resolve(SocketAddress address);

}  // namespace verbline::detail
