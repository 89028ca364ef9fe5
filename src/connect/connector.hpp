#pragma once

#include <string>
#include <verbline/descriptor.hpp>
#include <verbline/socket_address.hpp>
#include <verbline/task.hpp>
#include <verbline/worker.hpp>

#include "connect/client_handshake.hpp"
#include "descriptor/descriptor_data.hpp"

// Finds a socket that leads to a peer, and runs the client's handshake on that socket.

namespace verbline::detail {

/// The transports and the private data of `options`. Throws if that is too long.
inline ClientParams client_params_of(const ConnectOptions& options) {
  return {.transports = options.transports,
          .private_data = checked_private_data("connect", options.private_data)};
}

Task<HandshakeResult> connect_to(LocalInfo local, WorkerAddress worker, ClientParams params);
Task<HandshakeResult> connect_to(LocalInfo local, SocketAddress address, ClientParams params);

// These two fill in the identity and the key of `params`.

Task<HandshakeResult> connect_to(const LocalInfo& local, const Descriptor& descriptor,
                                 ClientParams params = {});
Task<HandshakeResult> connect_to_listener(LocalInfo local, SocketAddress address, std::string key,
                                          ClientParams params);

}  // namespace verbline::detail
