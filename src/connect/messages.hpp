#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <verbline/context.hpp>
#include <verbline/detail/scheduler.hpp>
#include <verbline/error.hpp>
#include <verbline/transport.hpp>

#include "util/codec.hpp"
#include "util/os/process.hpp"

// The messages of a handshake. Each is a list of tagged records, which docs/wire-protocol.md
// specifies.
//
//   client                   server
//   (the TLS handshake, which proves the key to both sides)
//   Hello             ->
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

/// What a client has come for.
enum class Purpose : std::uint8_t {
  /// A link to what its descriptor names, or an endpoint at a listener.
  link,
  /// At a listener: the exchange of descriptors between two queue pairs, and a link for them.
  software_queue_pair,
  /// The same without a link, since the queue pair is on an RDMA device.
  hardware_queue_pair,
};

constexpr bool needs_link(Purpose purpose) noexcept {
  return purpose != Purpose::hardware_queue_pair;
}

/// The ports of a TCP connection whose two addresses, as one side sees them, are on its own host.
struct LoopbackPorts {
  bool operator==(const LoopbackPorts&) const = default;

  std::uint16_t client = 0;
  std::uint16_t server = 0;
};

/// What each side says about itself.
struct PeerInfo {
  Transports transports;
  std::uint64_t worker_id = 0;
  NamespaceIds namespaces{};
  std::uint32_t pid = 0;
  Encryption encryption = Encryption::automatic;
  std::optional<LoopbackPorts> loopback{};
  std::uint64_t capabilities = capability::supported;
};

struct Hello {
  PeerInfo client;
  Purpose purpose = Purpose::link;
  std::vector<std::byte> private_data{};
};

struct AuthReply {
  /// `timed_out` and `queue_full` ask the client to connect again.
  Errc refusal = no_error;
  std::string reason{};
  PeerInfo server{};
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
  /// In a reply only.
  std::vector<std::byte> private_data{};
};

using TransportReply = TransportRequest;

void encode(Encoder& out, const Hello& hello);
void encode(Encoder& out, const AuthReply& reply);
void encode(Encoder& out, const TransportRequest& request);

// Each `decode` reads `in` to its end, and rejects `in` if the message is malformed. It escapes
// unprintable characters in the peer's text.

void decode(Decoder& in, Hello& hello);
void decode(Decoder& in, AuthReply& reply);
void decode(Decoder& in, TransportRequest& request);

}  // namespace verbline::detail
