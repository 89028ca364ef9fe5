#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/active_message.hpp>

#include "util/crypto.hpp"

namespace verbline::detail {

/// What the peer of an endpoint can do. A Verbline peer states the optional features in its
/// handshake. For a peer that speaks another protocol, such as UCP, the adapter for that protocol
/// sets the fields.
struct PeerCaps {
  /// For errors about a missing feature, as in "UCX has no notices".
  const char* protocol_name = "the peer";
  std::size_t max_am_header = verbline::max_am_header;
  /// A message tells which peer sent it, so a receive can wait for one peer.
  bool names_sender = true;
  /// The peer has grants and leases, and takes those of this side.
  bool grants = true;
  bool notices = true;
  bool calls = true;
  /// One direction of a stream can be ended or aborted while the connection goes on.
  bool half_close = true;
  /// The peer's active messages keep to the size limits of the wire protocol.
  bool limits_am_size = true;
  /// The peer waits for credit before it sends, and its silence means that it has stalled.
  bool flow_control = true;
};

/// What a handshake has established about the two sides.
struct Session {
  /// Unique to the connection, and known to both sides.
  Digest digest{};
  std::uint64_t peer_worker_id = 0;
  /// Whether this side may send messages and a stream.
  bool may_send = true;
  /// Whether the peer may send messages and a stream.
  bool peer_may_send = true;
  PeerCaps peer{};
};

}  // namespace verbline::detail
