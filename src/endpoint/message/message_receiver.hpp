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

 private:
  void advance(std::size_t count) override;
  void on_end(TransferResult result) override;

  BulkPath* path_;
  InboundMessage* message_;
};

/// A message whose bytes are on their way: an announced one, or an eager one that is still coming.
///
/// The bytes go to its receive's buffers. If that receive is cancelled they go on into `staging`,
/// so that a series of short receives still gets a long message.
struct InboundMessage : Hook<>, Hook<Bound>, Recycled {
  /// Where the bytes go. There is a receive or a staging buffer.
  [[nodiscard]] std::span<const MutableBytes> buffers() const noexcept {
    return staging != nullptr ? std::span(&staging_bytes, 1) : receive->data.list();
  }
  [[nodiscard]] bool is_moving() const noexcept { return is_asked_for || get || async_get; }

  MessageReceiver* receiver = nullptr;
  /// Null for an eager message.
  PendingRts* pending = nullptr;
  TagInfo info;
  std::uint64_t arrival = 0;
  ReceiveRequest* receive = nullptr;
  /// Counts the messages of its connection that have got a receive, from 1.
  std::uint64_t binding = 0;
  /// Whether a later message, which its receive would have taken, has gone to another receive.
  bool is_overtaken = false;

  TagDesc::Owner staging;
  MutableBytes staging_bytes;
  std::size_t staging_cost = 0;

  std::optional<RndvGet> get;
  std::unique_ptr<AsyncRndvGet> async_get;
  AccessPath path = AccessPath::framed;
  Cursor cursor;
  std::uint64_t landed = 0;
  /// Whether a `cts` frame has gone, and whether the first `data` frame has come since.
  bool is_asked_for = false;
  bool has_begun = false;
  /// Whether a card, or a copy that was stopped, may have written to the buffers.
  bool touched = false;
};

/// A message whose payload is still with its sender.
struct PendingRts : Hook<ById>, Recycled {
  static std::uint64_t key_of(const PendingRts& each) noexcept { return each.id; }

  /// The sender's name for it.
  std::uint64_t id = 0;
  std::uint64_t length = 0;
  RemoteKey source;
  /// Its tag descriptor, which it owns; or its AM descriptor, until the program has that.
  UnexpectedMsg* message = nullptr;
  /// Set while it has a receive, a staging buffer, or bytes on their way.
  std::unique_ptr<InboundMessage> inbound;
};

/// The receiving half of tagged and active messages on one connection.
class MessageReceiver final : public Hook<Stalled>, RxSink, NonMovable {
 public:
  explicit MessageReceiver(Connection& connection) noexcept : connection_(&connection) {}

  /// Returns false to have the frame offered again.
  bool on_eager(const FrameHeader& header, Bytes payload);

  /// Gives `receive` a tagged message of this peer that was waiting.
  void deliver(TagDesc& desc, ReceiveRequest& receive);

  /// Drops the whole messages that wait. The connection has ended.
  void discard_unread();
  [[nodiscard]] bool has_unread() const noexcept { return !whole_.empty(); }

  // Announced messages, in rndv_receiver.cpp

  void on_rts(const FrameHeader& header, const Rts& rts);
  void on_data(const FrameHeader& header, Bytes payload);
  void on_cancel(std::uint64_t id);
  void on_async_get(InboundMessage& message, TransferResult result);

  /// Copies one piece. Returns false if no message is being copied.
  bool work();

  /// Whether a matched message is still arriving.
  [[nodiscard]] bool is_busy() const noexcept { return arriving_ != 0; }

  /// Whether a message waits for frames from the peer.
  [[nodiscard]] bool awaits_frames() const noexcept { return asked_for_ != 0 || eager_is_open_; }

  /// Gives up the announced messages that no receive has matched.
  void drop_unmatched();

  /// Gives up every message that is not here in full.
  void drop_all(const Error& cause);

  // Messages that have no receive, in rndv_staging.cpp

  /// Takes the message away from its receive, and leaves it whole for the next. Nothing touches the
  /// receive's buffers afterwards.
  void withdraw(InboundMessage& message);

  /// The same for a message that is in the buffers of a receive whose result will never be taken.
  void take_back(const ReceiveRequest& receive);

  /// Fetches the messages that were announced for want of credit, as far as there is room now.
  void fetch_overflow() {
    if (!overflow_.empty() || awaits_room_) [[unlikely]] {
      stage_overflow();
    }
  }

