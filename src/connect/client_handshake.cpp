#include "connect/client_handshake.hpp"

#include <cerrno>
#include <optional>
#include <utility>
#include <verbline/combinators.hpp>

#include "connect/transport_selection.hpp"
#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {
namespace {

/// `name` is zero if the server has opened no upgrade socket. Any local process could listen under
/// that name, so it is never tried.
Fd connect_upgrade_socket(std::uint64_t name) {
  Fd socket = name != 0 ? connect_unix(name) : Fd();
  if (!socket) {
    const int cause = name != 0 ? errno : ECONNREFUSED;
    throw system_error("connecting to the peer's Unix socket", cause);
  }
  return socket;
}

/// The client's side of the handshake on one socket.
class ClientHandshake : NonMovable {
 public:
  ClientHandshake(const LocalInfo& local, const ClientParams& params, HandshakeSocket socket)
      : local_(&local),
        params_(&params),
        socket_(std::move(socket)),
        self_(local.as_peer(params.transports, socket_.loopback_ports())) {}

  Task<HandshakeResult> run(const std::string& local_failure);

 private:
  Task<EstablishedLink> negotiate();
  TransportRequest propose(Fd& file);
  Task<bool> complete(Transport transport);
  Task<> check_not_dropped();

  const LocalInfo* local_;
  const ClientParams* params_;
  HandshakeSocket socket_;
  PeerInfo self_;
  AuthReply auth_reply_;
  /// The server's latest reply.
  TransportReply reply_;
  std::optional<TransportSelection> selection_;
  /// Set while the proposed transport needs a local socket and `socket_` is a network socket.
  Fd upgrade_socket_;
  std::unique_ptr<PendingLink> pending_;
};

Task<HandshakeResult> ClientHandshake::run(const std::string& local_failure) {
  socket_.send(
      Hello{.client = self_, .purpose = params_->purpose, .private_data = params_->private_data});
  co_await socket_.recv(auth_reply_);
  if (auth_reply_.refusal != no_error) {
    throw Error(auth_reply_.refusal, auth_reply_.reason);
  }
  const PeerInfo& server = auth_reply_.server;
  HandshakeResult result;
  result.session = socket_.session_with(server);
  result.session.may_send = auth_reply_.may_send;
  if (needs_link(params_->purpose)) {
    selection_.emplace(*local_, self_.transports, server.transports, server.namespaces.network_id);
    if (!local_failure.empty()) {
      selection_->rule_out_local(local_failure);
    }
    EstablishedLink link = co_await negotiate();
    result.link = std::move(link);
  } else {
    socket_.send(TransportRequest{.queue_pair = params_->queue_pair});
    co_await socket_.recv(reply_);
  }
  result.queue_pair = std::move(reply_.queue_pair);
  result.link.private_data = std::move(reply_.private_data);
  co_return result;
}

/// Proposes transports until a link is connected. Each failed round rules one transport out, so the
/// loop ends.
Task<EstablishedLink> ClientHandshake::negotiate() {
  while (true) {
    Fd file;
    const TransportRequest request = propose(file);
    if (!request.transport) {
      // A server that drops this side closes its upgrade socket.
      co_await check_not_dropped();
    }
    // A request without a transport is sent too, since it tells the server why none is left.
    socket_.send(request, file);
    file = Fd();
    if (!request.transport) {
      throw socket_.kind() == SocketKind::local
          ? Error(Errc::unreachable, selection_->local_reason())
          : selection_->no_common_transport();
    }
    co_await socket_.recv(reply_);
    const bool is_connected = co_await complete(*request.transport);
    if (is_connected) {
      co_return selection_->finish(*request.transport, *pending_, socket_,
                                   std::move(upgrade_socket_), self_, auth_reply_.server);
    }
  }
}

/// Throws the server's reason if the server has spoken while it is this side's turn.
Task<> ClientHandshake::check_not_dropped() {
  if (is_readable(socket_.fd())) {
    co_await socket_.recv(reply_);
  }
}

/// Prepares a link of the best transport that this side can set up, and returns the request for
/// that transport. It sets `file` if a file descriptor must be sent with the request.
TransportRequest ClientHandshake::propose(Fd& file) {
  const bool is_local = socket_.kind() == SocketKind::local;
  TransportRequest request{.queue_pair = params_->queue_pair};
  while (true) {
    pending_.reset();
    upgrade_socket_ = Fd();
    request.transport = is_local ? selection_->best(SocketKind::local) : selection_->best();
    if (!request.transport) {
      break;
    }
    try {
      if (selection_->provider(*request.transport).socket_kind() != socket_.kind()) {
        upgrade_socket_ = connect_upgrade_socket(auth_reply_.socket_name);
      }
      pending_ = selection_->prepare(*request.transport, LinkParams::Role::client,
                                     upgrade_socket_ ? upgrade_socket_ : socket_.fd());
      LinkOffer offer = offer_of(*pending_);
      if (!upgrade_socket_) {
        file = std::move(offer.file);
      } else if (!send_with_file(upgrade_socket_, socket_.upgrade_token(), offer.file)) {
        throw system_error("sending the upgrade token");
      }
      request.offer = std::move(offer.data);
      break;
    } catch (const Error& error) {
      selection_->fail(*request.transport, error.what());
    }
  }
  request.failures = selection_->take_failures();
  return request;
}

/// Connects the pending link with the server's reply. Returns false if `transport` is ruled out.
Task<bool> ClientHandshake::complete(Transport transport) {
  selection_->note_peer_failures(reply_);
  if (reply_.transport != transport) {
    selection_->fail(transport, "the peer does not accept it");
    co_return false;
  }
  LinkOffer offer{.data = std::move(reply_.offer)};
  if (!selection_->provider(transport).probes_path()) {
    pending_->connect(offer);
    co_return true;
  }
  try {
    pending_->connect(offer);
  } catch (const Error& error) {
    selection_->fail(transport, error.what());
    co_return false;
  }
  const Result<void> probed = co_await as_result(pending_->probe_path());
  if (!probed && probed.error().code() == Errc::unreachable) {
    selection_->fail(transport, probed.error().what());
    co_return false;
  }
  probed.value();
  co_await check_not_dropped();
  socket_.send(TransportRequest{.transport = transport});
  co_return true;
}

}  // namespace

Task<HandshakeResult> run_client_handshake(const LocalInfo& local, const ClientParams& params,
                                           HandshakeSocket socket, std::string local_failure) {
  ClientHandshake handshake(local, params, std::move(socket));
  co_return co_await handshake.run(local_failure);
}

}  // namespace verbline::detail
