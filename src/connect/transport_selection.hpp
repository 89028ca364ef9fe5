#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "connect/handshake_socket.hpp"

namespace verbline::detail {

/// `PendingLink::offer`. Throws if the offer is too long for a handshake message.
LinkOffer offer_of(PendingLink& pending);

/// Tracks which transports are still possible with one peer, and why the others are not. The client
/// and the server of a handshake each use one to fall back from a transport to the next.
class TransportSelection {
 public:
  /// `own` and `peers` are the transports that the two sides offer. `local` must outlive this
  /// object.
  TransportSelection(const LocalInfo& local, Transports own, Transports peers,
                     std::uint64_t peer_network_id);

  /// The possible transport of the highest priority, among those that need one kind of socket if
  /// `kind` is given.
  [[nodiscard]] std::optional<Transport> best(std::optional<SocketKind> kind = {}) const noexcept;

  [[nodiscard]] bool is_possible(Transport transport) const noexcept;

  /// `transport` must be registered.
  [[nodiscard]] const Provider& provider(Transport transport) const noexcept;

  /// Calls `Provider::prepare` for `transport`. `socket` must outlive the result.
  [[nodiscard]] std::unique_ptr<PendingLink> prepare(Transport transport, LinkParams::Role role,
                                                     const Fd& socket) const;

  /// Rules `transport` out because this side has failed to set it up, and keeps `reason` for
  /// `take_failures`. Does nothing if the transport is ruled out already.
  void fail(Transport transport, const std::string& reason);

  /// Rules out every transport that needs a local socket. `reason` replaces any earlier reason.
  void rule_out_local(const std::string& reason);

  /// Takes the failures that the peer has not been told of.
  std::vector<TransportRequest::Failure> take_failures() noexcept;
  void note_peer_failures(const TransportRequest& message);

  /// Why the transports that need a local socket are ruled out, without their names.
  [[nodiscard]] std::string local_reason() const;

  /// The error for a handshake in which no transport is left.
  [[nodiscard]] Error no_common_transport() const;

  /// Completes the link of `transport`, and explains why no better transport was chosen.
  /// The link takes `upgrade_socket` if that is open, and otherwise takes the handshake's socket.
  EstablishedLink finish(Transport transport, PendingLink& pending,
                         HandshakeSocket& handshake_socket, Fd upgrade_socket, const PeerInfo& own,
                         const PeerInfo& peer) const;

 private:
  struct Candidate {
    [[nodiscard]] bool is_local() const noexcept {
      return slot->provider->socket_kind() == SocketKind::local;
    }

    const ProviderSlot* slot = nullptr;
    /// Why the transport is ruled out. Empty while it is possible.
    std::string reason;
    /// Whether both sides have the transport, and one side failed to set it up.
    bool has_failed = false;
  };

  /// Returns false if `transport` is unknown, or was ruled out already.
  bool rule_out(Transport transport, const std::string& reason);
  [[nodiscard]] const Candidate* find(Transport transport) const noexcept;

  const LocalInfo* local_;
  Transports own_;
  Transports peers_;
  /// One for each registered transport, the highest priority first.
  std::vector<Candidate> candidates_;
  std::vector<TransportRequest::Failure> unreported_;
};

}  // namespace verbline::detail
