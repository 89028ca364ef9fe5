#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <verbline/detail/message_requests.hpp>
#include <verbline/detail/promise.hpp>
#include <verbline/detail/requests.hpp>

#include "base/hash.hpp"
#include "protocol/backlog.hpp"
#include "protocol/frames.hpp"
#include "protocol/matcher.hpp"
#include "protocol/shared_copy.hpp"
#include "transport/inflow.hpp"

namespace verbline::detail {

class MessageReceiver;
struct InboundMessage;

/// The reading of an announced message by a card. Destroying it withdraws it.
class CardRead final : public DmaJob, public Recycled {
 public:
  CardRead(Dma& dma, InboundMessage& message) noexcept;
  ~CardRead() override { dma_->withdraw(*this); }

 private:
  Piece peek(std::size_t limit) override;
  void advance(std::size_t count) override;
  void on_end(End end) override;

  Dma* dma_;
  InboundMessage* message_;
  Cursor cursor_;
  std::uint64_t asked_ = 0;
};

/// A message whose bytes are not all here: an announced one, or an eager one that is still coming.
struct InboundMessage : Hook<> {
  MessageReceiver* receiver = nullptr;
  TagInfo info;
  /// The sender's name for it. An eager message has none.
  std::uint64_t id = 0;
  Exposure source;
  /// It is in the matcher until it has a receive.
  Parcel* parcel = nullptr;
  /// The same for an active message, until the program has that.
  Letter* letter = nullptr;
  ReceiveRequest* receive = nullptr;
  std::optional<Pull> pull;
  std::unique_ptr<CardRead> card_read;
  Cursor cursor;
  std::uint64_t landed = 0;
  /// Whether a card, or a copy that failed, may have written to the receive's buffer.
  bool touched = false;
};

/// The receiving half of tagged and active messages on one connection.
class MessageReceiver final : Landing, Pinned {
 public:
  explicit MessageReceiver(Connection& connection) noexcept : connection_(&connection) {}

  /// Returns false to have the frame offered again.
  bool on_eager(const FrameHeader& header, Bytes payload);

  void on_announce(Tag tag, const Announce& announce);
  void on_data(const FrameHeader& header, Bytes payload);
  void on_abandon(std::uint64_t id);
  void on_card_read(InboundMessage& message, DmaJob::End end);

  // Active messages, in message_receiver_active.cpp
  bool on_active(const FrameHeader& header, Bytes payload);
  /// Fits the frames that are like the last active message to be left in the link.
  [[nodiscard]] const FramePattern& paused_active() const noexcept { return paused_active_; }
  void on_active_announce(const FrameHeader& header, Bytes payload);
  /// An announced letter that was waiting goes to the program.
  void let_go(const Letter& letter) noexcept;
  void fetch(const Letter& letter, ReceiveRequest& receive);
  void decline(const Letter& letter);

  /// Gives `receive` a message of this peer that was waiting.
  void deliver(Parcel& parcel, ReceiveRequest& receive);

  /// UCX's short messages are announced too. This finishes `receive` if all of its bytes are here,
  /// so that cancelling it loses none of those.
  void catch_up(const ReceiveRequest& receive);

  /// Drops the message of a receive that is about to fail. Nothing touches its buffers afterwards.
  void withdraw(InboundMessage& message);

  /// Copies one piece. Returns false if no message is being copied.
  bool work();

  /// Whether a matched message is still arriving.
  [[nodiscard]] bool is_busy() const noexcept { return arriving_ != 0; }

  /// Gives up the announced messages that no receive has matched.
  void drop_unmatched();

  /// Gives up every message that is not here in full.
  void drop_all(const Error& cause);

  Backlog& backlog() noexcept { return backlog_; }
  [[nodiscard]] const PeerParcels& parcels() const noexcept { return parcels_; }

 private:
  MutableBytes space() override;
  void placed(std::size_t count) override;
  void frame_ended() override;

  bool match_eager(const FrameHeader& header, Bytes payload);
  bool land_eager(const TagInfo& info, Bytes payload, ReceiveRequest* receive);
  /// Null if this side has said its last.
  InboundMessage* admit(Tag tag, const Announce& announce, std::size_t cost);
  [[nodiscard]] InboundMessage* payload_of(const Letter& letter) noexcept;
  void file(Parcel::Owner parcel);
  void hand_over(ReceiveRequest& receive, const TagInfo& info, Bytes message);
  bool check_room(ReceiveRequest& receive, const TagInfo& info);
  void bind(InboundMessage& message, ReceiveRequest& receive) noexcept;
  void begin_transfer(InboundMessage& message, ReceiveRequest& receive);
  void complete(InboundMessage& message);
  void give_up(InboundMessage& message, const Error& cause);
  void forget(InboundMessage& message);

  Connection* connection_;
  PeerParcels parcels_;
  IdMap<InboundMessage> announced_;
  List<InboundMessage> pulling_;
  std::size_t arriving_ = 0;
  Backlog backlog_;
  FramePattern paused_active_{.type = static_cast<std::uint8_t>(FrameType::active),
                              .mask = UINT64_MAX};

  /// Where the payload of the present frame goes: to a message's receive, or into a parcel.
  InboundMessage* landing_ = nullptr;
  Parcel::Owner filling_;
  InboundMessage eager_;
  bool frame_is_eager_ = false;
};

}  // namespace verbline::detail
