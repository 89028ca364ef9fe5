#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "endpoint/connection.hpp"

namespace verbline::detail {

/// The connections of one worker, by peer id. It needs the worker lock.
///
/// A connection is *listed*, and the table holds a reference to it, until it has ended and none of
/// its messages or notices is unread. After that, only the program's handles keep it alive.
class EndpointTable : NonMovable {
 public:
  explicit EndpointTable(WorkerTables& tables) noexcept : tables_(&tables) {}

  /// Makes a connection with the next peer id. Throws `closed` if the worker has stopped.
  Ref<Connection> add(EstablishedLink established, const Session& session);

  /// The same for the connection that carries messages of unknown senders. Its id is
  /// `PeerId::none`.
  void add_anonymous(EstablishedLink established, const Session& session);

  /// Returns a tombstone if the connection has been destroyed, or never existed.
  Ref<Connection> find(PeerId id);

  /// The connection that takes back a message from a receive whose result was never taken. Null if
  /// the message is to be dropped.
  Ref<Connection> find_keeper(PeerId id);

  /// Null if the connection is not listed. It changes no reference count, so the progress thread
  /// may call it.
  [[nodiscard]] Connection* find_listed(PeerId id) const noexcept;

  /// Those that are listed, without the anonymous connection.
  [[nodiscard]] std::vector<Ref<Connection>> listed() const;

  /// Visits every connection, listed or not.
  template <class Visitor>
  void for_each(const Visitor& visitor) const {
    attached_.for_each(visitor);
  }

  /// The sums over all connections that the worker has had.
  [[nodiscard]] WorkerCounters counters() const noexcept;

  /// The worker is stopping, and every connection has ended.
  void detach_all() noexcept;

  // For the connections

  void list(Connection& connection);
  void unlist(PeerId id);
  void note_ended(const Connection& connection, bool lost) noexcept;
  void note_destroyed(const Connection& connection) noexcept;

  /// If it is set, this is called for each connection that stops being listed.
  std::function<void(PeerId)> on_unlisted;

 private:
  Ref<Connection> add_as(PeerId id, EstablishedLink established, const Session& session);

  WorkerTables* tables_;
  std::map<PeerId, Ref<Connection>> listed_;
  /// Every connection that points to this worker's tables.
  List<Connection, EndpointTable> attached_;
  std::unordered_map<PeerId, Connection*> attached_by_id_;
  EndpointCounters counters_of_ended_;
  std::uint64_t connections_lost_ = 0;
  std::uint64_t last_peer_ = 0;
};

}  // namespace verbline::detail
