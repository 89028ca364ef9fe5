#include "protocol/hub.hpp"

#include <utility>

#include "protocol/grant_state.hpp"

namespace verbline::detail {

Ref<Connection> Hub::adopt(Wire wire, const Session& session) {
  return adopt_as(PeerId{++last_peer_}, std::move(wire), session);
}

void Hub::adopt_anonymous(Wire wire, const Session& session) {
  adopt_as(PeerId::none, std::move(wire), session);
}

Ref<Connection> Hub::adopt_as(PeerId id, Wire wire, const Session& session) {
  if (shut_down_) {
    throw stopped_error("connecting", Errc::closed);
  }
  auto connection = make_ref<Connection>(*this, id, std::move(wire), session);
  known_.emplace(id, connection);
  attached_connections_.push_back(*connection);
  connection->account().open(connection->is_foreign() ? foreign_budget_ : budget_);
  loop_->log().write(LogLevel::info, "connected to {}: {}", connection->name(),
                     connection->reason());
  return connection;
}

Ref<Connection> Hub::find(PeerId id) {
  if (Connection* connection = id != PeerId::none ? known(id) : nullptr) {
    return Ref(*connection);
  }
  auto stand_in = make_ref<Connection>(*this, id);
  // After a shutdown, nothing would detach it before the hub goes.
  shut_down_ ? stand_in->detach() : attached_connections_.push_back(*stand_in);
  return stand_in;
}

Connection* Hub::known(PeerId id) const noexcept {
  const auto found = known_.find(id);
  return found != known_.end() ? found->second.get() : nullptr;
}

void Hub::note_ended(const Connection& connection, bool lost) noexcept {
  of_ended_ += connection.counters();
  of_ended_.unmatched_bytes = 0;
  connections_lost_ += lost ? 1 : 0;
}

WorkerCounters Hub::counters() const noexcept {
  WorkerCounters counters{.endpoints = of_ended_,
                          .connections_made = last_peer_,
                          .connections_lost = connections_lost_};
  for (const auto& [id, connection] : known_) {
    if (connection->has_ended()) {
      counters.endpoints.unmatched_bytes += connection->account().held();
    } else {
      counters.endpoints += connection->counters();
    }
  }
  return counters;
}

void Hub::forget(PeerId id) {
  if (auto node = known_.extract(id)) {
    loop_->release_later(Ref<Counted>(std::move(node.mapped())));
  }
}

std::vector<Ref<Connection>> Hub::connections() const {
  std::vector<Ref<Connection>> all;
  all.reserve(known_.size());
  for (const auto& [id, connection] : known_) {
    if (id != PeerId::none) {
      all.push_back(connection);
    }
  }
  return all;
}

std::uint64_t Hub::add_grant(GrantState& grant) {
  const std::lock_guard lock(grants_mutex_);
  grants_.emplace(++last_grant_, &grant);
  attached_grants_.push_back(grant);
  return last_grant_;
}

void Hub::remove_grant(std::uint64_t id) noexcept {
  const std::lock_guard lock(grants_mutex_);
  grants_.erase(id);
}

std::optional<GrantPass> Hub::pass_for(std::uint64_t grant_id) const {
  const std::lock_guard lock(grants_mutex_);
  const GrantState* grant = find_grant(grant_id);
  if (grant == nullptr) {
    return std::nullopt;
  }
  return GrantPass{.secret = grant->data().secret, .allow_messages = grant->data().allow_messages};
}

GrantState* Hub::find_grant(std::uint64_t id) const noexcept {
  const auto found = grants_.find(id);
  return found != grants_.end() && !found->second->permit()->is_revoked() ? found->second : nullptr;
}

void Hub::shut_down() noexcept {
  shut_down_ = true;
  // Connections end first, so that their peers hear of that and not of revoked grants.
  attached_connections_.for_each(
      [](Connection& connection) { connection.abort("the worker was stopped or destroyed"); });
  while (GrantState* grant = attached_grants_.first()) {
    grant->close(Errc::closed);
  }
  while (Parcel* parcel = waiting_.oldest()) {
    const Parcel::Owner dropped = waiting_.remove(*parcel);
    dropped->from->release(eager_cost(dropped->info.length));
  }
  letters_.shut_down();
  while (Connection* connection = attached_connections_.first()) {
    connection->detach();
  }
  posted_.drain(
      [&](ReceiveRequest& receive) { fail(receive, stopped_error("tag_recv", Errc::closed)); });
  while (TagRequest* probe = probes_.pop_front()) {
    fail(*probe, stopped_error("tag_probe", Errc::closed));
  }
}

}  // namespace verbline::detail
