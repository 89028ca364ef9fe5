#include "connect/server_handshake.hpp"

#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {
namespace {

const char* wrong_key_text(Credential credential) noexcept {
  switch (credential) {
    case Credential::listener:
      return "the key is not the listener's";
    case Credential::device:
      return "the two hosts have different values of VERBLINE_RUN_KEY";
    default:
      return "the descriptor's secret is wrong";
  }
}

/// A client that waits for other connections to end is better off than one that loses its best
/// transport. After `limit`, the handshake goes on with what there is.
Task<> wait_for_fds(std::size_t count, std::chrono::milliseconds limit) {
  const Clock::time_point deadline = Clock::now() + limit;
  while (!make_room_for_fds(count) && Clock::now() < deadline) {
    co_await sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

ServerHandshake::ServerHandshake(const LocalInfo& local, Fd socket, SocketKind kind)
    : logger_(local.settings->logger),
      keep_alive_(local.keep_alive),
      socket_(std::move(socket), kind, LinkParams::Role::server) {
  socket_.set_timeout(local.handshake_timeout);
  if (kind == SocketKind::network) {
    own_address_ = detail::local_address(socket_.fd());
    remote_ = detail::remote_address(socket_.fd());
    tune_socket(socket_.fd(), keep_alive_);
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
    logger_.write(LogLevel::debug, "a caller was not told of its refusal: {}", error.what());
  }
}

void ServerHandshake::refuse_stranger(const Error& cause) noexcept {
  for (const Errc code : {Errc::access_denied, Errc::unreachable, Errc::timed_out}) {
    if (cause.code() == code) {
      socket_.refuse_in_clear(code, cause.what());
    }
  }
}

void ServerHandshake::evict(Errc why) noexcept {
  socket_.refuse_in_clear(why, "other callers are waiting");
  ::shutdown(socket_.fd().get(), SHUT_RDWR);
}

Task<> ServerHandshake::identify() {
  try {
    const Identity identity = co_await socket_.read_identity();
    identity_ = identity;
  } catch (const Error& error) {
    refuse_stranger(error);
    throw;
  }
}

Task<> ServerHandshake::authenticate(const LocalInfo& local, const AuthPolicyFor& policy_for) {
  socket_.set_timeout(local.handshake_timeout);
  try {
    co_await recv_hello(policy_for);
  } catch (const Error& error) {
    refuse_stranger(error);
    throw;
  }
  auth_reply_due_ = true;
  select_for(local);
}

Task<> ServerHandshake::recv_hello(const AuthPolicyFor& policy_for) {
  const bool is_listener = identity_.credential == Credential::listener;
  const AuthPolicy policy = policy_for(*this);
  may_send_ = policy.may_send;
  const Result<void> accepted = co_await as_result(socket_.accept(policy.key));
  if (!accepted && accepted.error().code() == Errc::access_denied) {
    throw Error(Errc::access_denied, wrong_key_text(identity_.credential));
  }
  accepted.value();
  co_await socket_.recv(hello_);
  if (!is_listener && hello_.purpose != Purpose::link) {
    throw make_error(Errc::protocol_error, "the peer takes this worker for a listener");
  }
}

TransportSelection ServerHandshake::select_for(const LocalInfo& local) {
  const Transports own = local.settings->transports;
  const PeerInfo& client = hello_.client;
  TransportSelection selection(local, own, client.transports, client.namespaces.network_id);
  if (!selection.best()) {
    const std::string reason =
        fmt::format("no transport works between the caller ({}) and the listener ({})",
                    to_string(client.transports), to_string(own));
    refuse(Errc::unreachable, reason);
    throw Error(Errc::unreachable, reason);
  }
  return selection;
}

Task<> ServerHandshake::begin_accept(LocalInfo local) {
  local_ = std::move(local);
  selection_.emplace(select_for(local_));
  socket_.set_timeout(local_.handshake_timeout);
  if (socket_.kind() == SocketKind::local) {
    set_files(socket_.fd(), Files::taken);
  } else if (local_.keep_alive != keep_alive_) {
    tune_socket(socket_.fd(), local_.keep_alive);
  }
  if (may_upgrade()) {
    // More than it needs, so that the handshakes that are further along get theirs first.
    co_await wait_for_fds(2 * fds_per_handshake, local_.handshake_timeout);
  }
  self_ = local_.as_peer(local_.settings->transports, socket_.loopback_ports());
  auth_reply_due_ = false;
  socket_.send(
      AuthReply{.server = self_, .may_send = may_send_, .socket_name = listen_for_upgrade()});
  co_await recv_request();
}

Task<> ServerHandshake::recv_request() {
  TransportRequest request;
  const Result<void> received = co_await as_result(socket_.recv(request));
  if (!received && received.error().code() == Errc::timed_out) {
    socket_.refuse_in_clear(Errc::timed_out, received.error().what());
  }
  received.value();
  request_ = std::move(request);
}

Task<HandshakeResult> ServerHandshake::accept(LocalInfo local, AcceptParams params) {
  if (!request_) {
    Task<> first_part = begin_accept(std::move(local));
    co_await std::move(first_part);
  }
  HandshakeResult result;
  result.session = socket_.session_with(hello_.client);
  result.session.peer_may_send = may_send_;
  result.queue_pair = std::move(request_->queue_pair);
  if (needs_link(hello_.purpose)) {
    EstablishedLink link = co_await negotiate(params);
    result.link = std::move(link);
    upgrade_listener_ = Fd();
  } else {
    socket_.send(
        TransportReply{.queue_pair = params.queue_pair, .private_data = params.private_data});
  }
  result.link.private_data = std::move(hello_.private_data);
  co_return result;
}

Task<EstablishedLink> ServerHandshake::negotiate(const AcceptParams& params) {
  // A correct client asks for each transport at most once.
  for (std::size_t round = 0; round <= local_.settings->providers.size(); ++round) {
    selection_->note_peer_failures(*request_);
    if (!request_->transport) {
      throw selection_->no_common_transport();
    }
    const Transport transport = *request_->transport;
    if (may_upgrade()) {
      co_await wait_for_fds(fds_per_handshake, local_.handshake_timeout);
    }
    TransportReply reply{.queue_pair = params.queue_pair, .private_data = params.private_data};
    const std::unique_ptr<PendingLink> pending = try_transport(reply);
    reply.failures = selection_->take_failures();
    socket_.send(reply);
    if (pending == nullptr || selection_->provider(transport).probes_path()) {
      co_await recv_request();
    }
    if (pending != nullptr && request_->transport == transport) {
      co_return selection_->finish(transport, *pending, socket_, std::move(upgrade_socket_), self_,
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

bool ServerHandshake::may_upgrade() const noexcept {
  return socket_.kind() == SocketKind::network && needs_link(hello_.purpose) &&
         selection_->best(SocketKind::local);
}

std::uint64_t ServerHandshake::listen_for_upgrade() {
  if (!may_upgrade()) {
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
        same_digest(token, socket_.upgrade_token())) {
      return socket;
    }
  }
  throw make_error(Errc::unreachable, "other processes crowded the Unix socket");
}

}  // namespace verbline::detail
