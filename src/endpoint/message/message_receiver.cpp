#include "endpoint/message/message_receiver.hpp"

#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"
#include "memory/sg_list.hpp"

// Receives eager messages, and matches tagged messages with their receives.

namespace verbline::detail {

bool MessageReceiver::on_eager(const FrameHeader& header, Bytes payload) {
  // The commonest case, kept free of calls: a complete eager message that matches the oldest
  // receive.
  Connection& connection = *connection_;
  WorkerTables& tables = connection.tables();
  auto* receive = static_cast<ReceiveRequest*>(tables.tags().posted().head());
  const TagInfo info{.tag = header.word, .length = header.size, .sender = connection.id()};
  const std::size_t cost = eager_cost(info.length);
  if (receive == nullptr || !matches(receive->filter, info) || payload.size() != info.length ||
      info.length > receive->data.one.size() || !connection.credits().allows_message(cost) ||
      !bound_.empty()) [[unlikely]] {
    return match_eager(header, payload);
  }
  std::byte* buffer = receive->data.one.data();
  connection.credits().rx(CreditKind::messages).spend_covered(cost);
  connection.stats().note_message_received(info.length);
  connection.recv_in_place().note_matched();
  tables.tags().posted().pop_head();
  receive->arrival = tables.next_arrival();
  // The receive can be finished before the copy, because its task runs only after this poll.
  tables.tags().finish(*receive, info);
  copy_bytes(buffer, payload);
  return true;
}

[[gnu::noinline]] bool MessageReceiver::match_eager(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  WorkerTables& tables = connection.tables();
  const TagInfo info{.tag = header.word, .length = header.size, .sender = connection.id()};
  connection.credits().check(CreditKind::messages, eager_cost(info.length));
  auto* receive = static_cast<ReceiveRequest*>(tables.tags().posted().take(info));
  if (receive == nullptr || payload.size() != info.length) {
    return begin_eager(info, payload, receive);
  }
  connection.credits().rx(CreditKind::messages).spend_covered(eager_cost(info.length));
  connection.stats().note_message_received(info.length);
  connection.recv_in_place().note_matched();
  deliver_eager(*receive, info, tables.next_arrival(), payload);
  return true;
}

bool MessageReceiver::begin_eager(const TagInfo& info, Bytes payload, ReceiveRequest* receive) {
  Connection& connection = *connection_;
  if (receive == nullptr &&
      connection_->recv_in_place().expects_receives(connection.loop().tick())) {
    leave_in_link();
    return false;
  }
  RxCredits& credits = connection.credits().rx(CreditKind::messages);
  credits.spend_covered(eager_cost(info.length));
  credits.reserve_in_progress(eager_cost(info.length));
  eager_is_open_ = true;
  eager_.info = info;
  eager_.arrival = connection.tables().next_arrival();
  eager_.cursor = {};
  eager_.received = 0;
  if (receive == nullptr) {
    stage(eager_);
    rx_message_ = &eager_;
  } else if (check_room(*receive, info)) {
    bind(eager_, *receive);
    rx_message_ = &eager_;
    connection.stall_detector().watch();
  }
  connection.rx_state().begin(this, info.length, payload);
  return true;
}

/// Lets the next receive take the current frame directly from the link, unless the frame might then
/// overtake a message that is still being transferred.
void MessageReceiver::leave_in_link() noexcept {
  if (bound_.empty()) {
    connection_->tables().paused_connection = connection_;
  }
}

MutableBytes MessageReceiver::space() {
  return rx_message_ != nullptr ? next_span(rx_message_->buffers(), rx_message_->cursor)
                                : MutableBytes();
}

void MessageReceiver::placed(std::size_t count) {
  rx_message_->cursor.offset += count;
  rx_message_->received += count;
}

void MessageReceiver::frame_ended() {
  InboundMessage* message = std::exchange(rx_message_, nullptr);
  if (eager_is_open_) {
    end_eager();
  } else if (message != nullptr && message->received == message->info.length) {
    connection_->recv_in_place().note_matched();
    on_payload_received(*message);
  }
}

void MessageReceiver::end_eager() {
  Connection& connection = *connection_;
  eager_is_open_ = false;
  connection.credits().rx(CreditKind::messages).reserve_in_progress(0);
  connection.stats().note_message_received(eager_.info.length);
  if (ReceiveRequest* receive = unbind(eager_)) {
    connection_->recv_in_place().note_matched();
    note_overtaking(eager_.info, bound_.last());
    receive->arrival = eager_.arrival;
    connection.tables().tags().finish(*receive, eager_.info);
  } else if (eager_.staging != nullptr) {
    // A receive may have been posted while the staging buffer was being filled.
    TagDesc& desc = *eager_.staging.release();
    match_or_queue(desc);
    connection.credits().release(CreditKind::messages, eager_.staging_cost);
  }
}

/// Gives a tagged message to the oldest receive that matches, or queues it as unexpected. This
/// takes ownership of an eager descriptor. A rendezvous descriptor belongs to its `PendingRts`.
void MessageReceiver::match_or_queue(TagDesc& desc) {
  WorkerTables& tables = connection_->tables();
  if (TagRequest* receive = tables.tags().posted().take(desc.info())) {
    match(desc, static_cast<ReceiveRequest&>(*receive));
    return;
  }
  tables.tags().add_unexpected(desc);
  note_queued(desc);
  ++connection_->stats().counts().unexpected_messages;
  if (!connection_->is_stalled()) {
    tables.tags().yield_stalled_receives();
  }
}

void MessageReceiver::deliver(TagDesc& desc, ReceiveRequest& receive) {
  dequeue(desc);
  match(desc, receive);
}

void MessageReceiver::match(TagDesc& desc, ReceiveRequest& receive) {
  if (desc.pending_rts != nullptr) {
    match_rts(*desc.pending_rts, desc.info(), receive);
    return;
  }
  const TagDesc::Owner owner(&desc);
  connection_->recv_in_place().note_matched();
  deliver_eager(receive, {.tag = desc.tag, .length = desc.size, .sender = connection_->id()},
                desc.arrival, desc.bytes());
}

namespace {

/// The kind and the amount of credit that an unexpected message holds of its sender's quota.
std::pair<CreditKind, std::size_t> charge_for(const UnexpectedMsg& message) noexcept {
  const std::size_t size = message.is_active ? static_cast<const AmDesc&>(message).bytes().size()
                                             : static_cast<const TagDesc&>(message).size;
  return message.pending_rts != nullptr ? std::pair(CreditKind::rndv, rts_cost + size)
                                        : std::pair(CreditKind::messages, eager_cost(size));
}

}  // namespace

void MessageReceiver::note_queued(UnexpectedMsg& message) noexcept {
  const auto [kind, cost] = charge_for(message);
  connection_->credits().hold(kind, cost);
  if (message.pending_rts == nullptr) {
    unexpected_eager_.push_back(message);
  } else if (message.is_overflow) {
    overflow_.push_back(message);
    connection_->want_to_send();
  }
}

void MessageReceiver::note_dequeued(const UnexpectedMsg& message) noexcept {
  if (message.pending_rts != nullptr && message.is_overflow) {
    // The next overflow message may need less room.
    connection_->want_to_send();
  }
  const auto [kind, cost] = charge_for(message);
  connection_->credits().release(kind, cost);
}

void MessageReceiver::dequeue(UnexpectedMsg& message) noexcept {
  connection_->tables().queue_of(message).remove(message);
  note_dequeued(message);
}

void MessageReceiver::discard(UnexpectedMsg& message) {
  if (message.pending_rts != nullptr) {
    send_ats(*message.pending_rts);
  } else {
    destroy_descriptor(message);
  }
}

void MessageReceiver::destroy_descriptor(UnexpectedMsg& message) {
  if (message.is_queued()) {
    dequeue(message);
  }
  if (message.is_active) {
    static_cast<AmDesc&>(message).drop();
  } else {
    PayloadDeleter()(static_cast<TagDesc*>(&message));
  }
}

void MessageReceiver::discard_unread() {
  while (UnexpectedMsg* message = unexpected_eager_.first()) {
    destroy_descriptor(*message);
  }
}

inline void MessageReceiver::deliver_eager(ReceiveRequest& receive, const TagInfo& info,
                                           std::uint64_t arrival, Bytes message) {
  if (!bound_.empty()) [[unlikely]] {
    note_overtaking(info, bound_.last());
  }
  if (info.length <= receive.data.one.size() || check_room(receive, info)) [[likely]] {
    scatter(receive.data, message);
    receive.arrival = arrival;
    connection_->tables().tags().finish(receive, info);
  }
}

bool MessageReceiver::check_room(ReceiveRequest& receive, const TagInfo& info) {
  const std::uint64_t room = receive.data.size();
  if (info.length > room) {
    const Error cause(Errc::truncated,
                      fmt::format("a message of {} bytes with tag {:#x} does not fit in {} bytes",
                                  info.length, info.tag, room),
                      info.sender, info.length);
    connection_->tables().tags().fail(receive, connection_->describe("tag_recv from", cause));
  }
  return info.length <= room;
}

void MessageReceiver::bind(InboundMessage& message, ReceiveRequest& receive) noexcept {
  receive.Hook<InOrder>::unlink();
  receive.inbound = &message;
  message.receiver = this;
  message.receive = &receive;
  ++arriving_;
  if (!receive.is_fetch()) {
    message.binding = ++bindings_;
    message.is_overtaken = false;
    bound_.push_back(message);
    connection_->tables().forbid_taking_from(*connection_);
  }
  connection_->disconnect().note_match();
  if (connection_->is_stalled() && !Hook<Stalled>::linked()) [[unlikely]] {
    connection_->tables().tags().stalled().push_back(*this);
  }
}

/// Detaches `message` from its receive, and returns that receive, or null if it had none.
ReceiveRequest* MessageReceiver::unbind(InboundMessage& message) noexcept {
  ReceiveRequest* receive = std::exchange(message.receive, nullptr);
  if (receive != nullptr) {
    receive->inbound = nullptr;
    message.Hook<Bound>::unlink();
    --arriving_;
    connection_->requests().review_barriers();
  }
  return receive;
}

}  // namespace verbline::detail
