#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <verbline/detail/message_requests.hpp>
#include <verbline/detail/promise.hpp>
#include <verbline/detail/requests.hpp>

#include "endpoint/frames.hpp"
#include "endpoint/message/hash_chains.hpp"
#include "endpoint/rendezvous/shared_copy.hpp"
#include "endpoint/tag/tag_desc.hpp"
#include "transport/rx_state.hpp"

namespace verbline::detail {

class MessageReceiver;
struct InboundMessage;
struct ById;
struct Bound;
struct Stalled;

/// Gets a rendezvous message over an asynchronous bulk path. Destroying it cancels the transfer.
class AsyncRndvGet final : public MessageTransfer, public Recycled {
 public:
  AsyncRndvGet(BulkPath& path, InboundMessage& message) noexcept;
  ~AsyncRndvGet() override { path_->cancel(*this); }

  /// As `BulkPath::stop`.
  bool stop() noexcept { return path_->stop(*this); }

 private:
  void advance(std::size_t count) override;
  void on_end(TransferResult result) override;

  BulkPath* path_;
  InboundMessage* message_;
};

/// A message whose payload is being transferred: a rendezvous message, or an eager message that has
/// arrived only in part.
///
/// The payload goes to the buffers of the matched receive. If that receive is cancelled, the
/// transfer continues into `staging`, so that a series of receives with short timeouts still gets a
/// long message.
struct InboundMessage : Hook<>, Hook<Bound>, Recycled {
  /// The destination of the payload. The message must have a receive or a staging buffer.
  [[nodiscard]] std::span<const MutableBytes> buffers() const noexcept {
    return staging != nullptr ? std::span(&staging_bytes, 1) : receive->data.list();
  }
  [[nodiscard]] bool is_transferring() const noexcept { return cts_sent || get || async_get; }

  MessageReceiver* receiver = nullptr;
  /// Null for an eager message.
  PendingRts* pending_rts = nullptr;
  TagInfo info;
  std::uint64_t arrival = 0;
  ReceiveRequest* receive = nullptr;
  /// Numbers the messages of one connection in the order in which they got a receive, from 1.
  std::uint64_t binding = 0;
  /// Whether a later message, which also matches this message's receive, has gone to another
  /// receive.
  bool is_overtaken = false;

  TagDesc::Owner staging;
  MutableBytes staging_bytes;
  std::size_t staging_cost = 0;

  std::optional<RndvGet> get;
  std::unique_ptr<AsyncRndvGet> async_get;
  AccessPath path = AccessPath::framed;
  Cursor cursor;
  std::uint64_t received = 0;
  /// Whether a CTS has been sent, and whether the first `data` frame has arrived since.
  bool cts_sent = false;
  bool has_begun = false;
  /// Whether an RDMA read, or a copy that was stopped, may have written to the buffers.
  bool touched = false;
  /// While `async_get` is stopping: why the receive was cancelled, and whether the message has been
  /// dropped, because its send was cancelled or the endpoint is closing.
  std::optional<Errc> stop_reason;
  bool is_cancelled = false;
};

/// An RTS that has been received and not yet acknowledged with an ATS.
struct PendingRts : Hook<ById>, Recycled {
  static std::uint64_t key_of(const PendingRts& each) noexcept { return each.id; }

  /// The send id, which the sender chose.
  std::uint64_t id = 0;
  std::uint64_t length = 0;
  RemoteKey source;
  /// The message's `TagDesc`, which this object owns, or its `AmDesc` until the program gets that.
  UnexpectedMsg* message = nullptr;
  /// Set while the message has a receive, a staging buffer, or a transfer in progress.
  std::unique_ptr<InboundMessage> inbound;
};

/// The receiving side of tagged and active messages on one connection.
class MessageReceiver final : public Hook<Stalled>, RxSink, NonMovable {
 public:
  explicit MessageReceiver(Connection& connection) noexcept : connection_(&connection) {}

  /// Returns false to leave the frame in the link for the next poll.
  bool on_eager(const FrameHeader& header, Bytes payload);

  /// Gives `receive` an unexpected tagged message of this peer.
  void deliver(TagDesc& desc, ReceiveRequest& receive);

  /// Drops a message that has no receive, and may be queued. The send of a rendezvous message then
  /// succeeds.
  void discard(UnexpectedMsg& message);

  /// Drops this peer's unexpected eager messages. The connection has ended.
  void discard_unread();
  [[nodiscard]] bool has_unread() const noexcept { return !unexpected_eager_.empty(); }

  // Rendezvous messages, in rndv_receiver.cpp

  void on_rts(const FrameHeader& header, const Rts& rts);
  void on_data(const FrameHeader& header, Bytes payload);
  void on_cancel(std::uint64_t id);
  void on_async_get(InboundMessage& message, TransferResult result);

  /// Copies one chunk of a message on a synchronous bulk path. Returns false if there is no such
  /// message.
  bool work();

  /// Whether a matched message is still arriving.
  [[nodiscard]] bool is_busy() const noexcept { return arriving_ != 0; }

  /// Whether a message waits for frames from the peer.
  [[nodiscard]] bool awaits_frames() const noexcept {
    return awaiting_data_ != 0 || eager_is_open_;
  }

  /// Drops the rendezvous messages that no receive has matched.
  void drop_unmatched();

  /// Drops every message that has not been received completely. Its receive fails, or is posted
  /// again.
  void drop_all(const Error& cause);

  // Messages that have no receive, in rndv_staging.cpp

  /// Returns false if a device is still writing to the buffers of the message's receive, which is
  /// being cancelled. The receive is then cancelled once the device has finished.
  static bool stop_receive(InboundMessage& message, Errc why) noexcept;

