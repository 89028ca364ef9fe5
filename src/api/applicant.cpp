#include "api/applicant.hpp"

#include <sys/socket.h>

#include <exception>
#include <utility>
#include <verbline/combinators.hpp>

#include "backends/shm/unix_socket.hpp"
#include "backends/tcp/tcp_socket.hpp"

namespace verbline::detail {

Applicant::Applicant(Loop& loop, Party party, Fd socket, Transport kind)
    : loop_(loop), party_(std::move(party)), parley_(loop, std::move(socket), kind) {
  if (kind == Transport::tcp) {
    remote_ = tcp::remote_address(parley_.socket());
    tcp::tune_socket(parley_.socket(), party_.keep_alive);
  }
}

Applicant::~Applicant() { refuse(Errc::rejected, "the listener rejected the connection"); }

void Applicant::refuse(Errc code, std::string_view reason) noexcept {
  if (!std::exchange(owed_a_ruling_, false) || origin_.forked()) {
    return;
  }
  try {
    parley_.say(Ruling{.refusal = code, .reason = std::string(reason)});
  } catch (const std::exception& error) {
    loop_->log().write(LogLevel::debug, "a caller was not told of its refusal: {}", error.what());
  }
}

Task<> Applicant::screen(const TermsFor& terms_for) {
  co_await within(party_.handshake_timeout, hear_proof(terms_for));
}

Task<> Applicant::hear_proof(const TermsFor& terms_for) {
  co_await parley_.hear(hello_);
  const Transports own = party_.settings->transports;
  const Challenge challenge{Introduction::of(party_, own)};
  parley_.say(challenge);
  Proof proof;
  co_await parley_.hear(proof);

  owed_a_ruling_ = true;
  try {
    const Terms terms = terms_for(hello_);
    proofs_ = Proofs(terms.key, hello_, challenge);
    may_send_ = terms.may_send;
    if (!same_digest(proof.digest, proofs_.of_caller())) {
      throw Error(Errc::access_denied, is_for_listener(hello_.credential)
                                           ? "the key is not the listener's"
                                           : "the descriptor's secret is wrong");
    }
    const Introduction& peer = hello_.caller;
    obstacle_ = shm_obstacle(party_, own, peer.transports, peer.place.network_id);
    if (!obstacle_.empty() && !share_network_transport(own, peer.transports)) {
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

Task<> Applicant::invite() { co_await within(party_.handshake_timeout, hear_choice()); }

Task<> Applicant::hear_choice() {
  Ruling ruling{.proof = proofs_.of_answerer(), .may_send = may_send_};
  side_door_ = open_side_door(ruling);
  if (parley_.kind() == Transport::shm) {
    shm::set_files(parley_.socket(), shm::Files::taken);
  }
  owed_a_ruling_ = false;
  parley_.say(ruling);
  co_await parley_.hear(choice_);
  has_chosen_ = true;
}

Task<Agreement> Applicant::admit(std::vector<std::byte> offer) {
  co_return co_await within(party_.handshake_timeout, agree(offer));
}

Task<Agreement> Applicant::agree(const std::vector<std::byte>& offer) {
  if (!has_chosen_) {
    co_await hear_choice();
  }
  std::unique_ptr<shm::ShmLink> link;
  Fd side_socket;
  if (obstacle_.empty() && choice_.transport != Transport::shm) {
    obstacle_ = fmt::format("the peer could not set it up ({})", choice_.obstacle);
  } else if (obstacle_.empty()) {
    try {
      Fd file = parley_.take_file();
      if (side_door_) {
        side_socket = take_side_socket(file);
      }
      if (!file) {
        throw system_error("receiving the segment", EMFILE);
      }
      link = std::make_unique<shm::ShmLink>(shm::Segment::open(file),
                                            side_socket ? side_socket : parley_.socket(),
                                            party_.settings->direct);
    } catch (const Error& error) {
      obstacle_ = error.what();
    }
  }
  side_door_ = Fd();
  const Introduction& peer = hello_.caller;
  const Transports own = party_.settings->transports;
  VerbsAttempt verbs;
  if (choice_.transport == Transport::verbs && parley_.kind() == Transport::tcp &&
      needs_link(hello_.credential) && own.contains(Transport::verbs)) {
    verbs.begin(party_);
  }
  verbs.connect(choice_);
  Confirmation confirmation{
      .transport = link ? Transport::shm : Transport::tcp, .obstacle = obstacle_, .offer = offer};
  verbs.describe(confirmation);
  parley_.say(confirmation);
  if (verbs.is_alive()) {
    Choice last;
    co_await parley_.hear(last);
    verbs.follow(last);
  }

  Agreement agreement;
  agreement.offer = std::move(choice_.offer);
  agreement.session = {
      .digest = proofs_.session(), .peer_worker_id = peer.worker_id, .peer_may_send = may_send_};
  if (link) {
    agreement.wire = parley_.into_shm(std::move(link), std::move(side_socket));
  } else if (needs_link(hello_.credential)) {
    agreement.wire = parley_.into_network(party_, own, peer, obstacle_, verbs);
  }
  co_return agreement;
}

Fd Applicant::open_side_door(Ruling& ruling) {
  if (parley_.kind() == Transport::shm || !obstacle_.empty()) {
    return {};
  }
  try {
    const std::uint64_t name = random_value<std::uint64_t>() | 1U;
    Fd side_door = shm::listen_unix(name, shm::Files::taken);
    ruling.socket_name = name;
    return side_door;
  } catch (const Error& error) {
    obstacle_ = error.what();
    return {};
  }
}

Fd Applicant::take_side_socket(Fd& segment_file) const {
  // The caller has sent its ticket before its choice, so there is nothing to wait for. Any process
  // can connect to the socket, though.
  constexpr int most_strangers = 64;
  for (int tried = 0; tried < most_strangers; ++tried) {
    Fd socket = accept_from(side_door_);
    if (!socket) {
      throw system_error("accepting the caller's Unix socket");
    }
    Digest ticket{};
    segment_file = Fd();
    if (shm::receive_with_file(socket, ticket, segment_file) == std::ssize(ticket) &&
        same_digest(ticket, proofs_.ticket())) {
      return socket;
    }
  }
  throw make_error(Errc::unreachable, "other processes crowded the Unix socket");
}

}  // namespace verbline::detail
