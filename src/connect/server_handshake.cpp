#include "connect/server_handshake.hpp"

#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {

ServerHandshake::ServerHandshake(Loop& loop, LocalInfo local, Fd socket, SocketKind kind)
    : loop_(loop), local_(std::move(local)), socket_(loop, std::move(socket), kind) {
  if (kind == SocketKind::network) {
    remote_ = detail::remote_address(socket_.fd());
    tune_socket(socket_.fd(), local_.keep_alive);
  }
}

ServerHandshake::~ServerHandshake() {
  refuse(Errc::rejected, "the listener rejected the connection");
}

void ServerHandshake::refuse(Errc code, std::string_view reason) noexcept {
  // In a forked child the socket is closed, and the parent process answers the client.
  if (!std::exchange(auth_reply_due_, false) || !socket_.fd()) {
    return;
  }
  try {
    socket_.send(AuthReply{.refusal = code, .reason = std::string(reason)});
  } catch (const std::exception& error) {
    loop_->log().write(LogLevel::debug, "a caller was not told of its refusal: {}", error.what());
  }
}

Task<> ServerHandshake::authenticate(const AuthPolicyFor& policy_for) {
  co_await within(local_.handshake_timeout, recv_proof(policy_for));
}

Task<> ServerHandshake::recv_proof(const AuthPolicyFor& policy_for) {
  co_await socket_.recv(hello_);
  const Transports own = local_.settings->transports;
  socket_.send(Challenge{local_.as_peer(own)});
  const std::size_t transcript_size = socket_.transcript().size();
  Proof proof;
  co_await socket_.recv(proof);
  auth_reply_due_ = true;
  try {
    const AuthPolicy policy = policy_for(hello_);
    proofs_ = Proofs(policy.key, socket_.transcript().first(transcript_size));
    may_send_ = policy.may_send;
    if (!same_digest(proof.digest, proofs_.of_client())) {
      throw Error(Errc::access_denied, is_for_listener(hello_.credential)
                                           ? "the key is not the listener's"
                                           : "the descriptor's secret is wrong");
    }
    const PeerInfo& client = hello_.client;
    if (!selection_.emplace(local_, own, client.transports, client.namespaces.network_id).best()) {
      throw make_error(Errc::unreachable,
                       "no transport works between the caller ({}) and the listener ({})",
                       to_string(client.transports), to_string(own));
    }
  } catch (const Error& error) {
    refuse(error.code().category() == error_category() ? static_cast<Errc>(error.code().value())
                                                       : Errc::rejected,
           error.what());
    throw;
  }
}

Task<> ServerHandshake::begin_accept() {
  co_await within(local_.handshake_timeout, recv_first_request());
}

Task<> ServerHandshake::recv_first_request() {
  const AuthReply reply{
      .proof = proofs_.of_server(), .may_send = may_send_, .socket_name = listen_for_upgrade()};
  if (socket_.kind() == SocketKind::local) {
    set_files(socket_.fd(), Files::taken);
  }
  auth_reply_due_ = false;
  socket_.send(reply);
  TransportRequest request;
  co_await socket_.recv(request);
  request_ = std::move(request);
}

Task<HandshakeResult> ServerHandshake::accept(std::vector<std::byte> queue_pair) {
  co_return co_await within(local_.handshake_timeout, complete(queue_pair));
}

Task<HandshakeResult> ServerHandshake::complete(const std::vector<std::byte>& queue_pair) {
  if (!request_) {
    co_await recv_first_request();
  }
  HandshakeResult result;
  result.session = proofs_.session_with(hello_.client);
  result.session.peer_may_send = may_send_;
  if (needs_link(hello_.credential)) {
    EstablishedLink link = co_await negotiate();
    result.link = std::move(link);
    upgrade_listener_ = Fd();
  } else {
    result.queue_pair = std::move(request_->queue_pair);
    socket_.send(TransportReply{.queue_pair = queue_pair});
  }
  co_return result;
}

Task<EstablishedLink> ServerHandshake::negotiate() {
  // A correct client asks for each transport at most once.
  for (std::size_t round = 0; round <= local_.settings->providers.size(); ++round) {
    selection_->note_peer_failures(*request_);
    if (!request_->transport) {
      throw selection_->no_common_transport();
    }
    const Transport transport = *request_->transport;
    TransportReply reply;
    const std::unique_ptr<PendingLink> pending = try_transport(reply);
    reply.failures = selection_->take_failures();
    socket_.send(reply);
    if (pending == nullptr || selection_->provider(transport).probes_path()) {
      co_await socket_.recv(*request_);
    }
    if (pending != nullptr && request_->transport == transport) {
      co_return selection_->finish(transport, *pending,
                                   upgrade_socket_ ? std::move(upgrade_socket_) : socket_.release(),
                                   hello_.client);
    }
  }
  throw make_error(Errc::protocol_error, "the peer keeps asking for transports that are ruled out");
}

std::unique_ptr<PendingLink> ServerHandshake::try_transport(TransportReply& reply) {
  const Transport transport = *request_->transport;
  LinkOffer offer{.data = std::move(request_->offer), .file = socket_.take_file()};
  upgrade_socket_ = Fd();
  if (!selection_->is_possible(transport)) {
    return nullptr;
  }
  const SocketKind needed = selection_->provider(transport).socket_kind();
  if (needed == SocketKind::network && socket_.kind() == SocketKind::local) {
    throw make_error(Errc::protocol_error, "the peer asks for {} over a Unix socket",
                     to_string(transport));
  }
  try {
    if (needed != socket_.kind()) {
      upgrade_socket_ = accept_upgrade(offer.file);
    }
    std::unique_ptr<PendingLink> pending = selection_->prepare(
        transport, LinkParams::Role::server, upgrade_socket_ ? upgrade_socket_ : socket_.fd());
    pending->connect(offer);
    reply.offer = offer_of(*pending).data;
    reply.transport = transport;
    return pending;
  } catch (const Error& error) {
    selection_->fail(transport, error.what());
    return nullptr;
  }
}

std::uint64_t ServerHandshake::listen_for_upgrade() {
  if (socket_.kind() == SocketKind::local || !needs_link(hello_.credential) ||
      !selection_->best(SocketKind::local)) {
    return 0;
  }
  try {
    const std::uint64_t name = random_value<std::uint64_t>() | 1U;
    upgrade_listener_ = listen_unix(name, Files::taken);
    return name;
  } catch (const Error& error) {
    selection_->rule_out_local(error.what());
    return 0;
  }
}

Fd ServerHandshake::accept_upgrade(Fd& file) const {
  // The client sent its token before its request, so there is nothing to wait for. But any local
  // process can connect to the socket, so connections without the token are skipped.
  constexpr int max_foreign_connections = 64;
  for (int tried = 0; tried < max_foreign_connections; ++tried) {
    Fd socket = accept_from(upgrade_listener_);
    if (!socket) {
      throw system_error("accepting the caller's Unix socket");
    }
    Digest token{};
    file = Fd();
    if (receive_with_file(socket, token, file) == std::ssize(token) &&
        same_digest(token, proofs_.upgrade_token())) {
      return socket;
    }
  }
  throw make_error(Errc::unreachable, "other processes crowded the Unix socket");
}

}  // namespace verbline::detail