  /// Detaches the message from its receive, and keeps it intact for the next receive. Nothing
  /// touches the receive's buffers afterwards.
  void withdraw(InboundMessage& message);

  /// Queues a message again that is in the buffers of a completed receive whose result will never
  /// be taken.
  void take_back(const ReceiveRequest& receive);

  /// Fetches *overflow* messages into staging buffers, as far as the budget has room now. Those are
  /// eager-sized messages that used rendezvous because the sender lacked credit.
  void fetch_overflow() {
    if (!overflow_.empty() || awaits_room_) [[unlikely]] {
      stage_overflow();
    }
  }

  // A stalled peer, in stalled_sender.cpp

  /// Reassigns the receives that wait for this peer's frames to unexpected messages of other peers.
  void yield_receives();

  // Active messages, in am_receiver.cpp

  bool on_active(const FrameHeader& header, Bytes payload);
  /// Matches the frames with the id and header size of the active message that was last left in the
  /// link.
  [[nodiscard]] const FramePattern& paused_active() const noexcept { return paused_active_; }
  void on_am_rts(const FrameHeader& header, Bytes payload);

  /// Accounts for a message that has just entered, or just left, its unexpected queue.
  void note_queued(UnexpectedMsg& message) noexcept;
  void note_dequeued(const UnexpectedMsg& message) noexcept;

  /// Separates a descriptor from this connection, because it is going to the program.
  Ref<AmDesc> hand_over(AmDesc& desc);

  /// Queues a copy of a descriptor again, because the program never took the result of its receive.
  void take_back(AmDesc& desc);
  void fetch(const AmDesc& desc, ReceiveRequest& receive);
  void decline(const AmDesc& desc);

 private:
  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;

  bool match_eager(const FrameHeader& header, Bytes payload);
  bool begin_eager(const TagInfo& info, Bytes payload, ReceiveRequest* receive);
  void end_eager();
  void match_or_queue(TagDesc& desc);
  void match(TagDesc& desc, ReceiveRequest& receive);
  void deliver_eager(ReceiveRequest& receive, const TagInfo& info, std::uint64_t arrival,
                     Bytes message);
  bool check_room(ReceiveRequest& receive, const TagInfo& info);
  void bind(InboundMessage& message, ReceiveRequest& receive) noexcept;
  ReceiveRequest* unbind(InboundMessage& message) noexcept;
  void dequeue(UnexpectedMsg& message) noexcept;
  void detach_rts(AmDesc& desc);
  void destroy_descriptor(UnexpectedMsg& message);

  /// Spends the credit for an RTS and records it. Returns null if this side has sent its `fin`.
  PendingRts* accept_rts(const Rts& rts, std::size_t cost);
  [[nodiscard]] PendingRts* find(std::uint64_t id) const noexcept;
  [[nodiscard]] PendingRts* payload_of(const AmDesc& desc) const noexcept;
  InboundMessage& inbound_of(PendingRts& pending_rts);
  void match_rts(PendingRts& pending_rts, const TagInfo& info, ReceiveRequest& receive);
  void start_transfer(InboundMessage& message);
  void start_copying(InboundMessage& message);
  void send_cts(InboundMessage& message);
  void stop_transfer(InboundMessage& message) noexcept;
  /// If the device is still reading the message, the message is destroyed when that has ended.
  void drop_without_waiting(PendingRts& pending_rts);
  void drop_cancelled(PendingRts& pending_rts);
  void on_payload_received(InboundMessage& message);
  void complete(InboundMessage& message);
  void count_received(const InboundMessage& message, bool is_active) noexcept;
  ReceiveRequest* abort_transfer(InboundMessage& message, const Error& cause);
  ReceiveRequest* abort_transfer(PendingRts& pending_rts, const Error& cause);
  void send_ats(PendingRts& pending_rts);
  void destroy_rts(PendingRts& pending_rts);
  void drop_descriptor(PendingRts& pending_rts);

  bool stage(InboundMessage& message);
  void stage_or_pause(InboundMessage& message);
  void stage_overflow();
  void convert_to_eager(PendingRts& pending_rts);
  [[nodiscard]] std::size_t cost_as_eager(const PendingRts& pending_rts) const noexcept;

  /// Marks the bound messages that `later` overtakes. `later` has just completed a receive, and was
  /// matched after `last_earlier`, which may be null.
  void note_overtaking(const TagInfo& later, InboundMessage* last_earlier) noexcept;
  void leave_in_link() noexcept;
  [[nodiscard]] InboundMessage* find_yieldable() const;

  Connection* connection_;
  /// This peer's unexpected eager messages, and its overflow messages that have no staging buffer
  /// yet.
  List<UnexpectedMsg, ByPeer> unexpected_eager_;
  List<UnexpectedMsg, ByPeer> overflow_;
  bool awaits_room_ = false;

  /// Created at the first RTS, and destroyed when the connection ends.
  std::optional<HashChains<PendingRts, ById, PendingRts::key_of>> rts_by_id_;
  List<InboundMessage> getting_;
  /// The messages that are bound to a tagged receive, in the order in which they were matched.
  List<InboundMessage, Bound> bound_;
  std::uint64_t bindings_ = 0;
  /// The messages up to this `binding` were too many to examine, and count as overtaken.
  std::uint64_t overtaken_up_to_ = 0;
  std::size_t arriving_ = 0;
  std::size_t awaiting_data_ = 0;
  FramePattern paused_active_{.type = static_cast<std::uint8_t>(FrameType::active),
                              .mask = UINT64_MAX};

  /// The message that the current frame's payload belongs to. If it is null, the payload is
  /// discarded.
  InboundMessage* rx_message_ = nullptr;
  InboundMessage eager_;
  bool eager_is_open_ = false;
};

}  // namespace verbline::detail
