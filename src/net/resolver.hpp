#pragma once

#include <vector>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

#include "net/ip_address.hpp"
#include "runtime/loop.hpp"

namespace verbline::detail {

/// Throws `invalid_argument`, in the name of `operation`, for a `ucx://` address.
void refuse_ucx(const char* operation, const SocketAddress& address);

/// The addresses of a host, of which there is at least one; or it throws `unreachable`. It blocks.
std::vector<IpAddress> resolve_now(const SocketAddress& address);

/// The same without blocking the loop. A name is looked up on a thread of its own.
Task<std::vector<IpAddress>> resolve(Loop& loop, SocketAddress address);

}  // namespace verbline::detail
