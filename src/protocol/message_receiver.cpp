#include "protocol/message_receiver.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"
#include "protocol/hub.hpp"

// How a short message arrives, and how any lands in its receive or is given up.

namespace verbline::detail {
namespace {

constexpr std::size_t allocator_slack = 2 * cache_line;
static_assert(sizeof(Parcel) + cache_line + (2 * sizeof(List<Parcel>)) <= eager_overhead);
static_assert(sizeof(Parcel) + sizeof(InboundMessage) + allocator_slack <= announce_cost);

AccessPath path_of(const InboundMessage& message) noexcept {
  if (message.pull) {
    return AccessPath::kernel;
  }
  return message.card_read ? AccessPath::device : AccessPath::framed;
}

}  // namespace

bool MessageReceiver::on_eager(const FrameHeader& header, Bytes payload) {
  // The commonest case, kept free of calls: a whole message for the oldest receive.
  Connection& connection = *connection_;
  Hub& hub = connection.hub();
  ReceiveRequest* receive = hub.posted().head();
  const TagInfo info{.tag = header.word, .length = header.size, .sender = connection.id()};
  const std::size_t cost = eager_cost(info.length);
  if (receive == nullptr || !fits(receive->filter, info) || payload.size() != info.length ||
      info.length > receive->data.one.size() || !connection.admits_message(cost)) [[unlikely]] {
    return match_eager(header, payload);
  }
  std::byte* buffer = receive->data.one.data();
  connection.account().spend_covered(cost);
  connection.note_message_received(info.length);
  backlog_.note_matched();
  hub.posted().pop_head();
  // Its task runs only after this poll.
  hub.finish(*receive, info);
  copy_bytes(buffer, payload);
  return true;
}

[[gnu::noinline]] bool MessageReceiver::match_eager(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  const TagInfo info{.tag = header.word, .length = header.size, .sender = connection.id()};
  connection.admit_message(eager_cost(info.length));
  ReceiveRequest* receive = connection.hub().posted().take(info);
  if (receive == nullptr || payload.size() != info.length) {
    return land_eager(info, payload, receive);
  }
  connection.account().spend(eager_cost(info.length));
  connection.note_message_received(info.length);
  backlog_.note_matched();
  hand_over(*receive, info, payload);
  return true;
}

bool MessageReceiver::land_eager(const TagInfo& info, Bytes payload, ReceiveRequest* receive) {
  if (receive == nullptr && backlog_.expects_receives(connection_->loop().tick())) {
    connection_->hub().backlogged = connection_;
    return false;
  }
  Connection& connection = *connection_;
  connection.account().spend(eager_cost(info.length));
  frame_is_eager_ = true;
  eager_.info = info;
  eager_.cursor = {};
  eager_.landed = 0;
  if (receive == nullptr) {
    filling_ = Parcel::create(connection, info, nullptr);
    connection.account().hold(eager_cost(info.length));
  } else if (check_room(*receive, info)) {
    bind(eager_, *receive);
    landing_ = &eager_;
  }
  connection.inflow().begin(this, info.length, payload);
  return true;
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
    backlog_.note_matched();
    complete(*message);
  }
}

void MessageReceiver::file(Parcel::Owner parcel) {
  Hub& hub = connection_->hub();
  // A receive may have been posted while the parcel was being filled.
  if (ReceiveRequest* receive = hub.posted().take(parcel->info)) {
    backlog_.note_matched();
    hand_over(*receive, parcel->info, parcel->bytes());
    connection_->release(eager_cost(parcel->info.length));
  } else {
    hub.shelve(std::move(parcel), parcels_);
    ++connection_->counts().unexpected_messages;
  }
}

void MessageReceiver::deliver(Parcel& parcel, ReceiveRequest& receive) {
  const Parcel::Owner owner = connection_->hub().waiting().remove(parcel);
  if (parcel.announced == nullptr) {
    backlog_.note_matched();
    hand_over(receive, parcel.info, parcel.bytes());
    connection_->release(eager_cost(parcel.info.length));
  } else {
    parcel.announced->parcel = nullptr;
    begin_transfer(*parcel.announced, receive);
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
  message.card_read.reset();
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
    connection_->release(eager_cost(std::exchange(filling_, nullptr)->info.length));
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
