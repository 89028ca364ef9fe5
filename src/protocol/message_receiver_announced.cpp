#include <algorithm>
#include <memory>

#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"
#include "protocol/hub.hpp"

// How an announced message is matched, and then moves: by the kernel, by a card or in frames.

namespace verbline::detail {
namespace {

Error cancelled_by_sender() {
  return make_error(Errc::aborted, "the sender cancelled the message part-way");
}

}  // namespace

CardRead::CardRead(Dma& dma, InboundMessage& message) noexcept
    : DmaJob(Direction::from_peer, message.source), dma_(&dma), message_(&message) {}

Piece CardRead::peek(std::size_t limit) {
  const MutableBytes room = next_span(message_->receive->data.list(), cursor_);
  return {.offset = asked_,
          .data = room.first(std::min({room.size(), limit, message_->info.length - asked_}))};
}

void CardRead::advance(std::size_t count) {
  cursor_.offset += count;
  asked_ += count;
  message_->touched = true;
}

void CardRead::on_end(End end) { message_->receiver->on_card_read(*message_, end); }

InboundMessage* MessageReceiver::admit(Tag tag, const Announce& announce, std::size_t cost) {
  Connection& connection = *connection_;
  connection.admit_message(cost);
  connection.account().spend(cost);
  if (announce.id == 0 || announced_.contains(announce.id)) {
    violation("it announced a message under an id that is in use");
  }
  if (connection.output().is_sealed()) {
    return nullptr;
  }
  InboundMessage& message = announced_[announce.id];
  message.info = {.tag = tag, .length = announce.length, .sender = connection.id()};
  message.id = announce.id;
  message.source = announce.source;
  return &message;
}

void MessageReceiver::on_announce(Tag tag, const Announce& announce) {
  InboundMessage* message = admit(tag, announce, announce_cost);
  if (message == nullptr) {
    return;
  }
  Hub& hub = connection_->hub();
  if (ReceiveRequest* receive = hub.posted().take(message->info)) {
    begin_transfer(*message, *receive);
  } else {
    message->parcel = &hub.shelve(Parcel::create(*connection_, message->info, message), parcels_);
    connection_->account().hold(announce_cost);
    ++connection_->counts().unexpected_messages;
  }
}

void MessageReceiver::on_data(const FrameHeader& header, Bytes payload) {
  const auto found = announced_.find(header.word);
  landing_ = found != announced_.end() ? &found->second : nullptr;
  if (landing_ != nullptr &&
      (landing_->receive == nullptr || landing_->pull || landing_->card_read ||
       header.size > landing_->info.length - landing_->landed)) {
    violation("it sent bytes of a message that were not asked for");
  }
  frame_is_eager_ = false;
  connection_->inflow().begin(this, header.size, payload);
}

void MessageReceiver::catch_up(const ReceiveRequest& receive) {
  bool has_more = connection_->is_anonymous();
  while (has_more && !receive.done()) {
    has_more = connection_->poll_now();
  }
}

void MessageReceiver::on_abandon(std::uint64_t id) {
  connection_->note_received();
  if (const auto found = announced_.find(id); found != announced_.end()) {
    give_up(found->second, cancelled_by_sender());
  }
}

void MessageReceiver::begin_transfer(InboundMessage& message, ReceiveRequest& receive) {
  Connection& connection = *connection_;
  if (!check_room(receive, message.info)) {
    connection.control(frame(FrameType::done, message.id));
    forget(message);
    return;
  }
  bind(message, receive);
  DirectAccess* direct = connection.direct();
  if (message.info.length == 0) {
    complete(message);
  } else if (message.source.key != 0 && direct != nullptr && direct->can_copy()) {
    Pull& pull =
        message.pull.emplace(*direct, message.source, receive.data.list(), message.info.length);
    if (const Exposure buffer = pull.invite_help(); buffer.key != 0) {
      connection.control(frame(FrameType::help, message.id), bytes_of(buffer));
    }
    pulling_.push_back(message);
    connection.want_to_work();
  } else if (Dma* dma = connection.dma(); message.source.key != 0 && dma != nullptr) {
    message.card_read = std::make_unique<CardRead>(*dma, message);
    dma->submit(*message.card_read);
    connection.want_to_send();
  } else {
    connection.control(frame(FrameType::ready, message.id));
    connection.stay_awake();
  }
}

void MessageReceiver::on_card_read(InboundMessage& message, DmaJob::End end) {
  if (end == DmaJob::End::moved) {
    complete(message);
  } else {
    message.card_read.reset();
    connection_->control(frame(FrameType::ready, message.id));
  }
}

bool MessageReceiver::work() {
  const bool any = !pulling_.empty();
  // While the sender finishes one message, this side starts on the next.
  for (InboundMessage* message = pulling_.first(); message != nullptr;) {
    InboundMessage* next = pulling_.after(*message);
    switch (message->pull->step()) {
      case Pull::Step::waiting:
        break;
      case Pull::Step::copied:
        return true;
      case Pull::Step::complete:
        complete(*message);
        return true;
      case Pull::Step::revoked:
        give_up(*message, cancelled_by_sender());
        return true;
      case Pull::Step::failed:
        message->unlink();
        message->touched = message->pull->stop();
        message->pull.reset();
        connection_->control(frame(FrameType::ready, message->id));
        return true;
    }
    message = next;
  }
  return any;
}

}  // namespace verbline::detail
