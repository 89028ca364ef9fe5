#include "endpoint/endpoint_table.hpp"

#include <utility>

#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

Ref<Connection> EndpointTable::add(EstablishedLink established, const Session& session) {
  return add_as(PeerId{++last_peer_}, std::move(established), session);
}

void EndpointTable::add_anonymous(EstablishedLink established, const Session& session) {
  add_as(PeerId::none, std::move(established), session);
}

Ref<Connection> EndpointTable::add_as(PeerId id, EstablishedLink established,
                                      const Session& session) {
  if (tables_->is_shut_down()) {
    throw stopped_error("connecting", Errc::closed);
  }
  auto connection = make_ref<Connection>(*tables_, id, std::move(established), session);
  listed_.emplace(id, connection);
  attached_.push_back(*connection);
  if (id != PeerId::none) {
    attached_by_id_[id] = connection.get();
  }
  connection->credits().open();
  tables_->loop().log().write(LogLevel::info, "connected to {}: {}", connection->name(),
                              connection->reason());
  return connection;
}

Ref<Connection> EndpointTable::find(PeerId id) {
  if (const auto found = attached_by_id_.find(id); found != attached_by_id_.end()) {
    return Ref(*found->second);
  }
  auto tombstone = make_ref<Connection>(*tables_, id);
  if (tables_->is_shut_down()) {
    // Nothing else would detach it before the tables are destroyed.
    tombstone->detach();
    return tombstone;
  }
  attached_.push_back(*tombstone);
  if (id != PeerId::none && static_cast<std::uint64_t>(id) <= last_peer_) {
    attached_by_id_[id] = tombstone.get();
  }
  return tombstone;
}

Ref<Connection> EndpointTable::find_keeper(PeerId id) {
  if (tables_->is_shut_down()) {
    return {};
  }
  Connection* found = find_listed(id);
  Ref<Connection> connection = found != nullptr ? Ref(*found) : find(id);
  connection->mark_public();
  return connection->keeps_unread() ? connection : Ref<Connection>();
}

void EndpointTable::note_destroyed(const Connection& connection) noexcept {
  const auto found = attached_by_id_.find(connection.id());
  if (found != attached_by_id_.end() && found->second == &connection) {
    attached_by_id_.erase(found);
  }
}

Connection* EndpointTable::find_listed(PeerId id) const noexcept {
  const auto found = listed_.find(id);
  return found != listed_.end() ? found->second.get() : nullptr;
}

void EndpointTable::note_ended(const Connection& connection, bool lost) noexcept {
  counters_of_ended_ += connection.counters();
  counters_of_ended_.unmatched_bytes = 0;
  connections_lost_ += lost ? 1 : 0;
}

WorkerCounters EndpointTable::counters() const noexcept {
  WorkerCounters counters{.endpoints = counters_of_ended_,
                          .connections_made = last_peer_,
                          .connections_lost = connections_lost_};
  for (const auto& [id, connection] : listed_) {
    if (connection->has_ended()) {
      counters.endpoints.unmatched_bytes += connection->credits().held();
    } else {
      counters.endpoints += connection->counters();
    }
  }
  return counters;
}

void EndpointTable::list(Connection& connection) {
  if (!listed_.contains(connection.id())) {
    listed_.emplace(connection.id(), Ref(connection));
  }
}

void EndpointTable::unlist(PeerId id) {
  if (auto node = listed_.extract(id)) {
    tables_->loop().release_later(Ref<Counted>(std::move(node.mapped())));
    if (on_unlisted) {
      on_unlisted(id);
    }
  }
}

std::vector<Ref<Connection>> EndpointTable::listed() const {
  std::vector<Ref<Connection>> all;
  all.reserve(listed_.size());
  for (const auto& [id, connection] : listed_) {
    if (id != PeerId::none) {
      all.push_back(connection);
    }
  }
  return all;
}

void EndpointTable::detach_all() noexcept {
  while (Connection* connection = attached_.first()) {
    connection->detach();
  }
  attached_by_id_.clear();
}

}  // namespace verbline::detail
