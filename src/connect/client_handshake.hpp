#pragma once

#include <cstddef>
#include <string>
#include <vector>
#include <verbline/task.hpp>

#include "connect/handshake_socket.hpp"

namespace verbline::detail {

/// What a client connects to, the key with which it proves that it may, and what it asks for.
struct ClientParams {
  Identity identity{};
  Digest key{};
  /// Unless it is empty, the client offers only those of its transports that are in this set.
  Transports transports{};
  Purpose purpose = Purpose::link;
  /// See `TransportRequest::queue_pair`.
  std::vector<std::byte> queue_pair{};
  std::vector<std::byte> private_data{};
  /// Whether a server on a Unix socket must belong to this process's user.
  bool needs_same_user = false;
};

/// Runs the client's side of a handshake on a socket whose `connect` has succeeded. It offers
/// exactly `params.transports`. `local_failure` is why the transports that need a Unix socket are
/// ruled out already, or is empty if they are still possible.
Task<HandshakeResult> run_client_handshake(const LocalInfo& local, const ClientParams& params,
                                           HandshakeSocket socket, std::string local_failure);

}  // namespace verbline::detail
