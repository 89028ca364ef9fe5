#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "connect/messages.hpp"
#include "connect/session.hpp"
#include "connect/settings.hpp"

// What the client's and the server's side of a handshake have in common.

namespace verbline::detail {

/// A worker's identity and configuration, as its handshakes need them. Any thread may read it.
struct LocalInfo {
  /// What this side says about itself in one handshake, with a fresh nonce.
  [[nodiscard]] PeerInfo as_peer(Transports offered) const {
    return {.transports = offered,
            .worker_id = worker_id,
            .namespaces = namespaces,
            .pid = static_cast<std::uint32_t>(::getpid()),
            .nonce = random_value<Secret>()};
  }

  std::shared_ptr<const Settings> settings;
  std::uint64_t worker_id = 0;
  NamespaceIds namespaces;
  std::chrono::milliseconds keep_alive{};
  std::chrono::milliseconds handshake_timeout{};
  /// Only transports whose links share resources have an entry.
  std::map<Transport, std::shared_ptr<Iface>> ifaces{};
  std::shared_ptr<std::atomic<std::uint64_t>> callers_refused =
      std::make_shared<std::atomic<std::uint64_t>>();
};

struct HandshakeResult {
  /// Empty unless `needs_link` is true of the client's credential.
  EstablishedLink link;
  Session session;
  /// The peer's `TransportRequest::queue_pair`.
  std::vector<std::byte> queue_pair;
};

/// The proofs that both sides derive from one secret. They are valid for one handshake only.
class Proofs {
 public:
  Proofs() = default;

  /// `transcript` is the body of the `Hello` and then that of the `Challenge`, as they were sent.
  /// So the proofs also cover records that one side does not know.
  Proofs(const Digest& key, Bytes transcript) : key_(key), session_(sha256(transcript)) {}

  [[nodiscard]] Digest of_client() const { return hmac(key_, {bytes_of("client"), session_}); }
  [[nodiscard]] Digest of_server() const { return hmac(key_, {bytes_of("server"), session_}); }

  /// Identifies the client on the upgrade socket, to which any local process can connect.
  [[nodiscard]] Digest upgrade_token() const { return hmac(key_, {bytes_of("upgrade"), session_}); }

  /// Returns the session with `peer`. Both sides may send, unless the caller changes that.
  [[nodiscard]] Session session_with(const PeerInfo& peer) const noexcept {
    return {.digest = session_,
            .peer_worker_id = peer.worker_id,
            .peer = {.notices = (peer.capabilities & capability::notices) != 0,
                     .half_close = (peer.capabilities & capability::half_close) != 0}};
  }

 private:
  Digest key_{};
  Digest session_{};
};

/// Whether two processes may share abstract Unix sockets and loopback. An id of zero is unknown.
constexpr bool may_share_network(std::uint64_t network_id, std::uint64_t other) noexcept {
  return network_id == 0 || other == 0 || network_id == other;
}

}  // namespace verbline::detail
