#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "connect/handshake_socket.hpp"
#include "connect/transport_selection.hpp"
#include "net/ip_address.hpp"

namespace verbline::detail {

/// The key that a client must prove, and whether the client may then send messages.
struct AuthPolicy {
  Digest key{};
  bool may_send = true;
};

class ServerHandshake;

/// Returns the policy for an identified client, or throws the error with which the client is to be
/// refused.
using AuthPolicyFor = std::function<AuthPolicy(const ServerHandshake&)>;

/// What the accepting program sends to the client.
struct AcceptParams {
  /// See `TransportRequest::queue_pair`.
  std::vector<std::byte> queue_pair{};
  std::vector<std::byte> private_data{};
};

/// The server's side of a handshake. Its steps are separate, so that a shared port can pass a
/// client on to the worker that it has come for, and so that the program that owns a listener can
/// reject an authenticated client or hand it to another worker. Until `begin_accept` or `accept`,
/// it may move to another thread, and be destroyed there.
class ServerHandshake : NonMovable {
 public:
  ServerHandshake(const LocalInfo& local, Fd socket, SocketKind kind);

  /// Rejects a client that still waits for its `AuthReply`.
  ~ServerHandshake();

  [[nodiscard]] const HandshakeSocket& socket() const noexcept { return socket_; }
  /// These two are set for a network socket.
  [[nodiscard]] const IpAddress& local_address() const noexcept { return own_address_; }
  [[nodiscard]] const IpAddress& remote_address() const noexcept { return remote_; }

  /// Learns what the client has come for.
  Task<> identify();
  [[nodiscard]] const Identity& identity() const noexcept { return identity_; }

  /// Checks the client's key, and reads its `Hello`. A client that fails is refused.
  Task<> authenticate(const LocalInfo& local, const AuthPolicyFor& policy_for);
  [[nodiscard]] const Hello& hello() const noexcept { return hello_; }

  /// Drops a client that is not authenticated yet, and asks it to connect again. `why` is
  /// `timed_out` or `queue_full`.
  void evict(Errc why) noexcept;

  /// An optional first part of `accept`, for the same worker: sends the `AuthReply`, and waits for
  /// the client's request. `accept` then has nothing left to wait for, unless a transport fails.
  Task<> begin_accept(LocalInfo local);

  /// Completes the handshake for the worker that `local` describes.
  Task<HandshakeResult> accept(LocalInfo local, AcceptParams params = {});

  /// Does nothing unless the client waits for its `AuthReply`.
  void refuse(Errc code, std::string_view reason) noexcept;

 private:
  Task<> recv_hello(const AuthPolicyFor& policy_for);
  /// Tells a client that is not authenticated why it is dropped, if it is owed a reason.
  void refuse_stranger(const Error& cause) noexcept;
  /// Sets `request_`. A client that is too slow is asked to connect again.
  Task<> recv_request();
  /// Refuses the client, and throws, if it has no transport in common with `local`.
  TransportSelection select_for(const LocalInfo& local);
  Task<EstablishedLink> negotiate(const AcceptParams& params);

  /// Sets up the transport of `request_`. Returns null if that transport is ruled out.
  std::unique_ptr<PendingLink> try_transport(TransportReply& reply);

  /// Whether a client that came over TCP may still get a transport that needs a local socket.
  [[nodiscard]] bool may_upgrade() const noexcept;
  /// Opens the upgrade socket (see `AuthReply::socket_name`), and returns its name. Returns zero if
  /// no such socket is needed, or if it cannot be opened.
  std::uint64_t listen_for_upgrade();
  /// Returns the client's connection to the upgrade socket. It sets `file` to the file descriptor
  /// that came with the upgrade token.
  Fd accept_upgrade(Fd& file) const;

  Logger logger_;
  std::chrono::milliseconds keep_alive_;
  HandshakeSocket socket_;
  IpAddress own_address_;
  IpAddress remote_;
  Identity identity_;
  Hello hello_;
  /// The accepting worker.
  LocalInfo local_;
  PeerInfo self_;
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
