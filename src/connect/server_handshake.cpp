#include "connect/server_handshake.hpp"

#include <sys/socket.h>

#include <exception>
#include <utility>
#include <verbline/combinators.hpp>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"

namespace verbline::detail {

ServerHandshake::ServerHandshake(Loop& loop, LocalInfo local_info, Fd socket, Transport kind)
    : loop_(loop), local_info_(std::move(local_info)), socket_(loop, std::move(socket), kind) {
  if (kind == Transport::tcp) {
    remote_ = detail::remote_address(socket_.socket());
    tune_socket(socket_.socket(), local_info_.keep_alive);
  }
}

ServerHandshake::~ServerHandshake() {
  refuse(Errc::rejected, "the listener rejected the connection");
}

void ServerHandshake::refuse(Errc code, std::string_view reason) noexcept {
  if (!std::exchange(auth_reply_due_, false) || generation_.forked()) {
    return;
  }
  try {
    socket_.send(AuthReply{.refusal = code, .reason = std::string(reason)});
  } catch (const std::exception& error) {
    loop_->log().write(LogLevel::debug, "a caller was not told of its refusal: {}", error.what());
  }
}

Task<> ServerHandshake::authenticate(const AuthPolicyFor& policy_for) {
  co_await within(local_info_.handshake_timeout, recv_proof(policy_for));
}

Task<> ServerHandshake::recv_proof(const AuthPolicyFor& policy_for) {
  co_await socket_.recv(hello_);
  const Transports own = local_info_.settings->transports;
  const Challenge challenge{PeerInfo::of(local_info_, own)};
  socket_.send(challenge);
  Proof proof;
  co_await socket_.recv(proof);

  auth_reply_due_ = true;
  try {
    const AuthPolicy policy = policy_for(hello_);
    proofs_ = Proofs(policy.key, hello_, challenge);
    may_send_ = policy.may_send;
    if (!same_digest(proof.digest, proofs_.of_caller())) {
      throw Error(Errc::access_denied, is_for_listener(hello_.credential)
                                           ? "the key is not the listener's"
                                           : "the descriptor's secret is wrong");
    }
    const PeerInfo& peer = hello_.caller;
    unavailable_reason_ =
        shm_unavailable_reason(local_info_, own, peer.transports, peer.place.network_id);
    if (!unavailable_reason_.empty() && !share_network_transport(own, peer.transports)) {
      throw make_error(Errc::unreachable,
                       "no transport works between the caller ({}) and the listener ({})",
                       to_string(peer.transports), to_string(own));
    }
  } catch (const Error& error) {
    refuse(error.code().category() == error_category() ? static_cast<Errc>(error.code().value())
                                                       : Errc::rejected,
           error.what());
    throw;
  }
}

Task<> ServerHandshake::invite() { co_await within(local_info_.handshake_timeout, recv_request()); }

Task<> ServerHandshake::recv_request() {
  AuthReply auth_reply{.proof = proofs_.of_answerer(), .may_send = may_send_};
  side_door_ = open_side_door(auth_reply);
  if (socket_.kind() == Transport::shm) {
    set_files(socket_.socket(), Files::taken);
  }
  auth_reply_due_ = false;
  socket_.send(auth_reply);
  co_await socket_.recv(choice_);
  has_chosen_ = true;
}

Task<HandshakeResult> ServerHandshake::admit(std::vector<std::byte> offer) {
  co_return co_await within(local_info_.handshake_timeout, agree(offer));
}

Task<HandshakeResult> ServerHandshake::agree(const std::vector<std::byte>& offer) {
  if (!has_chosen_) {
    co_await recv_request();
  }
  std::unique_ptr<shm::ShmLink> link;
  Fd side_socket;
  if (unavailable_reason_.empty() && choice_.transport != Transport::shm) {
    unavailable_reason_ =
        fmt::format("the peer could not set it up ({})", choice_.unavailable_reason);
  } else if (unavailable_reason_.empty()) {
    try {
      Fd file = socket_.take_file();
      if (side_door_) {
        side_socket = take_side_socket(file);
      }
      if (!file) {
        throw system_error("receiving the segment", EMFILE);
      }
      link = std::make_unique<shm::ShmLink>(shm::Segment::open(file),
                                            side_socket ? side_socket : socket_.socket(),
                                            local_info_.settings->direct);
    } catch (const Error& error) {
      unavailable_reason_ = error.what();
    }
  }
  side_door_ = Fd();
  const PeerInfo& peer = hello_.caller;
  const Transports own = local_info_.settings->transports;
  VerbsAttempt verbs;
  if (choice_.transport == Transport::verbs && socket_.kind() == Transport::tcp &&
      needs_link(hello_.credential) && own.contains(Transport::verbs)) {
    verbs.begin(local_info_);
  }
  verbs.connect(choice_);
  TransportReply confirmation{.transport = link ? Transport::shm : Transport::tcp,
                              .unavailable_reason = unavailable_reason_,
                              .offer = offer};
  verbs.describe(confirmation);
  socket_.send(confirmation);
  if (verbs.is_alive()) {
    TransportRequest last;
    co_await socket_.recv(last);
    verbs.follow(last);
  }

  HandshakeResult established;
  established.offer = std::move(choice_.offer);
  established.session = {
      .digest = proofs_.session(), .peer_worker_id = peer.worker_id, .peer_may_send = may_send_};
  if (link) {
    established.established_link = socket_.into_shm(std::move(link), std::move(side_socket));
  } else if (needs_link(hello_.credential)) {
    established.established_link =
        socket_.into_network(local_info_, own, peer, unavailable_reason_, verbs);
  }
  co_return established;
}

Fd ServerHandshake::open_side_door(AuthReply& auth_reply) {
  if (socket_.kind() == Transport::shm || !unavailable_reason_.empty()) {
    return {};
  }
  try {
    const std::uint64_t name = random_value<std::uint64_t>() | 1U;
    Fd side_door = listen_unix(name, Files::taken);
    auth_reply.socket_name = name;
    return side_door;
  } catch (const Error& error) {
    unavailable_reason_ = error.what();
    return {};
  }
}

Fd ServerHandshake::take_side_socket(Fd& segment_file) const {
  // The caller has sent its ticket before its choice, so there is nothing to wait for. Any process
  // can connect to the socket, though.
  constexpr int max_strangers = 64;
  for (int tried = 0; tried < max_strangers; ++tried) {
    Fd socket = accept_from(side_door_);
    if (!socket) {
      throw system_error("accepting the caller's Unix socket");
    }
    Digest upgrade_token{};
    segment_file = Fd();
    if (receive_with_file(socket, upgrade_token, segment_file) == std::ssize(upgrade_token) &&
        same_digest(upgrade_token, proofs_.upgrade_token())) {
      return socket;
    }
  }
  throw make_error(Errc::unreachable, "other processes crowded the Unix socket");
}

}  // namespace verbline::detail
