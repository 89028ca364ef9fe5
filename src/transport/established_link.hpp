#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "transport/link.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

/// A link that a handshake has connected, with what is known of its peer.
struct EstablishedLink {
  std::unique_ptr<Link> link;
  /// The peer's process, if it is on this host and can be watched.
  std::shared_ptr<const Process> process{};
  /// Identifies the peer in logs and errors, as in "127.0.0.1:7000" or "process 123".
  std::string peer_name{};
  /// Why this transport was chosen, for `Endpoint::transport_reason`.
  std::string reason{};
  /// Whether its transport is one that reaches other hosts.
  bool is_over_network = false;
  /// What the peer's program passed to its `connect` or `accept`.
  std::vector<std::byte> private_data{};
};

}  // namespace verbline::detail
