#pragma once

#include <cstdint>
#include <vector>
#include <verbline/descriptor.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>

#include "connect/handshake.hpp"
#include "descriptor/descriptor_data.hpp"
#include "runtime/loop.hpp"

// The client's side of a handshake. Unless `wanted` is empty, the client offers only those of its
// transports that are in `wanted`.

namespace verbline::detail {

/// What a client connects to, and the key with which it proves that it may.
struct Credentials {
  Credential credential = Credential::listener;
  std::uint64_t object_id = 0;
  Digest key{};
  /// See `TransportRequest::queue_pair`.
  std::vector<std::byte> queue_pair{};
};

Task<HandshakeResult> connect_to(Loop& loop, const LocalInfo& local, const Descriptor& descriptor,
                                 Transports wanted);
Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local, WorkerAddress worker,
                                 Credentials credentials, Transports wanted);
Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local, SocketAddress address,
                                 Credentials credentials, Transports wanted);

}  // namespace verbline::detail
