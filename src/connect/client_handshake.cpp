#include "connect/client_handshake.hpp"

#include <chrono>
#include <optional>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>

#include "connect/handshake_socket.hpp"
#include "descriptor/transport_bits.hpp"
#include "net/resolver.hpp"
#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {
namespace {

/// Whether a failure is this way's alone, so that another way to the peer may still work.
bool is_retryable(const Error& error) noexcept {
  const std::error_code code = error.code();
  return code == Errc::unreachable || code == Errc::protocol_error || code == Errc::peer_lost ||
         code.category() != error_category();
}

/// One attempt to connect, over as many sockets as it takes.
class ClientHandshake : NonMovable {
 public:
  ClientHandshake(Loop& loop, const LocalInfo& local_info, Transports wanted,
                  const Credentials& credentials)
      : loop_(&loop), local_info_(&local_info), credentials_(&credentials) {
    hello_.credential = credentials.credential;
    hello_.object_id = credentials.object_id;
    const unsigned own = to_bits(local_info.settings->transports);
    transports_ = transports_from_bits(wanted.empty() ? own : own & to_bits(wanted));
    if (transports_.empty()) {
      throw make_error(Errc::unsupported,
                       "the transports asked for ({}) are not the context's ({})",
                       to_string(wanted), to_string(local_info.settings->transports));
    }
  }

  Task<HandshakeResult> to_worker(const WorkerAddress& worker);
  Task<HandshakeResult> over_tcp(std::vector<IpAddress> addresses);

 private:
  [[nodiscard]] std::vector<IpAddress> routes_to(const WorkerAddress& worker) const;
  Task<HandshakeResult> over_unix(std::uint64_t name);
  Task<HandshakeResult> shake_hands(HandshakeSocket& handshake_socket);
  void set_up_shm(const HandshakeSocket& handshake_socket, const AuthReply& auth_reply,
                  const Proofs& proofs);

