#include "connect/client_handshake.hpp"

#include <cerrno>
#include <optional>
#include <utility>
#include <verbline/combinators.hpp>

#include "connect/handshake_socket.hpp"
#include "connect/transport_selection.hpp"
#include "descriptor/transport_bits.hpp"
#include "net/resolver.hpp"
#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {
namespace {

/// Whether a failure concerns only one socket, so that another socket to the peer may still work.
bool is_retryable(const Error& error) noexcept {
  const std::error_code code = error.code();
  return code == Errc::unreachable || code == Errc::protocol_error || code == Errc::peer_lost ||
         code.category() != error_category();
}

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
  /// `local_failure` is why the transports that need a Unix socket are ruled out already. It is
  /// empty if they are still possible.
  ClientHandshake(const LocalInfo& local, const Credentials& credentials, HandshakeSocket socket,
                  std::string local_failure) noexcept
      : local_(&local),
        credentials_(&credentials),
        socket_(std::move(socket)),
        local_failure_(std::move(local_failure)) {}

  Task<HandshakeResult> run(Hello hello);

 private:
  Task<> authenticate(const Hello& hello);
  Task<EstablishedLink> negotiate();
  TransportRequest propose(Fd& file);
  Task<bool> complete(Transport transport, TransportReply& reply);

  const LocalInfo* local_;
  const Credentials* credentials_;
  HandshakeSocket socket_;
  std::string local_failure_;
  PeerInfo server_;
  Proofs proofs_;
  AuthReply auth_reply_;
  std::optional<TransportSelection> selection_;
  /// Set while the proposed transport needs a local socket and `socket_` is a network socket.
  Fd upgrade_socket_;
  std::unique_ptr<PendingLink> pending_;
};

Task<HandshakeResult> ClientHandshake::run(Hello hello) {
  co_await authenticate(hello);
  HandshakeResult result;
  result.session = proofs_.session_with(server_);
  result.session.may_send = auth_reply_.may_send;
  if (!needs_link(hello.credential)) {
    socket_.send(TransportRequest{.queue_pair = credentials_->queue_pair});
    TransportReply reply;
    co_await socket_.recv(reply);
    result.queue_pair = std::move(reply.queue_pair);
    co_return result;
  }
  selection_.emplace(*local_, hello.client.transports, server_.transports,
                     server_.namespaces.network_id);
  if (!local_failure_.empty()) {
    selection_->rule_out_local(local_failure_);
  }
  EstablishedLink link = co_await negotiate();
  result.link = std::move(link);
  co_return result;
}

Task<> ClientHandshake::authenticate(const Hello& hello) {
  socket_.send(hello);
  Challenge challenge;
  co_await socket_.recv(challenge);
  server_ = challenge.server;
  proofs_ = Proofs(credentials_->key, socket_.transcript());
  socket_.send(Proof{proofs_.of_client()});
  co_await socket_.recv(auth_reply_);
  if (auth_reply_.refusal != no_error) {
    throw Error(auth_reply_.refusal, auth_reply_.reason);
  }
  if (!same_digest(auth_reply_.proof, proofs_.of_server())) {
    throw make_error(Errc::access_denied, "the peer cannot prove that it knows the key or secret");
  }
}

/// Proposes transports until a link is connected. Each failed round rules one transport out, so the
/// loop ends.
Task<EstablishedLink> ClientHandshake::negotiate() {
  while (true) {
    Fd file;
    const TransportRequest request = propose(file);
    // A request without a transport is sent too, since it tells the server why none is left.
    socket_.send(request, file);
    file = Fd();
    if (!request.transport) {
      throw socket_.kind() == SocketKind::local
          ? Error(Errc::unreachable, selection_->local_reason())
          : selection_->no_common_transport();
    }
    TransportReply reply;
    co_await socket_.recv(reply);
    const bool is_connected = co_await complete(*request.transport, reply);
    if (is_connected) {
      co_return selection_->finish(*request.transport, *pending_,
                                   upgrade_socket_ ? std::move(upgrade_socket_) : socket_.release(),
                                   server_);
    }
  }
}

