#include "endpoint/worker_tables.hpp"

#include <utility>

#include "endpoint/rma/grant_state.hpp"

namespace verbline::detail {

Ref<Connection> WorkerTables::adopt(EstablishedLink established_link, const Session& session) {
  return adopt_as(PeerId{++last_peer_}, std::move(established_link), session);
}

void WorkerTables::adopt_anonymous(EstablishedLink established_link, const Session& session) {
  adopt_as(PeerId::none, std::move(established_link), session);
}

Ref<Connection> WorkerTables::adopt_as(PeerId id, EstablishedLink established_link,
                                       const Session& session) {
  if (shut_down_) {
    throw stopped_error("connecting", Errc::closed);
  }
  auto connection = make_ref<Connection>(*this, id, std::move(established_link), session);
  known_.emplace(id, connection);
  attached_connections_.push_back(*connection);
  if (id != PeerId::none) {
    attached_by_id_[id] = connection.get();
  }
  connection->open_credits();
  loop_->log().write(LogLevel::info, "connected to {}: {}", connection->name(),
                     connection->reason());
  return connection;
}

Ref<Connection> WorkerTables::find(PeerId id) {
  if (const auto found = attached_by_id_.find(id); found != attached_by_id_.end()) {
    return Ref(*found->second);
  }
  auto tombstone = make_ref<Connection>(*this, id);
  if (shut_down_) {
    // Nothing else would detach it before the hub goes.
    tombstone->detach();
    return tombstone;
  }
  attached_connections_.push_back(*tombstone);
  if (id != PeerId::none && static_cast<std::uint64_t>(id) <= last_peer_) {
    attached_by_id_[id] = tombstone.get();
  }
  return tombstone;
}

Ref<Connection> WorkerTables::find_keeper(PeerId id) {
  if (shut_down_) {
    return {};
  }
  Connection* listed = known(id);
  Ref<Connection> connection = listed != nullptr ? Ref(*listed) : find(id);
  connection->mark_public();
  return connection->keeps_unread() ? connection : Ref<Connection>();
}

void WorkerTables::note_destroyed(const Connection& connection) noexcept {
  const auto found = attached_by_id_.find(connection.id());
  if (found != attached_by_id_.end() && found->second == &connection) {
    attached_by_id_.erase(found);
  }
}

Connection* WorkerTables::known(PeerId id) const noexcept {
  const auto found = known_.find(id);
  return found != known_.end() ? found->second.get() : nullptr;
}

void WorkerTables::note_ended(const Connection& connection, bool lost) noexcept {
  of_ended_ += connection.counters();
  of_ended_.unmatched_bytes = 0;
  connections_lost_ += lost ? 1 : 0;
}

WorkerCounters WorkerTables::counters() const noexcept {
  WorkerCounters counters{.endpoints = of_ended_,
                          .connections_made = last_peer_,
                          .connections_lost = connections_lost_};
  for (const auto& [id, connection] : known_) {
    if (connection->has_ended()) {
      counters.endpoints.unmatched_bytes += connection->held();
    } else {
      counters.endpoints += connection->counters();
    }
  }
  return counters;
}

void WorkerTables::remember(Connection& connection) {
  if (!known_.contains(connection.id())) {
    known_.emplace(connection.id(), Ref(connection));
  }
}

void WorkerTables::forget(PeerId id) {
  if (auto node = known_.extract(id)) {
    loop_->release_later(Ref<Counted>(std::move(node.mapped())));
    if (on_forgotten) {
      on_forgotten(id);
    }
  }
}

std::vector<Ref<Connection>> WorkerTables::connections() const {
  std::vector<Ref<Connection>> all;
  all.reserve(known_.size());
  for (const auto& [id, connection] : known_) {
    if (id != PeerId::none) {
      all.push_back(connection);
    }
  }
  return all;
}

std::uint64_t WorkerTables::add_grant(GrantState& grant) {
  const std::lock_guard lock(grants_mutex_);
  grants_.emplace(++last_grant_, &grant);
  attached_grants_.push_back(grant);
  return last_grant_;
}

void WorkerTables::remove_grant(std::uint64_t id) noexcept {
  const std::lock_guard lock(grants_mutex_);
  grants_.erase(id);
}

std::optional<GrantPass> WorkerTables::pass_for(std::uint64_t grant_id) const {
  const std::lock_guard lock(grants_mutex_);
  const GrantState* grant = find_grant(grant_id);
  if (grant == nullptr) {
    return std::nullopt;
  }
  return GrantPass{.secret = grant->data().secret, .allow_messages = grant->data().allow_messages};
}

GrantState* WorkerTables::find_grant(std::uint64_t id) const noexcept {
  const auto found = grants_.find(id);
  return found != grants_.end() && !found->second->right()->is_revoked() ? found->second : nullptr;
}

void WorkerTables::shut_down() noexcept {
  shut_down_ = true;
  // Connections end first, so that their peers hear of that and not of revoked grants.
  attached_connections_.for_each(
      [](Connection& connection) { connection.abort("the worker was stopped or destroyed"); });
  while (GrantState* grant = attached_grants_.first()) {
    grant->close(Errc::closed);
  }
  attached_connections_.for_each([](Connection& connection) { connection.discard_unread(); });
  am_.shut_down();
  while (Connection* connection = attached_connections_.first()) {
    connection->detach();
  }
  attached_by_id_.clear();
  posted_.drain(
      [&](TagRequest& receive) { fail(receive, stopped_error("tag_recv", Errc::closed)); });
  probes_.drain([&](TagRequest& probe) { fail(probe, stopped_error("tag_probe", Errc::closed)); });
}

}  // namespace verbline::detail