  Loop* loop_;
  const LocalInfo* local_info_;
  const Credentials* credentials_;
  Transports transports_;
  Hello hello_;
  /// Why shm is out, once that is known.
  std::string unavailable_reason_;
  std::unique_ptr<shm::ShmLink> link_;
  Fd segment_file_;
  Fd side_socket_;
};

Task<HandshakeResult> ClientHandshake::to_worker(const WorkerAddress& worker) {
  hello_.worker_id = worker.worker_id;
  const bool has_network = share_network_transport(transports_, worker.transports);
  unavailable_reason_ =
      shm_unavailable_reason(*local_info_, transports_, worker.transports, worker.network_id);
  if (unavailable_reason_.empty()) {
    auto result = co_await as_result(over_unix(worker.worker_id));
    if (result || !has_network || !is_retryable(result.error())) {
      co_return std::move(result).value();
    }
    unavailable_reason_ = result.error().what();
  } else if (!has_network) {
    throw no_common_transport(transports_, worker.transports, unavailable_reason_);
  }
  transports_ = transports_from_bits(to_bits(transports_) & ~unsigned{to_bits(Transport::shm)});
  Task<HandshakeResult> attempt = over_tcp(routes_to(worker));
  co_return co_await std::move(attempt);
}

std::vector<IpAddress> ClientHandshake::routes_to(const WorkerAddress& worker) const {
  const std::uint64_t here = local_info_->place.network_id;
  const std::vector<Interface> own = list_interfaces();
  std::vector<IpAddress> routes = worker.addresses;
  std::erase_if(routes, [&](const IpAddress& address) {
    if (address.is_loopback()) {
      return !may_be_near(here, worker.network_id);
    }
    // An address that this host has too, such as a container bridge's, leads back here.
    return same_id(here, worker.network_id) || has_address(own, address);
  });
  if (routes.empty()) {
    throw make_error(Errc::unreachable,
                     "it is on another host or in another network namespace, and has no address "
                     "that leads there; see its VERBLINE_INTERFACES");
  }
  return routes;
}

Task<HandshakeResult> ClientHandshake::over_unix(std::uint64_t name) {
  Fd socket = connect_unix(name);
  while (!socket && errno == EAGAIN) {
    // Nothing tells when a full backlog has room again.
    co_await sleep_for(std::chrono::milliseconds(5));
    socket = connect_unix(name);
  }
  if (!socket) {
    throw errno == ECONNREFUSED
        ? make_error(Errc::unreachable, "nobody is listening: the worker is gone")
        : system_error("connecting a Unix socket");
  }
  HandshakeSocket handshake_socket(*loop_, std::move(socket), Transport::shm);
  co_return co_await shake_hands(handshake_socket);
}

Task<HandshakeResult> ClientHandshake::over_tcp(std::vector<IpAddress> addresses) {
  if (local_info_->settings->is_confined()) {
    std::erase_if(addresses, [](const IpAddress& each) { return !each.is_loopback(); });
    if (addresses.empty()) {
      throw make_error(Errc::unreachable,
                       "it is not on loopback, and the settings allow the interface lo alone");
    }
  }
  while (true) {
    Fd socket = co_await connect_any(*loop_, addresses, local_info_->keep_alive);
    tune_socket(socket, local_info_->keep_alive);
    HandshakeSocket handshake_socket(*loop_, std::move(socket), Transport::tcp);
    auto result = co_await as_result(shake_hands(handshake_socket));
    if (result || addresses.empty() || !is_retryable(result.error())) {
      co_return std::move(result).value();
    }
  }
}

Task<HandshakeResult> ClientHandshake::shake_hands(HandshakeSocket& handshake_socket) {
  link_.reset();
  hello_.caller = PeerInfo::of(*local_info_, transports_);
  handshake_socket.send(hello_);
  Challenge challenge;
  co_await handshake_socket.recv(challenge);
  const PeerInfo& peer = challenge.answerer;
  const Proofs proofs(credentials_->key, hello_, challenge);
  handshake_socket.send(Proof{proofs.of_caller()});

  AuthReply auth_reply;
  co_await handshake_socket.recv(auth_reply);
  if (auth_reply.refusal != no_error) {
    throw Error(auth_reply.refusal, auth_reply.reason);
  }
  if (!same_digest(auth_reply.proof, proofs.of_answerer())) {
    throw make_error(Errc::access_denied, "the peer cannot prove that it knows the key or secret");
  }

  if (unavailable_reason_.empty()) {
    unavailable_reason_ =
        shm_unavailable_reason(*local_info_, transports_, peer.transports, peer.place.network_id);
  }
  if (unavailable_reason_.empty()) {
    set_up_shm(handshake_socket, auth_reply, proofs);
  }
  VerbsAttempt verbs;
  if (!link_ && handshake_socket.kind() == Transport::tcp && needs_link(hello_.credential) &&
      transports_.contains(Transport::verbs) && peer.transports.contains(Transport::verbs)) {
    verbs.begin(*local_info_);
  }
  TransportRequest choice{.transport = link_ ? Transport::shm : Transport::tcp,
                          .unavailable_reason = unavailable_reason_,
                          .offer = credentials_->offer};
  verbs.describe(choice);
  const Fd file = std::move(segment_file_);
  const Fd none;
  handshake_socket.send(choice, handshake_socket.kind() == Transport::shm ? file : none);
  TransportReply confirmation;
  co_await handshake_socket.recv(confirmation);
  verbs.connect(confirmation);
  if (confirmation.transport == Transport::verbs) {
    co_await verbs.probe_path();
    TransportRequest last;
    verbs.describe(last);
    handshake_socket.send(last);
  }

  HandshakeResult established;
  established.offer = std::move(confirmation.offer);
  established.session = {.digest = proofs.session(),
                         .peer_worker_id = peer.worker_id,
                         .may_send = auth_reply.may_send};
  if (link_ && confirmation.transport == Transport::shm) {
    established.established_link =
        handshake_socket.into_shm(std::move(link_), std::move(side_socket_));
    co_return established;
  }
  if (link_) {
    unavailable_reason_ =
        fmt::format("the peer could not set it up ({})", confirmation.unavailable_reason);
  }
  if (handshake_socket.kind() == Transport::shm) {
    throw Error(Errc::unreachable, unavailable_reason_);
  }
  if (needs_link(hello_.credential)) {
    established.established_link =
        handshake_socket.into_network(*local_info_, transports_, peer, unavailable_reason_, verbs);
  }
  co_return established;
}

void ClientHandshake::set_up_shm(const HandshakeSocket& handshake_socket,
                                 const AuthReply& auth_reply, const Proofs& proofs) {
  try {
    if (handshake_socket.kind() == Transport::tcp) {
      side_socket_ = connect_unix(auth_reply.socket_name);
      if (!side_socket_) {
        throw system_error("connecting to the peer's Unix socket");
      }
    }
    link_ = std::make_unique<shm::ShmLink>(shm::Segment::create(segment_file_),
                                           side_socket_ ? side_socket_ : handshake_socket.socket(),
                                           local_info_->settings->direct);
    if (side_socket_ && !send_with_file(side_socket_, proofs.upgrade_token(), segment_file_)) {
      throw system_error("passing the segment");
    }
  } catch (const Error& error) {
    link_.reset();
    segment_file_ = Fd();
    unavailable_reason_ = error.what();
  }
}

}  // namespace

Task<HandshakeResult> connect_to(Loop& loop, const LocalInfo& local_info,
                                 const Descriptor& descriptor, Transports wanted) {
  const DescriptorData& data = data_of(descriptor);
  Credentials credentials{.credential = Credential::worker, .key = sha256(data.secret)};
  if (data.kind == Descriptor::Kind::grant) {
    credentials.credential = Credential::grant;
    credentials.object_id = data.grant_id;
  } else if (data.has_queue()) {
    credentials.credential = Credential::queue_pair;
    credentials.object_id = data.queue_pair;
  }
  return connect_to(loop, local_info, data.worker, std::move(credentials), wanted);
}

Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local_info, WorkerAddress worker,
                                 Credentials credentials, Transports wanted) {
  ClientHandshake call(loop, local_info, wanted, credentials);
  co_return co_await call.to_worker(worker);
}

Task<HandshakeResult> connect_to(Loop& loop, LocalInfo local_info, SocketAddress address,
                                 Credentials credentials, Transports wanted) {
  ClientHandshake call(loop, local_info, wanted, credentials);
  std::vector<IpAddress> addresses = co_await resolve(loop, std::move(address));
  for (IpAddress& each : addresses) {
    if (each.is_wildcard()) {
      each.bytes = IpAddress::loopback(each.family).bytes;
    }
  }
  co_return co_await call.over_tcp(std::move(addresses));
}

}  // namespace verbline::detail