  // A stalled peer, in stalled_sender.cpp

  /// Gives the receives that wait for this peer's frames to other peers' queued messages.
  void yield_receives();

  // Active messages, in am_receiver.cpp

  bool on_active(const FrameHeader& header, Bytes payload);
  /// Fits the frames that are like the last active message to be left in the link.
  [[nodiscard]] const FramePattern& paused_active() const noexcept { return paused_active_; }
  void on_am_rts(const FrameHeader& header, Bytes payload);

  /// Counts a message that has just been queued, or has just left its queue.
  void note_queued(UnexpectedMsg& message) noexcept;
  void note_dequeued(const UnexpectedMsg& message) noexcept;

  /// An announced AM descriptor goes to the program.
  void let_go(AmDesc& desc);

  /// Has a copy of an AM descriptor wait again, which the program never got.
  void take_back(AmDesc& desc);
  void fetch(const AmDesc& desc, ReceiveRequest& receive);
  void decline(const AmDesc& desc);

 private:
  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;

  bool match_eager(const FrameHeader& header, Bytes payload);
  bool land_eager(const TagInfo& info, Bytes payload, ReceiveRequest* receive);
  void end_eager();
  void offer(TagDesc& desc);
  void match(TagDesc& desc, ReceiveRequest& receive);
  void hand_over(ReceiveRequest& receive, const TagInfo& info, std::uint64_t arrival,
                 Bytes message);
  bool check_room(ReceiveRequest& receive, const TagInfo& info);
  void bind(InboundMessage& message, ReceiveRequest& receive) noexcept;
  ReceiveRequest* unbind(InboundMessage& message) noexcept;
  void dequeue(UnexpectedMsg& message) noexcept;

  /// Null if this side has said its last.
  PendingRts* admit(const Rts& rts, std::size_t cost);
  [[nodiscard]] PendingRts* find(std::uint64_t id) const noexcept;
  [[nodiscard]] PendingRts* payload_of(const AmDesc& desc) const noexcept;
  InboundMessage& inbound_of(PendingRts& pending);
  void begin_transfer(PendingRts& pending, const TagInfo& info, ReceiveRequest& receive);
  void start_moving(InboundMessage& message);
  void ask_for_frames(InboundMessage& message);
  void stop_moving(InboundMessage& message) noexcept;
  void on_landed(InboundMessage& message);
  void complete(InboundMessage& message);
  void count_received(const InboundMessage& message, bool is_active) noexcept;
  ReceiveRequest* give_up(InboundMessage& message, const Error& cause);
  ReceiveRequest* give_up(PendingRts& pending, const Error& cause);
  void acknowledge(PendingRts& pending);
  void forget(PendingRts& pending);

  bool stage(InboundMessage& message);
  void stage_or_pause(InboundMessage& message);
  void stage_overflow();
  void make_whole(PendingRts& pending);
  [[nodiscard]] std::size_t whole_cost(const PendingRts& pending) const noexcept;

  /// A receive has got `later`, which was matched after `last_earlier`. That may be null.
  void note_overtaking(const TagInfo& later, InboundMessage* last_earlier) noexcept;
  void leave_in_link() noexcept;
  [[nodiscard]] InboundMessage* find_yieldable() const;

  Connection* connection_;
  /// The queued messages that are whole; and those announced for want of credit, until they have a
  /// staging buffer.
  List<UnexpectedMsg, ByPeer> whole_;
  List<UnexpectedMsg, ByPeer> overflow_;
  bool awaits_room_ = false;

  /// There is none until the first announcement, nor once the connection has ended.
  std::optional<HashChains<PendingRts, ById, PendingRts::key_of>> pending_;
  List<InboundMessage> getting_;
  /// The messages that have a tagged receive, in the order in which they got it.
  List<InboundMessage, Bound> bound_;
  std::uint64_t bindings_ = 0;
  /// The messages up to this binding are too many to look at, and count as overtaken.
  std::uint64_t overtaken_up_to_ = 0;
  std::size_t arriving_ = 0;
  std::size_t asked_for_ = 0;
  FramePattern paused_active_{.type = static_cast<std::uint8_t>(FrameType::active),
                              .mask = UINT64_MAX};

  /// The message that the payload of the present frame belongs to, or null to discard that.
  InboundMessage* current_ = nullptr;
  InboundMessage eager_;
  bool eager_is_open_ = false;
};

}  // namespace verbline::detail
