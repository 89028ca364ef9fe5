#include "api/dial.hpp"

#include <chrono>
#include <optional>
#include <utility>
#include <vector>
#include <verbline/combinators.hpp>

#include "api/parley.hpp"
#include "api/resolver.hpp"
#include "backends/shm/unix_socket.hpp"
#include "backends/tcp/tcp_socket.hpp"
#include "transport/transport_bits.hpp"

namespace verbline::detail {
namespace {

/// Whether a failure is this way's alone, so that another way to the peer may still work.
bool is_detour(const Error& error) noexcept {
  const std::error_code code = error.code();
  return code == Errc::unreachable || code == Errc::protocol_error || code == Errc::peer_lost ||
         code.category() != error_category();
}

/// One attempt to connect, over as many sockets as it takes.
class Call : Pinned {
 public:
  Call(Loop& loop, const Party& party, Transports wanted, const Claim& claim)
      : loop_(&loop), party_(&party), claim_(&claim) {
    hello_.credential = claim.credential;
    hello_.object_id = claim.object_id;
    const unsigned own = to_bits(party.settings->transports);
    transports_ = transports_from_bits(wanted.empty() ? own : own & to_bits(wanted));
    if (transports_.empty()) {
      throw make_error(Errc::unsupported,
                       "the transports asked for ({}) are not the context's ({})",
                       to_string(wanted), to_string(party.settings->transports));
    }
  }

  Task<Agreement> to_worker(const WorkerAddress& worker);
  Task<Agreement> over_tcp(std::vector<IpAddress> addresses);

 private:
  [[nodiscard]] std::vector<IpAddress> routes_to(const WorkerAddress& worker) const;
  Task<Agreement> over_unix(std::uint64_t name);
  Task<Agreement> shake_hands(Parley& parley);
  void set_up_shm(const Parley& parley, const Ruling& ruling, const Proofs& proofs);

