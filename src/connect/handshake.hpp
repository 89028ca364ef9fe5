#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>
#include <verbline/endpoint.hpp>

#include "connect/messages.hpp"
#include "connect/session.hpp"
#include "connect/settings.hpp"

// What the client's and the server's side of a handshake have in common.

namespace verbline::detail {

/// The most file descriptors that one side of a handshake has open at a time.
inline constexpr std::size_t fds_per_handshake = 4;

/// A worker's identity and configuration, as its handshakes need them. Any thread may read it.
struct LocalInfo {
  /// What this side says about itself in one handshake.
  [[nodiscard]] PeerInfo as_peer(Transports offered, std::optional<LoopbackPorts> loopback) const {
    return {.transports = offered,
            .worker_id = worker_id,
            .namespaces = namespaces,
            .pid = static_cast<std::uint32_t>(::getpid()),
            .encryption = settings->encryption,
            .loopback = loopback};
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
  /// Empty unless `needs_link` is true of the client's purpose.
  EstablishedLink link;
  Session session;
  /// The peer's `TransportRequest::queue_pair`.
  std::vector<std::byte> queue_pair;
};

/// Whether two processes may share abstract Unix sockets and loopback. An id of zero is unknown.
constexpr bool may_share_network(std::uint64_t network_id, std::uint64_t other) noexcept {
  return network_id == 0 || other == 0 || network_id == other;
}

/// Whether a TCP connection leads straight from one side to the other within one host. A tunnel or
/// a proxy can look like loopback to both sides, but then they see different ports.
inline bool is_within_host(const PeerInfo& one, const PeerInfo& other) noexcept {
  return one.loopback && one.loopback == other.loopback &&
         may_share_network(one.namespaces.network_id, other.namespaces.network_id);
}

/// Whether a link on the handshake's TCP connection goes on using TLS. Both sides decide this from
/// messages that TLS has protected, so nobody on the path can change the outcome.
inline bool needs_encryption(const PeerInfo& one, const PeerInfo& other) noexcept {
  if (one.encryption == Encryption::required || other.encryption == Encryption::required) {
    return true;
  }
  return !is_within_host(one, other) &&
         (one.encryption != Encryption::off || other.encryption != Encryption::off);
}

/// Throws `invalid_argument`, in the name of `operation`, if `data` is too long. Returns a copy.
inline std::vector<std::byte> checked_private_data(const char* operation, Bytes data) {
  if (data.size() > max_private_data) {
    throw make_error(Errc::invalid_argument,
                     "{}: the private data has {} bytes, and the most is {}", operation,
                     data.size(), max_private_data);
  }
  return {data.begin(), data.end()};
}

}  // namespace verbline::detail
