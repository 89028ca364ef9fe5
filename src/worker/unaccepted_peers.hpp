#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>

#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

/// The accept queue of `Worker::accept`: the peers that connected with a descriptor and that
/// `accept` has not returned yet, oldest first. It needs the worker lock.
///
/// A program need never call `accept`, so a peer that has disconnected and left nothing unread must
/// cost almost no memory. The most recent of those peers keep their `Connection`. Each older peer
/// is reduced to a one-byte record, for which `pop` returns a tombstone.
class UnacceptedPeers : NonMovable {
 public:
  explicit UnacceptedPeers(WorkerTables& tables);
  ~UnacceptedPeers() { tables_->endpoints().on_unlisted = nullptr; }

  void push(Ref<Connection> connection);

  /// Returns the oldest peer, or null if there is none. If records were dropped since the last
  /// call, it throws `rejected` instead.
  Ref<Connection> pop();

  void clear() noexcept;

 private:
  /// How a peer's connection has ended. `none` marks an id that has no record.
  enum class Outcome : std::uint8_t { none, closed, lost };

  /// Called when a connection has ended and has nothing unread; see `EndpointTable`.
  void on_unlisted(PeerId id);
  void record(std::uint64_t id, Outcome outcome);
  void drop_oldest_record() noexcept;

  WorkerTables* tables_;
  std::size_t max_disconnected_;
  std::map<PeerId, Ref<Connection>> connections_;
  /// The most recent peers that have disconnected with nothing unread, in the order in which they
  /// did so.
  std::deque<PeerId> disconnected_;
  /// The record of each peer id from `first_id_` on. The first entry is never `none`.
  std::deque<Outcome> records_;
  std::uint64_t first_id_ = 0;
  /// The number of records that were dropped, and that `pop` has not reported yet.
  std::uint64_t dropped_ = 0;
};

}  // namespace verbline::detail
