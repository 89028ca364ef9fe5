#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>
#include <verbline/error.hpp>
#include <verbline/transport.hpp>

#include "connect/settings.hpp"
#include "endpoint/connection.hpp"
#include "transport/verbs/back_end.hpp"
#include "util/codec.hpp"
#include "util/crypto.hpp"
#include "util/os/process.hpp"

// The messages that make a connection, in their order. Changing any changes the wire version.
//
//   caller                  answerer
//   Hello          ->
//                  <-       Challenge
//   Proof          ->
//                  <-       Ruling       (a listener's program decides first)
//   Choice         ->                    (with the segment, if it is shm)
//                  <-       Confirmation
//   Choice         ->                    (only after a confirmation of verbs: whether that works)
//
// They go over a Unix socket if the caller expects shm to work, and otherwise over TCP. A TCP
// handshake may still end on shm: the ruling then names a Unix socket, to which the caller brings
// the segment and a ticket before it sends its choice. One that ends on verbs keeps its socket.

namespace verbline::detail {

/// What a worker brings to its handshakes. Safe to read from any thread.
struct LocalInfo {
  std::shared_ptr<const Settings> settings;
  std::uint64_t worker_id = 0;
  NamespaceIds place;
  std::chrono::milliseconds keep_alive{};
  std::chrono::milliseconds handshake_timeout{};
  /// Null unless the settings have verbs.
  std::shared_ptr<verbs::LinkFactory> card{};
  std::shared_ptr<std::atomic<std::uint64_t>> callers_refused =
      std::make_shared<std::atomic<std::uint64_t>>();
};

/// The outcome of a handshake.
struct HandshakeResult {
  EstablishedLink established_link;
  Session session;
  /// See `TransportRequest::offer`.
  std::vector<std::byte> offer;
};

/// Whose secret a caller claims to know.
enum class Credential : std::uint8_t {
  listener,
  worker,
  grant,
  queue_pair,
  raw_queue_pair,
  listener_for_queue_pair,
};

constexpr bool is_for_listener(Credential credential) noexcept {
  return credential == Credential::listener || credential == Credential::listener_for_queue_pair;
}

/// Queue pairs that meet at a listener only trade descriptors there.
constexpr bool needs_link(Credential credential) noexcept {
  return credential != Credential::listener_for_queue_pair;
}

/// What each side says of itself.
struct PeerInfo {
  static PeerInfo of(const LocalInfo& local_info, Transports transports);

  Transports transports;
  std::uint64_t worker_id = 0;
  NamespaceIds place;
  std::uint32_t pid = 0;
  Secret nonce{};
};

struct Hello {
  PeerInfo caller;
  Credential credential = Credential::listener;
  /// The worker, and the grant or queue pair, that a descriptor named.
  std::uint64_t worker_id = 0;
  std::uint64_t object_id = 0;
};

struct Challenge {
  PeerInfo answerer;
};

struct Proof {
  Digest digest{};
};

struct AuthReply {
  Errc refusal = no_error;
  std::string reason{};
  Digest proof{};
  bool may_send = false;
  /// The name of a Unix socket, or zero.
  std::uint64_t socket_name = 0;
};

/// The transport that the caller has set up, and why that is not shm.
struct TransportRequest {
  Transport transport = Transport::tcp;
  std::string unavailable_reason{};
  /// Between queue pairs that meet at a listener, the payload of this side's descriptor.
  std::vector<std::byte> offer{};
  /// For verbs, the queue pairs of its link; or why setting them up has failed.
  std::vector<std::byte> queue_pairs{};
  std::string verbs_failure{};
};

/// The same from the answerer. On a Unix socket, any transport but shm ends the handshake.
using TransportReply = TransportRequest;

void encode(Encoder& out, const Hello& hello);
void encode(Encoder& out, const Challenge& challenge);
void encode(Encoder& out, const Proof& proof);
void encode(Encoder& out, const AuthReply& auth_reply);
void encode(Encoder& out, const TransportRequest& choice);

void decode(Decoder& in, Hello& hello);
void decode(Decoder& in, Challenge& challenge);
void decode(Decoder& in, Proof& proof);
void decode(Decoder& in, AuthReply& auth_reply);
void decode(Decoder& in, TransportRequest& choice);

/// The proofs that both sides can derive from one secret, which are good for one session.
class Proofs {
 public:
  Proofs() = default;
  Proofs(const Digest& key, const Hello& hello, const Challenge& challenge);

  [[nodiscard]] const Digest& session() const noexcept { return session_; }
  [[nodiscard]] Digest of_caller() const { return hmac(key_, {bytes_of("caller"), session_}); }
  [[nodiscard]] Digest of_answerer() const { return hmac(key_, {bytes_of("answerer"), session_}); }
  [[nodiscard]] Digest upgrade_token() const { return hmac(key_, {bytes_of("ticket"), session_}); }

 private:
  Digest key_{};
  Digest session_{};
};

/// Whether two places may share abstract Unix sockets and loopback.
constexpr bool may_be_near(std::uint64_t network_id, std::uint64_t other) noexcept {
  return network_id == 0 || other == 0 || network_id == other;
}

/// Why shm is out of the question with such a peer, or nothing if it is not.
std::string shm_unavailable_reason(const LocalInfo& local_info, Transports own, Transports peers,
                                   std::uint64_t peer_network_id);

/// Whether the two have a transport in common that a handshake over TCP leads to.
constexpr bool share_network_transport(Transports own, Transports peers) noexcept {
  return (own.contains(Transport::tcp) && peers.contains(Transport::tcp)) ||
         (own.contains(Transport::verbs) && peers.contains(Transport::verbs));
}

/// The failure when shm is out because of `unavailable_reason`, and nothing else has worked either.
Error no_common_transport(Transports own, Transports peers, const std::string& unavailable_reason,
                          const std::string& verbs_failure = {});

}  // namespace verbline::detail
