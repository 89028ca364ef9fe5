#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <verbline/detail/scheduler.hpp>
#include <verbline/error.hpp>
#include <verbline/transport.hpp>

#include "util/codec.hpp"
#include "util/crypto.hpp"
#include "util/os/process.hpp"

// The messages of a handshake. Each is a list of tagged records, which docs/wire-protocol.md
// specifies.
//
//   client                   server
//   Hello             ->
//                     <-     Challenge
//   Proof             ->
//                     <-     AuthReply         (at a listener, the program decides first)
//   TransportRequest  ->                       (the best transport that the client could prepare)
//                     <-     TransportReply
//
// If the server could not set that transport up, the last two messages are repeated for the next
// transport. If the transport probes its path, the client sends one more request: for the same
// transport to confirm it, or else for the next.

namespace verbline::detail {

/// Bits of `PeerInfo::capabilities`. A feature is used only if the peer has its bit, and unknown
/// bits are ignored, so a new feature needs no new wire version.
namespace capability {
inline constexpr std::uint64_t notices = 1;
inline constexpr std::uint64_t half_close = 2;
/// The bits that this release sends.
inline constexpr std::uint64_t supported = notices | half_close;
}  // namespace capability

/// Whose secret a client claims to know.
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

/// Whether the handshake sets up a link. Queue pairs that connect through a listener only exchange
/// their descriptors there.
constexpr bool needs_link(Credential credential) noexcept {
  return credential != Credential::listener_for_queue_pair;
}

/// What each side says about itself.
struct PeerInfo {
  Transports transports;
  std::uint64_t worker_id = 0;
  NamespaceIds namespaces{};
  std::uint32_t pid = 0;
  Secret nonce{};
  std::uint64_t capabilities = capability::supported;
};

struct Hello {
  PeerInfo client;
  Credential credential = Credential::listener;
  /// The worker, and the grant or queue pair, that the client's descriptor names.
  std::uint64_t worker_id = 0;
  std::uint64_t object_id = 0;
};

struct Challenge {
  PeerInfo server;
};

struct Proof {
  Digest digest{};
};

struct AuthReply {
  Errc refusal = no_error;
  std::string reason{};
  Digest proof{};
  bool may_send = false;
  /// The name of the upgrade socket, or zero. That is a Unix socket for this handshake alone, on
  /// which a client that came over TCP can set up a transport that needs a local socket.
  std::uint64_t socket_name = 0;
};

struct TransportRequest {
  /// Why the sender could not set a transport up.
  struct Failure {
    Transport transport{};
    std::string reason;
  };

  /// Empty if the client has no transport left to propose, or, in a reply, if the server does not
  /// accept the proposed transport.
  std::optional<Transport> transport{};
  /// The `LinkOffer::data` of that transport.
  std::vector<std::byte> offer{};
  /// The failures that the sender has not reported yet.
  std::vector<Failure> failures{};
  /// For queue pairs that connect through a listener: the payload of the sender's descriptor.
  std::vector<std::byte> queue_pair{};
};

using TransportReply = TransportRequest;

void encode(Encoder& out, const Hello& hello);
void encode(Encoder& out, const Challenge& challenge);
void encode(Encoder& out, const Proof& proof);
void encode(Encoder& out, const AuthReply& reply);
void encode(Encoder& out, const TransportRequest& request);

// Each `decode` reads `in` to its end, and rejects `in` if the message is malformed. It escapes
// unprintable characters in the peer's text.

void decode(Decoder& in, Hello& hello);
void decode(Decoder& in, Challenge& challenge);
void decode(Decoder& in, Proof& proof);
void decode(Decoder& in, AuthReply& reply);
void decode(Decoder& in, TransportRequest& request);

}  // namespace verbline::detail