/// Prepares a link of the best transport that this side can set up, and returns the request for
/// that transport. It sets `file` if a file descriptor must be sent with the request.
TransportRequest ClientHandshake::propose(Fd& file) {
  const bool is_local = socket_.kind() == SocketKind::local;
  TransportRequest request;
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
      } else if (!send_with_file(upgrade_socket_, proofs_.upgrade_token(), offer.file)) {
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
Task<bool> ClientHandshake::complete(Transport transport, TransportReply& reply) {
  selection_->note_peer_failures(reply);
  if (reply.transport != transport) {
    selection_->fail(transport, "the peer does not accept it");
    co_return false;
  }
  LinkOffer offer{.data = std::move(reply.offer)};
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
  socket_.send(TransportRequest{.transport = transport});
  co_return true;
}

/// Makes one connection: it tries the peer's sockets one after the other until a handshake
/// succeeds.
class Connector : NonMovable {
 public:
  Connector(Loop& loop, const LocalInfo& local, Transports wanted, const Credentials& credentials)
      : loop_(&loop),
        local_(&local),
        credentials_(&credentials),
        transports_(wanted.empty() ? local.settings->transports
                                   : intersection(local.settings->transports, wanted)) {
    if (transports_.empty()) {
      throw make_error(Errc::unsupported,
                       "the transports asked for ({}) are not the context's ({})",
                       to_string(wanted), to_string(local.settings->transports));
    }
  }

  Task<HandshakeResult> to_worker(const WorkerAddress& worker);
  Task<HandshakeResult> over_network(std::vector<IpAddress> addresses);

 private:
  [[nodiscard]] std::vector<IpAddress> routes_to(const WorkerAddress& worker) const;
  Task<HandshakeResult> over_local_socket(std::uint64_t name);
  Task<HandshakeResult> handshake_on(Fd socket, SocketKind kind);

  Loop* loop_;
  const LocalInfo* local_;
  const Credentials* credentials_;
  Transports transports_;
  std::uint64_t peer_worker_id_ = 0;
  /// Why no transport over a local socket works, once that is known.
  std::string local_failure_;
};

Task<HandshakeResult> Connector::to_worker(const WorkerAddress& worker) {
  peer_worker_id_ = worker.worker_id;
  const TransportSelection selection(*local_, transports_, worker.transports, worker.network_id);
  const bool has_network = selection.best(SocketKind::network).has_value();
  if (selection.best(SocketKind::local)) {
    auto result = co_await as_result(over_local_socket(worker.worker_id));
    if (result || !has_network || !is_retryable(result.error())) {
      co_return std::move(result).value();
    }
    local_failure_ = result.error().what();
  } else if (has_network) {
    local_failure_ = selection.local_reason();
  } else {
    throw selection.no_common_transport();
  }
  transports_ = intersection(transports_, local_->settings->transports_over(SocketKind::network));
  Task<HandshakeResult> attempt = over_network(routes_to(worker));
  co_return co_await std::move(attempt);
}

std::vector<IpAddress> Connector::routes_to(const WorkerAddress& worker) const {
  const std::uint64_t here = local_->namespaces.network_id;
  const std::vector<Interface> own = list_interfaces();
  std::vector<IpAddress> routes = worker.addresses;
  std::erase_if(routes, [&](const IpAddress& address) {
    if (address.is_loopback()) {
      return !may_share_network(here, worker.network_id);
    }
    // An address that this host has too, such as a container bridge's, leads back to this host.
    return same_id(here, worker.network_id) || has_address(own, address);
  });
  if (routes.empty()) {
    throw make_error(Errc::unreachable,
                     "it is on another host or in another network namespace, and has no address "
                     "that leads there; see its VERBLINE_INTERFACES");
  }
  return routes;
}

Task<HandshakeResult> Connector::over_local_socket(std::uint64_t name) {
  Fd socket = connect_unix(name);
  while (!socket && errno == EAGAIN) {
    // The kernel gives no event when a full backlog has room again.
    co_await sleep_for(std::chrono::milliseconds(5));
    socket = connect_unix(name);
  }
  if (!socket) {
    throw errno == ECONNREFUSED
        ? make_error(Errc::unreachable, "nobody is listening: the worker is gone")
        : system_error("connecting a Unix socket");
  }
  Task<HandshakeResult> handshake = handshake_on(std::move(socket), SocketKind::local);
  co_return co_await std::move(handshake);
}

Task<HandshakeResult> Connector::over_network(std::vector<IpAddress> addresses) {
  if (local_->settings->is_confined()) {
    std::erase_if(addresses, [](const IpAddress& each) { return !each.is_loopback(); });
    if (addresses.empty()) {
      throw make_error(Errc::unreachable,
                       "it is not on loopback, and the settings allow the interface lo alone");
    }
  }
  while (true) {
    // `connect_any` removes the address that it connects to from the list, so the loop ends.
    Fd socket = co_await connect_any(*loop_, addresses, local_->keep_alive);
    tune_socket(socket, local_->keep_alive);
    Task<HandshakeResult> handshake = handshake_on(std::move(socket), SocketKind::network);
    auto result = co_await as_result(std::move(handshake));
    if (result || addresses.empty() || !is_retryable(result.error())) {
      co_return std::move(result).value();
    }
  }
}

Task<HandshakeResult> Connector::handshake_on(Fd socket, SocketKind kind) {
  ClientHandshake handshake(*local_, *credentials_, {*loop_, std::move(socket), kind},
                            local_failure_);
  const Hello hello{.client = local_->as_peer(transports_),
                    .credential = credentials_->credential,
                    .worker_id = peer_worker_id_,
                    .object_id = credentials_->object_id};
  co_return co_await handshake.run(hello);
}

}  // namespace

Task<HandshakeResult> connect_to(Loop& loop, const LocalInfo& local, const Descriptor& descriptor,
                                 Transports wanted) {
  const DescriptorData& data = data_of(descriptor);
  Credentials credentials{.credential = Credential::worker, .key = sha256(data.secret)};
  if (data.kind == Descriptor::Kind::grant) {
    credentials.credential = Credential::grant;
    credentials.object_id = data.grant_id;
  } else if (data.has_queue()) {
    credentials.credential = Credential::queue_pair;
    credentials.object_id = data.queue_pair;
  }
  return connect_to(loop, local, data.worker, std::move(credentials), wanted);
}

Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local, WorkerAddress worker,
                                 Credentials credentials, Transports wanted) {
  Connector connector(loop, local, wanted, credentials);
  co_return co_await connector.to_worker(worker);
}

Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local, SocketAddress address,
                                 Credentials credentials, Transports wanted) {
  Connector connector(loop, local, wanted, credentials);
  std::vector<IpAddress> addresses = co_await resolve(loop, std::move(address));
  for (IpAddress& each : addresses) {
    if (each.is_wildcard()) {
      each.bytes = IpAddress::loopback(each.family).bytes;
    }
  }
  co_return co_await connector.over_network(std::move(addresses));
}

}  // namespace verbline::detail
