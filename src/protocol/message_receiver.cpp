#include "protocol/message_receiver.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"
#include "protocol/hub.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t allocator_slack = 2 * cache_line;
static_assert(sizeof(Parcel) + cache_line + (2 * sizeof(List<Parcel>)) <= eager_overhead);
static_assert(sizeof(Parcel) + sizeof(InboundMessage) + allocator_slack <= announce_cost);

Error cancelled_by_sender() {
  return make_error(Errc::aborted, "the sender cancelled the message part-way");
}

AccessPath path_of(const InboundMessage& message) noexcept {
  if (message.pull) {
    return AccessPath::kernel;
  }
  return message.fetch ? AccessPath::device : AccessPath::framed;
}

}  // namespace

Fetch::Fetch(Dma& dma, InboundMessage& message) noexcept
    : DmaJob(Direction::from_peer, message.source), dma_(&dma), message_(&message) {}

Piece Fetch::peek(std::size_t limit) {
  const MutableBytes room = next_span(message_->receive->data.list(), cursor_);
  return {.offset = asked_,
          .data = room.first(std::min({room.size(), limit, message_->info.length - asked_}))};
}

void Fetch::advance(std::size_t count) {
  cursor_.offset += count;
  asked_ += count;
  message_->touched = true;
}

void Fetch::on_end(End end) { message_->receiver->on_fetched(*message_, end); }

bool MessageReceiver::on_eager(const FrameHeader& header, Bytes payload) {
  // The commonest case, kept free of calls: a whole message for the oldest receive.
  Connection& connection = *connection_;
  Hub& hub = connection.hub();
  ReceiveRequest* receive = hub.posted().head();
  const TagInfo info{.tag = header.word, .length = header.size, .sender = connection.id()};
  const std::size_t cost = info.length + eager_overhead;
  if (receive == nullptr || !fits(receive->filter, info) || payload.size() != info.length ||
      info.length > receive->data.one.size() || !connection.admits_message(cost)) [[unlikely]] {
    return match_eager(header, payload);
  }
  std::byte* buffer = receive->data.one.data();
  connection.account().spend_covered(cost);
  connection.note_message_received(info.length);
  has_matched_ = true;
  hub.posted().pop_head();
  // Its task runs only after this poll.
  hub.finish(*receive, info);
  copy_bytes(buffer, payload);
  return true;
}

[[gnu::noinline]] bool MessageReceiver::match_eager(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  const TagInfo info{.tag = header.word, .length = header.size, .sender = connection.id()};
  connection.admit_message(info.length + eager_overhead);
  ReceiveRequest* receive = connection.hub().posted().take(info);
  if (receive == nullptr || payload.size() != info.length) {
    return on_unusual_eager(info, payload, receive);
  }
  connection.account().spend(info.length + eager_overhead);
  connection.note_message_received(info.length);
  has_matched_ = true;
  hand_over(*receive, info, payload);
  return true;
}

bool MessageReceiver::expects_receives() const noexcept {
  return has_matched_ && polled_at_ == connection_->loop().tick();
}

bool MessageReceiver::on_unusual_eager(const TagInfo& info, Bytes payload,
                                       ReceiveRequest* receive) {
  if (receive == nullptr && expects_receives()) {
    connection_->hub().backlogged = connection_;
    return false;
  }
  Connection& connection = *connection_;
  connection.account().spend(info.length + eager_overhead);
  frame_is_eager_ = true;
  eager_.info = info;
  eager_.cursor = {};
  eager_.landed = 0;
  if (receive == nullptr) {
    filling_ = Parcel::create(connection, info, nullptr);
    connection.account().hold(info.length + eager_overhead);
  } else if (check_room(*receive, info)) {
    bind(eager_, *receive);
    landing_ = &eager_;
  }
  connection.inflow().begin(this, info.length, payload);
  return true;
}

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
    fetch(*message, *receive);
  } else {
    message->parcel = &hub.shelve(Parcel::create(*connection_, message->info, message), parcels_);
    connection_->account().hold(announce_cost);
    ++connection_->counts().unexpected_messages;
  }
}

void MessageReceiver::on_data(const FrameHeader& header, Bytes payload) {
  const auto found = announced_.find(header.word);
  landing_ = found != announced_.end() ? &found->second : nullptr;
  if (landing_ != nullptr && (landing_->receive == nullptr || landing_->pull || landing_->fetch ||
                              header.size > landing_->info.length - landing_->landed)) {
    violation("it sent bytes of a message that were not asked for");
  }
  frame_is_eager_ = false;
  connection_->inflow().begin(this, header.size, payload);
}

