#pragma once

#include <string>
#include <verbline/descriptor.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

#include "api/handshake.hpp"
#include "async/loop.hpp"

// The calling side of a connection. `wanted` narrows the party's transports, unless it is empty.

namespace verbline::detail {

Task<Agreement> dial(Loop& loop, const Party& party, Descriptor descriptor, Transports wanted);

Task<Agreement> dial(Loop& loop, const Party& party, SocketAddress address, Digest key,
                     Transports wanted);

}  // namespace verbline::detail
