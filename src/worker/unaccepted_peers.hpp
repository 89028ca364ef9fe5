#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>

#include "endpoint/worker_tables.hpp"

namespace verbline::detail {

/// The peers that came by descriptor and that `accept` has not given out yet, oldest first. Use it
/// under the worker lock.
///
/// A program need never accept, so a peer that has left, with nothing unread, must cost next to
/// nothing. The latest of those keep their connection, and each of the others keeps one byte.
class UnacceptedPeers : NonMovable {
 public:
  explicit UnacceptedPeers(WorkerTables& tables);
  ~UnacceptedPeers() { tables_->endpoints().on_unlisted = nullptr; }

  void push(Ref<Connection> connection);

  /// Null if there is none. Throws, once, if peers had to be forgotten.
  Ref<Connection> pop();

  void clear() noexcept;

 private:
  /// How the connection with some id has ended. `none` is for an id that is not in this record.
  enum class Outcome : std::uint8_t { none, closed, lost };

  void on_unlisted(PeerId id);
  void record(std::uint64_t id, Outcome outcome);
  void drop_oldest_record() noexcept;

  WorkerTables* tables_;
  std::size_t max_disconnected_;
  std::map<PeerId, Ref<Connection>> connections_;
  /// The ids of the latest to have left nothing, in the order in which they did.
  std::deque<PeerId> disconnected_;
  /// For the ids from `first_id_` on. Its first entry is never `none`.
  std::deque<Outcome> records_;
  std::uint64_t first_id_ = 0;
  std::uint64_t dropped_ = 0;
};

}  // namespace verbline::detail
