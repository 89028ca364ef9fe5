#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "connect/handshake_socket.hpp"
#include "connect/transport_selection.hpp"

namespace verbline::detail {

/// The key that a client must prove, and whether the client may then send messages.
struct AuthPolicy {
  Digest key{};
  bool may_send = true;
};

/// Returns the policy for a client, or throws the error with which the client is to be refused.
using AuthPolicyFor = std::function<AuthPolicy(const Hello&)>;

/// The server's side of a handshake. `authenticate` and `accept` are separate steps, so that the
/// program that owns a listener can reject an authenticated client.
class ServerHandshake : NonMovable {
 public:
  ServerHandshake(Loop& loop, LocalInfo local, Fd socket, SocketKind kind);

  /// Rejects a client that still waits for its `AuthReply`.
  ~ServerHandshake();

  [[nodiscard]] const HandshakeSocket& socket() const noexcept { return socket_; }
  [[nodiscard]] const IpAddress& remote_address() const noexcept { return remote_; }
  [[nodiscard]] const Hello& hello() const noexcept { return hello_; }

  /// The id that the worker had when the handshake began.
  [[nodiscard]] std::uint64_t worker_id() const noexcept { return local_.worker_id; }

  /// Checks the client's proof. If the proof is wrong, the client is refused and this fails.
  Task<> authenticate(const AuthPolicyFor& policy_for);

  /// An optional first part of `accept`: sends the `AuthReply`, and waits for the client's request.
  /// For a client that needs no link, `accept` then has nothing left to wait for.
  Task<> begin_accept();

  /// Completes the handshake. For `queue_pair`, see `TransportRequest::queue_pair`.
  Task<HandshakeResult> accept(std::vector<std::byte> queue_pair = {});

  /// Does nothing unless the client waits for its `AuthReply`.
  void refuse(Errc code, std::string_view reason) noexcept;

 private:
  Task<> recv_proof(const AuthPolicyFor& policy_for);
  Task<> recv_first_request();
  Task<HandshakeResult> complete(const std::vector<std::byte>& queue_pair);
  Task<EstablishedLink> negotiate();

  /// Sets up the transport of `request_`. Returns null if that transport is ruled out.
  std::unique_ptr<PendingLink> try_transport(TransportReply& reply);

  /// Opens the upgrade socket (see `AuthReply::socket_name`), and returns its name. Returns zero if
  /// no such socket is needed, or if it cannot be opened.
  std::uint64_t listen_for_upgrade();
  /// Returns the client's connection to the upgrade socket. It sets `file` to the file descriptor
  /// that came with the upgrade token.
  Fd accept_upgrade(Fd& file) const;

  Ref<Loop> loop_;
  LocalInfo local_;
  HandshakeSocket socket_;
  IpAddress remote_;
  Hello hello_;
  Proofs proofs_;
  std::optional<TransportSelection> selection_;
  /// The client's latest request, once there is one.
  std::optional<TransportRequest> request_;
  Fd upgrade_listener_;
  /// Set while the requested transport needs a local socket and `socket_` is a network socket.
  Fd upgrade_socket_;
  bool may_send_ = false;
  bool auth_reply_due_ = false;
};

}  // namespace verbline::detail