  Loop* loop_;
  const Party* party_;
  const Claim* claim_;
  Transports transports_;
  Hello hello_;
  /// Why shm is out, once that is known.
  std::string obstacle_;
  std::unique_ptr<shm::ShmLink> link_;
  Fd segment_file_;
  Fd side_socket_;
};

Task<Agreement> Call::to_worker(const WorkerAddress& worker) {
  hello_.worker_id = worker.worker_id;
  const bool has_network = share_network_transport(transports_, worker.transports);
  obstacle_ = shm_obstacle(*party_, transports_, worker.transports, worker.network_id);
  if (obstacle_.empty()) {
    auto result = co_await as_result(over_unix(worker.worker_id));
    if (result || !has_network || !is_detour(result.error())) {
      co_return std::move(result).value();
    }
    obstacle_ = result.error().what();
  } else if (!has_network) {
    throw no_common_transport(transports_, worker.transports, obstacle_);
  }
  transports_ = transports_from_bits(to_bits(transports_) & ~unsigned{to_bits(Transport::shm)});
  Task<Agreement> attempt = over_tcp(routes_to(worker));
  co_return co_await std::move(attempt);
}

std::vector<IpAddress> Call::routes_to(const WorkerAddress& worker) const {
  const std::uint64_t here = party_->place.network_id;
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

Task<Agreement> Call::over_unix(std::uint64_t name) {
  Fd socket = shm::connect_unix(name);
  while (!socket && errno == EAGAIN) {
    // Nothing tells when a full backlog has room again.
    co_await sleep_for(std::chrono::milliseconds(5));
    socket = shm::connect_unix(name);
  }
  if (!socket) {
    throw errno == ECONNREFUSED
        ? make_error(Errc::unreachable, "nobody is listening: the worker is gone")
        : system_error("connecting a Unix socket");
  }
  Parley parley(*loop_, std::move(socket), Transport::shm);
  co_return co_await shake_hands(parley);
}

Task<Agreement> Call::over_tcp(std::vector<IpAddress> addresses) {
  if (party_->settings->is_confined()) {
    std::erase_if(addresses, [](const IpAddress& each) { return !each.is_loopback(); });
    if (addresses.empty()) {
      throw make_error(Errc::unreachable,
                       "it is not on loopback, and the settings allow the interface lo alone");
    }
  }
  while (true) {
    Fd socket = co_await tcp::connect_any(*loop_, addresses, party_->keep_alive);
    tcp::tune_socket(socket, party_->keep_alive);
    Parley parley(*loop_, std::move(socket), Transport::tcp);
    auto result = co_await as_result(shake_hands(parley));
    if (result || addresses.empty() || !is_detour(result.error())) {
      co_return std::move(result).value();
    }
  }
}

Task<Agreement> Call::shake_hands(Parley& parley) {
  link_.reset();
  hello_.caller = Introduction::of(*party_, transports_);
  parley.say(hello_);
  Challenge challenge;
  co_await parley.hear(challenge);
  const Introduction& peer = challenge.answerer;
  const Proofs proofs(claim_->key, hello_, challenge);
  parley.say(Proof{proofs.of_caller()});

  Ruling ruling;
  co_await parley.hear(ruling);
  if (ruling.refusal != no_error) {
    throw Error(ruling.refusal, ruling.reason);
  }
  if (!same_digest(ruling.proof, proofs.of_answerer())) {
    throw make_error(Errc::access_denied, "the peer cannot prove that it knows the key or secret");
  }

  if (obstacle_.empty()) {
    obstacle_ = shm_obstacle(*party_, transports_, peer.transports, peer.place.network_id);
  }
  if (obstacle_.empty()) {
    set_up_shm(parley, ruling, proofs);
  }
  VerbsAttempt verbs;
  if (!link_ && parley.kind() == Transport::tcp && needs_link(hello_.credential) &&
      transports_.contains(Transport::verbs) && peer.transports.contains(Transport::verbs)) {
    verbs.begin(*party_);
  }
  Choice choice{.transport = link_ ? Transport::shm : Transport::tcp,
                .obstacle = obstacle_,
                .offer = claim_->offer};
  verbs.describe(choice);
  const Fd file = std::move(segment_file_);
  const Fd none;
  parley.say(choice, parley.kind() == Transport::shm ? file : none);
  Confirmation confirmation;
  co_await parley.hear(confirmation);
  verbs.connect(confirmation);
  if (confirmation.transport == Transport::verbs) {
    co_await verbs.prove();
    Choice last;
    verbs.describe(last);
    parley.say(last);
  }

  Agreement agreement;
  agreement.offer = std::move(confirmation.offer);
  agreement.session = {
      .digest = proofs.session(), .peer_worker_id = peer.worker_id, .may_send = ruling.may_send};
  if (link_ && confirmation.transport == Transport::shm) {
    agreement.wire = parley.into_shm(std::move(link_), std::move(side_socket_));
    co_return agreement;
  }
  if (link_) {
    obstacle_ = fmt::format("the peer could not set it up ({})", confirmation.obstacle);
  }
  if (parley.kind() == Transport::shm) {
    throw Error(Errc::unreachable, obstacle_);
  }
  if (needs_link(hello_.credential)) {
    agreement.wire = parley.into_network(*party_, transports_, peer, obstacle_, verbs);
  }
  co_return agreement;
}

void Call::set_up_shm(const Parley& parley, const Ruling& ruling, const Proofs& proofs) {
  try {
    if (parley.kind() == Transport::tcp) {
      side_socket_ = shm::connect_unix(ruling.socket_name);
      if (!side_socket_) {
        throw system_error("connecting to the peer's Unix socket");
      }
    }
    link_ = std::make_unique<shm::ShmLink>(shm::Segment::create(segment_file_),
                                           side_socket_ ? side_socket_ : parley.socket(),
                                           party_->settings->direct);
    if (side_socket_ && !shm::send_with_file(side_socket_, proofs.ticket(), segment_file_)) {
      throw system_error("passing the segment");
    }
  } catch (const Error& error) {
    link_.reset();
    segment_file_ = Fd();
    obstacle_ = error.what();
  }
}

}  // namespace

Task<Agreement> dial(Loop& loop, const Party& party, const Descriptor& descriptor,
                     Transports wanted) {
  const DescriptorData& data = data_of(descriptor);
  Claim claim{.credential = Credential::worker, .key = sha256(data.secret)};
  if (data.kind == Descriptor::Kind::grant) {
    claim.credential = Credential::grant;
    claim.object_id = data.grant_id;
  } else if (data.has_queue()) {
    claim.credential = Credential::queue_pair;
    claim.object_id = data.queue_pair;
  }
  return dial(loop, party, data.worker, std::move(claim), wanted);
}

Task<Agreement> dial(Loop& loop, Party party, WorkerAddress worker, Claim claim,
                     Transports wanted) {
  Call call(loop, party, wanted, claim);
  co_return co_await call.to_worker(worker);
}

Task<Agreement> dial(Loop& loop, Party party, SocketAddress address, Claim claim,
                     Transports wanted) {
  Call call(loop, party, wanted, claim);
  std::vector<IpAddress> addresses = co_await resolve(loop, std::move(address));
  for (IpAddress& each : addresses) {
    if (each.is_wildcard()) {
      each.bytes = IpAddress::loopback(each.family).bytes;
    }
  }
  co_return co_await call.over_tcp(std::move(addresses));
}

}  // namespace verbline::detail