void MessageReceiver::catch_up(const ReceiveRequest& receive) {
  bool has_more = connection_->id() == PeerId::none;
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

MutableBytes MessageReceiver::space() {
  if (filling_ != nullptr) {
    return filling_->bytes().subspan(eager_.landed);
  }
  return landing_ != nullptr ? next_span(landing_->receive->data.list(), landing_->cursor)
                             : MutableBytes();
}

void MessageReceiver::placed(std::size_t count) {
  InboundMessage& message = landing_ != nullptr ? *landing_ : eager_;
  message.cursor.offset += count;
  message.landed += count;
}

void MessageReceiver::frame_ended() {
  if (frame_is_eager_) {
    connection_->note_message_received(eager_.info.length);
  }
  if (filling_ != nullptr) {
    file(std::move(filling_));
  } else if (InboundMessage* message = std::exchange(landing_, nullptr);
             message != nullptr && message->landed == message->info.length) {
    has_matched_ = true;
    complete(*message);
  }
}

void MessageReceiver::file(Parcel::Owner parcel) {
  Hub& hub = connection_->hub();
  // A receive may have been posted while the parcel was being filled.
  if (ReceiveRequest* receive = hub.posted().take(parcel->info)) {
    has_matched_ = true;
    hand_over(*receive, parcel->info, parcel->bytes());
    connection_->release(parcel->info.length + eager_overhead);
  } else {
    hub.shelve(std::move(parcel), parcels_);
    ++connection_->counts().unexpected_messages;
  }
}

void MessageReceiver::deliver(Parcel& parcel, ReceiveRequest& receive) {
  const Parcel::Owner owner = connection_->hub().waiting().remove(parcel);
  if (parcel.announced == nullptr) {
    has_matched_ = true;
    hand_over(receive, parcel.info, parcel.bytes());
    connection_->release(parcel.info.length + eager_overhead);
  } else {
    parcel.announced->parcel = nullptr;
    fetch(*parcel.announced, receive);
    connection_->release(announce_cost);
  }
}

inline void MessageReceiver::hand_over(ReceiveRequest& receive, const TagInfo& info,
                                       Bytes message) {
  if (info.length <= receive.data.one.size() || check_room(receive, info)) [[likely]] {
    scatter(receive.data, message);
    connection_->hub().finish(receive, info);
  }
}

bool MessageReceiver::check_room(ReceiveRequest& receive, const TagInfo& info) {
  const std::uint64_t room = receive.data.size();
  if (info.length > room) {
    const Error cause(Errc::truncated,
                      fmt::format("a message of {} bytes with tag {:#x} does not fit in {} bytes",
                                  info.length, info.tag, room),
                      info.sender, info.length);
    connection_->hub().fail(receive, connection_->describe("tag_recv from", cause));
  }
  return info.length <= room;
}

void MessageReceiver::bind(InboundMessage& message, ReceiveRequest& receive) noexcept {
  receive.Hook<InOrder>::unlink();
  receive.inbound = &message;
  message.receiver = this;
  message.receive = &receive;
  ++arriving_;
}

void MessageReceiver::fetch(InboundMessage& message, ReceiveRequest& receive) {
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
    message.fetch = std::make_unique<Fetch>(*dma, message);
    dma->submit(*message.fetch);
    connection.want_to_send();
  } else {
    connection.control(frame(FrameType::ready, message.id));
    connection.stay_awake();
  }
}

void MessageReceiver::on_fetched(InboundMessage& message, DmaJob::End end) {
  if (end == DmaJob::End::moved) {
    complete(message);
  } else {
    message.fetch.reset();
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

void MessageReceiver::complete(InboundMessage& message) {
  ReceiveRequest& receive = *message.receive;
  const TagInfo info = message.info;
  if (message.id != 0) {
    connection_->control(frame(FrameType::done, message.id));
    // An active message has counted when its header came.
    connection_->counts().messages_received += receive.is_fetch() ? 0U : 1U;
    connection_->counts().bytes_received += info.length;
    connection_->count_moved(path_of(message), info.length);
  }
  forget(message);
  connection_->hub().finish(receive, info);
}

void MessageReceiver::withdraw(InboundMessage& message) {
  if (message.id != 0) {
    connection_->control(frame(FrameType::done, message.id, 0, flag::aborted));
  }
  forget(message);
}

void MessageReceiver::give_up(InboundMessage& message, const Error& cause) {
  ReceiveRequest* receive = message.receive;
  const bool begun =
      message.landed != 0 || (message.pull && message.pull->stop()) || message.touched;
  forget(message);
  if (receive == nullptr) {
    return;
  }
  if (begun || receive->is_fetch()) {
    connection_->hub().fail(*receive,
                            connection_->describe(fmt::format("{} from", receive->name()), cause));
  } else {
    connection_->hub().post(*receive);
  }
}

void MessageReceiver::forget(InboundMessage& message) {
  message.fetch.reset();
  if (landing_ == &message) {
    landing_ = nullptr;
  }
  if (message.receive != nullptr) {
    std::exchange(message.receive, nullptr)->inbound = nullptr;
    --arriving_;
    connection_->review_barriers();
  }
  if (message.parcel != nullptr) {
    connection_->hub().waiting().remove(*message.parcel);
    connection_->release(announce_cost);
  }
  if (message.letter != nullptr) {
    message.letter->drop();
  }
  if (const std::uint64_t id = message.id; id != 0) {
    announced_.erase(id);
  }
}

void MessageReceiver::drop_unmatched() {
  for (auto place = announced_.begin(); place != announced_.end();) {
    if (InboundMessage& message = place++->second; message.receive == nullptr) {
      forget(message);
    }
  }
}

void MessageReceiver::drop_all(const Error& cause) {
  drop_unmatched();
  if (filling_ != nullptr) {
    connection_->release(std::exchange(filling_, nullptr)->info.length + eager_overhead);
  }
  std::vector<InboundMessage*> matched;
  for (auto& [id, message] : announced_) {
    matched.push_back(&message);
  }
  if (eager_.receive != nullptr) {
    matched.push_back(&eager_);
  }
  // Receives that are posted again take the waiting messages in their old order.
  std::ranges::sort(matched, {}, [](const InboundMessage* message) {
    return message->receive != nullptr ? message->receive->sequence : 0;
  });
  for (InboundMessage* message : matched) {
    give_up(*message, cause);
  }
}

}  // namespace verbline::detail
