#include "connect/transport_selection.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "net/tcp_socket.hpp"
#include "net/unix_socket.hpp"
#include "util/errors.hpp"

namespace verbline::detail {

LinkOffer offer_of(PendingLink& pending) {
  LinkOffer offer = pending.offer();
  if (offer.data.size() > LinkOffer::max_size) {
    throw make_error(Errc::unsupported, "its offer has {} bytes, and the limit is {}",
                     offer.data.size(), LinkOffer::max_size);
  }
  return offer;
}

TransportSelection::TransportSelection(const LocalInfo& local, Transports own, Transports peers,
                                       std::uint64_t peer_network_id)
    : local_(&local), own_(own), peers_(peers) {
  for (const ProviderSlot& slot : local.settings->providers) {
    Candidate& candidate = candidates_.emplace_back();
    candidate.slot = &slot;
    if (!local.settings->transports.contains(slot.id)) {
      candidate.reason = slot.unused_reason();
    } else if (!own.contains(slot.id)) {
      candidate.reason = "the options of this connection leave it out";
    } else if (candidate.is_local() &&
               !may_share_network(local.namespaces.network_id, peer_network_id)) {
      candidate.reason = "the peer is on another host, or in another network namespace";
    } else if (!peers.contains(slot.id)) {
      candidate.reason = "the peer does not offer it";
    }
  }
  std::ranges::sort(candidates_, std::greater(),
                    [](const Candidate& candidate) { return candidate.slot->priority; });
}

const TransportSelection::Candidate* TransportSelection::find(Transport transport) const noexcept {
  const auto found = std::ranges::find(
      candidates_, transport, [](const Candidate& candidate) { return candidate.slot->id; });
  return found != candidates_.end() ? &*found : nullptr;
}

std::optional<Transport> TransportSelection::best(std::optional<SocketKind> kind) const noexcept {
  for (const Candidate& candidate : candidates_) {
    if (candidate.reason.empty() && (!kind || candidate.slot->provider->socket_kind() == *kind)) {
      return candidate.slot->id;
    }
  }
  return std::nullopt;
}

bool TransportSelection::is_possible(Transport transport) const noexcept {
  const Candidate* candidate = find(transport);
  return candidate != nullptr && candidate->reason.empty();
}

const Provider& TransportSelection::provider(Transport transport) const noexcept {
  return *find(transport)->slot->provider;
}

std::unique_ptr<PendingLink> TransportSelection::prepare(Transport transport, LinkParams::Role role,
                                                         const Fd& socket) const {
  make_room_for_fds(fds_per_handshake);
  const auto iface = local_->ifaces.find(transport);
  return provider(transport).prepare(
      {.role = role,
       .socket = &socket,
       .iface = iface != local_->ifaces.end() ? iface->second.get() : nullptr,
       .keep_alive = local_->keep_alive});
}

bool TransportSelection::rule_out(Transport transport, const std::string& reason) {
  for (Candidate& candidate : candidates_) {
    if (candidate.slot->id == transport && candidate.reason.empty()) {
      // An empty reason would leave the transport possible, and the client would try it forever.
      candidate.reason = reason.empty() ? "no reason was given" : reason;
      candidate.has_failed = true;
      return true;
    }
  }
  return false;
}

void TransportSelection::fail(Transport transport, const std::string& reason) {
  if (rule_out(transport, reason)) {
    unreported_.push_back({transport, reason});
  }
}

void TransportSelection::rule_out_local(const std::string& reason) {
  for (Candidate& candidate : candidates_) {
    if (candidate.is_local()) {
      fail(candidate.slot->id, reason);
      candidate.reason = reason;
    }
  }
}

std::vector<TransportRequest::Failure> TransportSelection::take_failures() noexcept {
  return std::exchange(unreported_, {});
}

void TransportSelection::note_peer_failures(const TransportRequest& message) {
  for (const TransportRequest::Failure& failure : message.failures) {
    rule_out(failure.transport, fmt::format("the peer could not set it up ({})", failure.reason));
  }
}

std::string TransportSelection::local_reason() const {
  std::string text;
  for (const Candidate& candidate : candidates_) {
    if (candidate.is_local() && (text.empty() || candidate.has_failed)) {
      text = candidate.reason;
    }
  }
  return text;
}

Error TransportSelection::no_common_transport() const {
  const Candidate* failed = nullptr;
  Transports not_allowed;
  std::string local_reasons;
  for (const Candidate& candidate : candidates_) {
    if (candidate.is_local()) {
      local_reasons +=
          fmt::format("; {} is out: {}", to_string(candidate.slot->id), candidate.reason);
    } else if (!candidate.has_failed) {
      not_allowed.insert(candidate.slot->id);
    } else if (failed == nullptr) {
      failed = &candidate;
    }
  }
  if (failed == nullptr) {
    return make_error(Errc::unreachable,
                      "no transport is common to this side ({}) and the peer ({}){}",
                      to_string(own_), to_string(peers_), local_reasons);
  }
  return make_error(
      Errc::unreachable, "{} has failed{}: {}", to_string(failed->slot->id),
      not_allowed.empty() ? "" : fmt::format(", and {} is not allowed", to_string(not_allowed)),
      failed->reason);
}

EstablishedLink TransportSelection::finish(Transport transport, PendingLink& pending,
                                           HandshakeSocket& handshake_socket, Fd upgrade_socket,
                                           const PeerInfo& own, const PeerInfo& peer) const {
  make_room_for_fds(fds_per_handshake);
  Fd socket = upgrade_socket ? std::move(upgrade_socket) : handshake_socket.release();
  const Candidate& chosen = *find(transport);
  std::string peer_name;
  std::shared_ptr<const Process> process;
  if (chosen.is_local()) {
    const pid_t pid = peer_credentials(socket).pid;
    peer_name = pid != 0 ? fmt::format("process {}", pid) : "a process on this host";
  } else {
    peer_name = to_string(remote_address(socket));
    // The pid is only the peer's claim, but a false pid could do no more than end this connection.
    // Machines that were resumed from one snapshot have equal ids, so those alone prove nothing.
    if (is_within_host(own, peer) &&
        same_id(own.namespaces.pid_space_id, peer.namespaces.pid_space_id)) {
      process = Process::open(static_cast<pid_t>(peer.pid));
    }
    if (needs_encryption(own, peer)) {
      pending.encrypt_with(handshake_socket.release_tls());
    }
  }
  EstablishedLink established = pending.finish(std::move(socket));
  established.peer_name = std::move(peer_name);
  established.is_over_network = !chosen.is_local();
  if (process != nullptr) {
    established.process = std::move(process);
  }

  // Users expect a local transport on every machine, so its absence is always explained. A network
  // transport is mentioned only if it was tried.
  std::vector<std::string> reasons;
  for (const Candidate& better : std::span(candidates_.data(), &chosen)) {
    const std::string_view name = to_string(better.slot->id);
    if (better.is_local() || better.has_failed) {
      reasons.push_back(fmt::format("{} is not used: {}", name, better.reason));
    }
    if (!better.is_local() && better.has_failed) {
      local_->settings->logger.write(
          LogLevel::warning, "the connection to {} falls back from {} to {}: {}",
          established.peer_name, name, to_string(transport), better.reason);
    }
  }
  if (!established.reason.empty()) {
    reasons.push_back(established.reason);
  }
  if (established.link->traits().is_encrypted) {
    reasons.emplace_back("it is encrypted with TLS 1.3");
  }
  established.reason = fmt::to_string(fmt::join(reasons, "; "));
  return established;
}

}  // namespace verbline::detail
