#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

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
    : DmaJob(Direction::from_peer, message.announcement->source), dma_(&dma), message_(&message) {}

Piece CardRead::peek(std::size_t limit) {
  const MutableBytes room = next_span(message_->buffers(), cursor_);
  return {.offset = asked_,
          .data = room.first(std::min({room.size(), limit, message_->info.length - asked_}))};
}

void CardRead::advance(std::size_t count) {
  cursor_.offset += count;
  asked_ += count;
  message_->touched = true;
}

void CardRead::on_end(End end) { message_->receiver->on_card_read(*message_, end); }

Announcement* MessageReceiver::find(std::uint64_t id) const noexcept {
  return announced_ ? announced_->find(id, [id](const Announcement& each) { return each.id == id; })
                    : nullptr;
}

Announcement* MessageReceiver::admit(const Announce& announce, std::size_t cost) {
  Connection& connection = *connection_;
  connection.admit(CreditKind::announcements, cost);
  RxCredits& credits = connection.rx(CreditKind::announcements);
  credits.spend_covered(cost);
  credits.review();
  if (announce.id == 0 || find(announce.id) != nullptr) {
    violation("it announced a message under an id that is in use");
  }
  if (connection.output().is_sealed()) {
    return nullptr;
  }
  if (!announced_) {
    announced_.emplace(SeededHash());
  }
  auto announcement = std::make_unique<Announcement>();
  announcement->id = announce.id;
  announcement->length = announce.length;
  announcement->source = announce.source;
  announced_->push_back(*announcement);
  return announcement.release();
}

void MessageReceiver::on_announce(const FrameHeader& header, const Announce& announce) {
  Connection& connection = *connection_;
  Parcel::Owner owner = Parcel::create(connection, header.word, connection.hub().next_arrival(), 0);
  if (Announcement* announcement = admit(announce, announce_cost)) {
    Parcel& parcel = *owner.release();
    parcel.is_overflow =
        (header.flags & flag::overflow) != 0 && announce.length <= connection.traits().eager_limit;
    parcel.announced = announcement;
    announcement->message = &parcel;
    offer(parcel);
  }
}

void MessageReceiver::on_data(const FrameHeader& header, Bytes payload) {
  const Announcement* announcement = find(header.word);
  InboundMessage* message = announcement != nullptr ? announcement->inbound.get() : nullptr;
  const bool is_first = (header.flags & flag::first) != 0;
  landing_ = nullptr;
  // Other frames may have been on their way since before a `pause`.
  if (message != nullptr && message->is_asked_for && (is_first || message->has_begun)) {
    if ((is_first && message->has_begun) || header.size > message->info.length - message->landed) {
      violation("it sent bytes of a message that were not asked for");
    }
    message->has_begun = true;
    landing_ = message;
    if (message->receive == nullptr && message->staging == nullptr) {
      stage_or_pause(*message);
    }
  }
  connection_->inflow().begin(this, header.size, payload);
}

void MessageReceiver::on_abandon(std::uint64_t id) {
  connection_->note_received();
  if (Announcement* announcement = find(id)) {
    if (ReceiveRequest* receive = give_up(*announcement, cancelled_by_sender())) {
      connection_->hub().post(*receive);
    }
  }
}

InboundMessage& MessageReceiver::inbound_of(Announcement& announcement) {
  if (announcement.inbound == nullptr) {
    announcement.inbound = std::make_unique<InboundMessage>();
    InboundMessage& message = *announcement.inbound;
    message.receiver = this;
    message.announcement = &announcement;
    message.info = {.tag = 0, .length = announcement.length, .sender = connection_->id()};
  }
  if (const UnexpectedMsg* of = announcement.message) {
    announcement.inbound->info.tag = of->tag;
    announcement.inbound->arrival = of->arrival;
  }
  return *announcement.inbound;
}

void MessageReceiver::begin_transfer(Announcement& announcement, const TagInfo& info,
                                     ReceiveRequest& receive) {
  if (!check_room(receive, info)) {
    acknowledge(announcement);
    return;
  }
  InboundMessage& message = inbound_of(announcement);
  bind(message, receive);
  if (message.landed == info.length) {
    complete(message);
  } else if (!message.is_moving()) {
    start_moving(message);
  }
}

void MessageReceiver::start_moving(InboundMessage& message) {
  Connection& connection = *connection_;
  const Exposure source = message.announcement->source;
  DirectAccess* direct = connection.direct();
  if (source.key != 0 && direct != nullptr && direct->can_copy()) {
    message.path = AccessPath::kernel;
    Pull& pull = message.pull.emplace(*direct, source, message.buffers(), message.info.length);
    // Invitations must not pile up for a sender that does not read.
    if (const Exposure buffer = connection.output().has_control() ? Exposure() : pull.invite_help();
        buffer.key != 0) {
      connection.control(frame(FrameType::help, message.announcement->id), bytes_of(buffer));
    }
    pulling_.push_back(message);
    connection.want_to_work();
  } else if (Dma* dma = connection.dma(); source.key != 0 && dma != nullptr) {
    message.path = AccessPath::device;
    message.card_read = std::make_unique<CardRead>(*dma, message);
    dma->submit(*message.card_read);
    connection.want_to_send();
  } else {
    ask_for_frames(message);
  }
}

