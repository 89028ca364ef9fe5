#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "connect/session.hpp"
#include "endpoint/am/am_queues.hpp"
#include "endpoint/am/pending_calls.hpp"
#include "endpoint/connection_stats.hpp"
#include "endpoint/disconnect.hpp"
#include "endpoint/flow/connection_credits.hpp"
#include "endpoint/message/message_receiver.hpp"
#include "endpoint/message/message_sender.hpp"
#include "endpoint/message/recv_in_place.hpp"
#include "endpoint/rendezvous/rndv_sender.hpp"
#include "endpoint/request_queue.hpp"
#include "endpoint/rma/rma_initiator.hpp"
#include "endpoint/rma/rma_target.hpp"
#include "endpoint/stall_detector.hpp"
#include "endpoint/stream/stream_receiver.hpp"
#include "endpoint/stream/stream_sender.hpp"
#include "transport/link_driver.hpp"

namespace verbline::detail {

class EndpointTable;

/// The receives and probes that wait for one peer alone. They fail when its connection ends.
struct SourceMatched {
  List<TagRequest, InOrder> receives;
  List<TagRequest, InOrder> probes;
  EpAmQueues am;
};

/// The state behind an `Endpoint`: one link to one peer, and the protocols that run over the link.
/// This class dispatches frames to the protocols, lets them send in turn, and stops them all when
/// the connection ends. Each protocol keeps its own state.
class Connection final : public Counted, public LinkDriver, public Hook<EndpointTable> {
 public:
  Connection(WorkerTables& tables, PeerId id, EstablishedLink established, const Session& session);

  /// Makes a tombstone: a placeholder for a connection that has ended and been destroyed.
  Connection(WorkerTables& tables, PeerId id);

  // These never change, and need no worker lock.

  [[nodiscard]] PeerId id() const noexcept { return id_; }
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const std::string& reason() const noexcept { return reason_; }
  [[nodiscard]] Bytes private_data() const noexcept { return private_data_; }
  [[nodiscard]] const Session& session() const noexcept { return session_; }
  [[nodiscard]] const PeerCaps& peer_caps() const noexcept { return session_.peer; }
  [[nodiscard]] bool is_tombstone() const noexcept { return session_.peer_worker_id == 0; }

  /// Whether this connection carries the messages whose senders are unknown.
  [[nodiscard]] bool is_anonymous() const noexcept { return id_ == PeerId::none; }

  /// `cause` as the failure of an operation, which is named as in "write to".
  [[nodiscard]] Error describe(std::string_view operation, const Error& cause) const;

  /// The lock that all the functions below need. It is null after `detach`.
  [[nodiscard]] WorkerLock* worker_lock() const noexcept { return worker_lock_; }

  [[nodiscard]] bool is_open() const noexcept { return state_ == State::open; }
  [[nodiscard]] bool is_closing() const noexcept { return state_ == State::closing; }
  [[nodiscard]] bool has_ended() const noexcept { return state_ == State::ended; }

  /// Why the connection has ended, or is closing.
  [[nodiscard]] Error cause() const;

  [[nodiscard]] EndpointCounters counters() const noexcept;

  /// Whether a short message may be put into the link at once, without waiting for a flush.
  [[nodiscard]] bool sends_at_once() const noexcept { return sends_at_once_; }

  /// While this is set, no message can overtake the frames that `produce` sends first.
  void queue_all_sends(bool queues) noexcept {
    sends_at_once_ = !queues && is_open() && session_.may_send && !traits().buffered;
  }

  /// The program is about to get a reference to this connection.
  void mark_public() noexcept { is_public_ = true; }
  [[nodiscard]] bool is_private() const noexcept override { return !is_public_; }

  /// The program has called `close`, so no new request is accepted.
  void begin_close();

  /// Stops every protocol, and fails the requests that are unfinished. Returns false if there were
  /// any, not counting `flush` and `close`. Only `Disconnect` calls this.
  bool end(const Error& cause);

  /// Destroys the link, after `end`.
  void drop_link() noexcept;

  void abort(std::string_view why) noexcept;

  /// Aborts the connection. Its unread messages are dropped, unless the peer's `close` may have
  /// succeeded.
  void disown() noexcept override;

  /// Makes a tombstone look like a connection that its peer has closed, or else that was lost.
  void set_tombstone_cause(bool was_closed);

