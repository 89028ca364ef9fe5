#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>
#include <verbline/descriptor.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

#include "connect/handshake.hpp"
#include "descriptor/descriptor_data.hpp"
#include "runtime/loop.hpp"

// The calling side of a connection. `wanted` narrows the party's transports, unless it is empty.

namespace verbline::detail {

/// What a caller says that it knows, and brings along.
struct Credentials {
  Credential credential = Credential::listener;
  std::uint64_t object_id = 0;
  Digest key{};
  std::vector<std::byte> offer{};
};

Task<HandshakeResult> connect_to(Loop& loop, const LocalInfo& local_info,
                                 const Descriptor& descriptor, Transports wanted);
Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local_info, WorkerAddress worker,
                                 Credentials credentials, Transports wanted);
Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local_info, SocketAddress address,
                                 Credentials credentials, Transports wanted);

}  // namespace verbline::detail