void MessageReceiver::ask_for_frames(InboundMessage& message) {
  Connection& connection = *connection_;
  stop_moving(message);
  message.announcement->source = {};
  message.path = AccessPath::framed;
  message.is_asked_for = true;
  ++asked_for_;
  connection.control(frame(FrameType::ready, message.announcement->id));
  connection.stay_awake();
  connection.watch_silence();
}

/// Once this returns, nothing writes to the message's buffers.
void MessageReceiver::stop_moving(InboundMessage& message) noexcept {
  if (message.pull) {
    message.Hook<>::unlink();
    message.touched |= message.pull->stop();
    message.pull.reset();
  }
  message.card_read.reset();
  asked_for_ -= std::exchange(message.is_asked_for, false) ? 1U : 0U;
  if (landing_ == &message) {
    landing_ = nullptr;
  }
}

void MessageReceiver::on_card_read(InboundMessage& message, DmaJob::End end) {
  end == DmaJob::End::moved ? on_landed(message) : ask_for_frames(message);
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
        on_landed(*message);
        return true;
      case Pull::Step::revoked:
        if (ReceiveRequest* receive = give_up(*message->announcement, cancelled_by_sender())) {
          connection_->hub().post(*receive);
        }
        return true;
      case Pull::Step::failed:
        ask_for_frames(*message);
        return true;
    }
    message = next;
  }
  return any;
}

void MessageReceiver::on_landed(InboundMessage& message) {
  const UnexpectedMsg* unread = message.announcement->message;
  if (message.receive != nullptr) {
    complete(message);
  } else if (unread != nullptr && unread->is_overflow) {
    make_whole(*message.announcement);
  } else {
    // Its send goes on waiting for a receive, and can still be cancelled.
    stop_moving(message);
    message.landed = message.info.length;
  }
}

void MessageReceiver::complete(InboundMessage& message) {
  const TagInfo info = message.info;
  if (message.Hook<Bound>::linked()) {
    note_overtaking(info, bound_.before(message));
  }
  ReceiveRequest& receive = *unbind(message);
  if (message.staging != nullptr) {
    scatter(receive.data, message.staging_bytes);
  }
  receive.arrival = std::max<std::uint64_t>(message.arrival, 1);
  count_received(message, receive.is_fetch());
  acknowledge(*message.announcement);
  connection_->hub().finish(receive, info);
}

void MessageReceiver::count_received(const InboundMessage& message, bool is_active) noexcept {
  // An active message has counted when its header came.
  connection_->counts().messages_received += is_active ? 0U : 1U;
  connection_->counts().bytes_received += message.info.length;
  connection_->count_moved(message.path, message.info.length);
}

/// Lets the send succeed.
void MessageReceiver::acknowledge(Announcement& announcement) {
  connection_->control(frame(FrameType::done, announcement.id));
  forget(announcement);
}

/// Fails the message's receive, or gives it back if it can be posted again.
ReceiveRequest* MessageReceiver::give_up(InboundMessage& message, const Error& cause) {
  stop_moving(message);
  const bool has_written = message.staging == nullptr && (message.landed != 0 || message.touched);
  ReceiveRequest* receive = unbind(message);
  if (receive == nullptr || (!has_written && !receive->is_fetch())) {
    return receive;
  }
  connection_->hub().fail(*receive,
                          connection_->describe(fmt::format("{} from", receive->name()), cause));
  return nullptr;
}

ReceiveRequest* MessageReceiver::give_up(Announcement& announcement, const Error& cause) {
  ReceiveRequest* receive = announcement.inbound ? give_up(*announcement.inbound, cause) : nullptr;
  forget(announcement);
  return receive;
}

/// Destroys an announcement that has no receive.
void MessageReceiver::forget(Announcement& announcement) {
  const std::unique_ptr<Announcement> owner(&announcement);
  announced_->remove(announcement);
  if (InboundMessage* inbound = announcement.inbound.get()) {
    stop_moving(*inbound);
    if (inbound->staging != nullptr) {
      connection_->release(CreditKind::messages, inbound->staging_cost);
    }
  }
  UnexpectedMsg* message = announcement.message;
  if (message == nullptr) {
    return;
  }
  if (message->is_queued()) {
    dequeue(*message);
  }
  if (message->is_active) {
    static_cast<Letter*>(message)->drop();
  } else {
    Parcel::Deleter()(static_cast<Parcel*>(message));
  }
}

void MessageReceiver::drop_unmatched() {
  if (announced_) {
    announced_->for_each([this](Announcement& each) {
      if (each.inbound == nullptr || each.inbound->receive == nullptr) {
        forget(each);
      }
    });
  }
}

void MessageReceiver::drop_all(const Error& cause) {
  std::vector<ReceiveRequest*> receives{give_up(eager_, cause)};
  eager_is_open_ = false;
  if (std::exchange(eager_.staging, nullptr) != nullptr) {
    connection_->release(CreditKind::messages, eager_.staging_cost);
  }
  if (announced_) {
    announced_->for_each([&](Announcement& each) { receives.push_back(give_up(each, cause)); });
    announced_.reset();
  }
  Hook<Stalled>::unlink();
  // Receives that are posted again take the waiting messages in their old order.
  std::erase(receives, nullptr);
  std::ranges::sort(receives, {}, &ReceiveRequest::sequence);
  for (ReceiveRequest* receive : receives) {
    connection_->hub().post(*receive);
  }
}

}  // namespace verbline::detail