  /// Whether the peer closed the connection, and its stream ended properly.
  [[nodiscard]] bool was_closed_by_peer() const noexcept {
    return disconnect_.peer_closed_gracefully() && stream_in_.has_ended();
  }

  /// Drops the unread messages of a connection that has ended, and any that a cancelled receive
  /// gives back later.
  void discard_unread();
  [[nodiscard]] bool keeps_unread() const noexcept { return keeps_unread_; }

  /// The worker is stopping, and this connection has ended. It then has no tables and no lock.
  void detach() noexcept;

  [[nodiscard]] bool has_tables() const noexcept { return tables_ != nullptr; }
  [[nodiscard]] WorkerTables* find_tables() const noexcept { return tables_; }
  [[nodiscard]] WorkerTables& tables() const noexcept { return *tables_; }

  // What the protocols share

  [[nodiscard]] const BulkPaths& bulk_paths() const noexcept { return bulk_paths_; }
  ConnectionCredits& credits() noexcept { return credits_; }
  ConnectionStats& stats() noexcept { return stats_; }
  RecvInPlace& recv_in_place() noexcept { return recv_in_place_; }
  RequestQueue& requests() noexcept { return requests_; }
  StallDetector& stall_detector() noexcept { return stall_detector_; }
  [[nodiscard]] bool is_stalled() const noexcept { return stall_detector_.is_stalled(); }
  Disconnect& disconnect() noexcept { return disconnect_; }
  SourceMatched& source_matched() noexcept { return source_matched_; }

  // The protocols

  MessageSender& sender() noexcept { return sender_; }
  MessageRegions& message_regions() noexcept { return message_regions_; }
  RndvSender& rndv_sender() noexcept { return rndv_sender_; }
  MessageReceiver& receiver() noexcept { return receiver_; }
  PendingCalls& calls() noexcept { return calls_; }
  StreamSender& stream_out() noexcept { return stream_out_; }
  StreamReceiver& stream_in() noexcept { return stream_in_; }
  RmaInitiator& rma_initiator() noexcept { return rma_initiator_; }
  RmaTarget& rma_target() noexcept { return rma_target_; }

  /// Removes a request that is about to fail from its protocol.
  void withdraw(Request& request);

  /// Whether a message or a read of the peer is being served.
  [[nodiscard]] bool is_serving_peer() const noexcept {
    return receiver_.is_busy() || rma_target_.is_busy();
  }

 private:
  enum class State : std::uint8_t { open, closing, ended };

  void destroy() noexcept override;
  void on_broken(const Error& cause) override;

  // In connection_frames.cpp
  bool on_frame(const FrameHeader& header, Bytes payload) override;
  void on_rare_frame(const FrameHeader& header, Bytes payload);
  void on_bare_frame(const FrameHeader& header);
  void on_polled() override;
  void produce() override;
  void on_flushed(bool drained) override;
  void on_acknowledged(std::uint64_t number) noexcept override;
  bool work() override;
  void on_trimmed() noexcept override;

  // What a short message touches comes first, to share cache lines.
  WorkerTables* tables_;
  WorkerLock* worker_lock_;
  PeerId id_;
  State state_ = State::ended;
  bool sends_at_once_ = false;
  RecvInPlace recv_in_place_;
  Session session_;
  ConnectionCredits credits_;
  ConnectionStats stats_;
  BulkPaths bulk_paths_;

  MessageSender sender_{*this};
  MessageRegions message_regions_{*this};
  RndvSender rndv_sender_{*this};
  MessageReceiver receiver_{*this};
  RmaInitiator rma_initiator_{*this};
  RmaTarget rma_target_{*this};
  StreamSender stream_out_{*this};
  StreamReceiver stream_in_{*this};
  /// Counts the calls of `produce`, to choose the protocol that sends first.
  unsigned rounds_ = 0;

  RequestQueue requests_{*this};
  Disconnect disconnect_{*this};
  StallDetector stall_detector_{*this};
  SourceMatched source_matched_;
  PendingCalls calls_{*this};
  bool keeps_unread_ = true;
  bool is_public_ = false;
  std::optional<Error> cause_;
  std::string name_;
  std::string reason_;
  std::vector<std::byte> private_data_;
};

}  // namespace verbline::detail
