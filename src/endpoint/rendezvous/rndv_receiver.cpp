#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"
#include "memory/sg_list.hpp"

// Matches a rendezvous message with its receive, and then gets the payload: by a kernel copy, by an
// RDMA read, or in `data` frames.

namespace verbline::detail {
namespace {

Error cancelled_by_sender() {
  return make_error(Errc::aborted, "the sender cancelled the message part-way");
}

}  // namespace

AsyncRndvGet::AsyncRndvGet(BulkPath& path, InboundMessage& message) noexcept
    : MessageTransfer(Direction::from_peer, message.pending->source, message.buffers(), 0,
                      message.info.length),
      path_(&path),
      message_(&message) {}

void AsyncRndvGet::advance(std::size_t count) {
  MessageTransfer::advance(count);
  message_->touched = true;
}

void AsyncRndvGet::on_end(TransferResult result) {
  message_->receiver->on_async_get(*message_, result);
}

PendingRts* MessageReceiver::find(std::uint64_t id) const noexcept {
  return pending_ ? pending_->find(id, [id](const PendingRts& each) { return each.id == id; })
                  : nullptr;
}

PendingRts* MessageReceiver::admit(const Rts& rts, std::size_t cost) {
  Connection& connection = *connection_;
  connection.credits().check(CreditKind::rndv, cost);
  RxCredits& credits = connection.credits().rx(CreditKind::rndv);
  credits.spend_covered(cost);
  credits.review();
  if (rts.id == 0 || find(rts.id) != nullptr) {
    violation("it announced a message under an id that is in use");
  }
  if (connection.tx_queue().is_sealed()) {
    return nullptr;
  }
  if (!pending_) {
    pending_.emplace(SeededHash());
  }
  auto pending = std::make_unique<PendingRts>();
  pending->id = rts.id;
  pending->length = rts.length;
  pending->source = rts.source;
  pending_->push_back(*pending);
  return pending.release();
}

void MessageReceiver::on_rts(const FrameHeader& header, const Rts& rts) {
  Connection& connection = *connection_;
  TagDesc::Owner owner =
      TagDesc::create(connection, header.word, connection.tables().next_arrival(), 0);
  if (PendingRts* pending = admit(rts, rts_cost)) {
    TagDesc& desc = *owner.release();
    desc.is_overflow =
        (header.flags & flag::overflow) != 0 && rts.length <= connection.traits().eager_limit;
    desc.pending_rts = pending;
    pending->message = &desc;
    offer(desc);
  }
}

void MessageReceiver::on_data(const FrameHeader& header, Bytes payload) {
  const PendingRts* pending = find(header.word);
  InboundMessage* message = pending != nullptr ? pending->inbound.get() : nullptr;
  const bool is_first = (header.flags & flag::first) != 0;
  current_ = nullptr;
  // Any other `data` frame is discarded, because it may have been in flight since before a `pause`.
  if (message != nullptr && message->is_asked_for && (is_first || message->has_begun)) {
    if ((is_first && message->has_begun) || header.size > message->info.length - message->landed) {
      violation("it sent bytes of a message that were not asked for");
    }
    message->has_begun = true;
    current_ = message;
    if (message->receive == nullptr && message->staging == nullptr) {
      stage_or_pause(*message);
    }
  }
  connection_->rx_state().begin(this, header.size, payload);
}

void MessageReceiver::on_cancel(std::uint64_t id) {
  connection_->stats().note_received();
  if (PendingRts* pending = find(id)) {
    if (ReceiveRequest* receive = give_up(*pending, cancelled_by_sender())) {
      connection_->tables().tags().post(*receive);
    }
  }
}

InboundMessage& MessageReceiver::inbound_of(PendingRts& pending) {
  if (pending.inbound == nullptr) {
    pending.inbound = std::make_unique<InboundMessage>();
    InboundMessage& message = *pending.inbound;
    message.receiver = this;
    message.pending = &pending;
    message.info = {.tag = 0, .length = pending.length, .sender = connection_->id()};
  }
  if (const UnexpectedMsg* of = pending.message) {
    pending.inbound->info.tag = of->tag;
    pending.inbound->arrival = of->arrival;
  }
  return *pending.inbound;
}

void MessageReceiver::begin_transfer(PendingRts& pending, const TagInfo& info,
                                     ReceiveRequest& receive) {
  if (!check_room(receive, info)) {
    acknowledge(pending);
    return;
  }
  InboundMessage& message = inbound_of(pending);
  bind(message, receive);
  if (message.landed == info.length) {
    complete(message);
  } else if (!message.is_moving()) {
    start_moving(message);
  }
}

void MessageReceiver::start_moving(InboundMessage& message) {
  Connection& connection = *connection_;
  RemoteBuffer source{.key = message.pending->source, .size = message.info.length};
  BulkPath* path = connection.bulk_paths().attach(source, MemoryKind::host);
  if (path == nullptr) {
    ask_for_frames(message);
    return;
  }
  message.path = path->access_path();
  if (!path->is_synchronous()) {
    message.async_get = std::make_unique<AsyncRndvGet>(*path, message);
    path->submit(*message.async_get);
    connection.want_to_send();
    return;
  }
  RndvGet& get = message.get.emplace(*path, source.key, message.buffers(), message.info.length);
  // `put_assist` frames must not pile up for a sender that does not read them.
  if (const RemoteKey buffer =
          connection.tx_queue().has_control() ? RemoteKey() : get.start_put_assist();
      buffer.key != 0) {
    connection.control(frame(FrameType::put_assist, message.pending->id), bytes_of(buffer));
  }
  getting_.push_back(message);
  connection.want_to_work();
}

void MessageReceiver::ask_for_frames(InboundMessage& message) {
  Connection& connection = *connection_;
  stop_moving(message);
  message.pending->source = {};
  message.path = AccessPath::framed;
  message.is_asked_for = true;
  ++asked_for_;
  connection.control(frame(FrameType::cts, message.pending->id));
  connection.stay_awake();
  connection.stall_detector().watch();
}

/// Stops the transfer. Once this returns, nothing writes to the message's buffers.
void MessageReceiver::stop_moving(InboundMessage& message) noexcept {
  if (message.get) {
    message.Hook<>::unlink();
    message.touched |= message.get->stop();
    message.get.reset();
  }
  message.async_get.reset();
  asked_for_ -= std::exchange(message.is_asked_for, false) ? 1U : 0U;
  if (current_ == &message) {
    current_ = nullptr;
  }
}

void MessageReceiver::on_async_get(InboundMessage& message, TransferResult result) {
  result == TransferResult::moved ? on_landed(message) : ask_for_frames(message);
}

bool MessageReceiver::work() {
  const bool any = !getting_.empty();
  // While the sender finishes its part of one message, this side starts on the next message.
  for (InboundMessage* message = getting_.first(); message != nullptr;) {
    InboundMessage* next = getting_.after(*message);
    switch (message->get->step()) {
      case RndvGet::Step::waiting:
        break;
      case RndvGet::Step::copied:
        return true;
      case RndvGet::Step::complete:
        on_landed(*message);
        return true;
      case RndvGet::Step::revoked:
        if (ReceiveRequest* receive = give_up(*message->pending, cancelled_by_sender())) {
          connection_->tables().tags().post(*receive);
        }
        return true;
      case RndvGet::Step::failed:
        ask_for_frames(*message);
        return true;
    }
    message = next;
  }
  return any;
}

void MessageReceiver::on_landed(InboundMessage& message) {
  const UnexpectedMsg* unread = message.pending->message;
  if (message.receive != nullptr) {
    complete(message);
  } else if (unread != nullptr && unread->is_overflow) {
    make_whole(*message.pending);
  } else {
    // The payload is staged. No ATS is sent until a receive matches, so the send can still be
    // cancelled.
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
  acknowledge(*message.pending);
  connection_->tables().tags().finish(receive, info);
}

void MessageReceiver::count_received(const InboundMessage& message, bool is_active) noexcept {
  // An active message was counted when its header arrived.
  connection_->stats().counts().messages_received += is_active ? 0U : 1U;
  connection_->stats().counts().bytes_received += message.info.length;
  connection_->stats().count_moved(message.path, message.info.length);
}

/// Sends the ATS, which completes the send, and destroys `pending_rts`.
void MessageReceiver::acknowledge(PendingRts& pending) {
  connection_->control(frame(FrameType::ats, pending.id));
  forget(pending);
}

/// Stops the transfer. Returns the message's receive if that can be posted again. A fetch, or a
/// receive whose buffer may have been written, fails instead.
ReceiveRequest* MessageReceiver::give_up(InboundMessage& message, const Error& cause) {
  stop_moving(message);
  const bool has_written = message.staging == nullptr && (message.landed != 0 || message.touched);
  ReceiveRequest* receive = unbind(message);
  if (receive == nullptr || (!has_written && !receive->is_fetch())) {
    return receive;
  }
  connection_->tables().tags().fail(
      *receive, connection_->describe(fmt::format("{} from", receive->name()), cause));
  return nullptr;
}

ReceiveRequest* MessageReceiver::give_up(PendingRts& pending, const Error& cause) {
  ReceiveRequest* receive = pending.inbound ? give_up(*pending.inbound, cause) : nullptr;
  forget(pending);
  return receive;
}

/// Destroys a `PendingRts` that has no receive, together with its descriptor and staging buffer.
void MessageReceiver::forget(PendingRts& pending) {
  const std::unique_ptr<PendingRts> owner(&pending);
  pending_->remove(pending);
  if (InboundMessage* inbound = pending.inbound.get()) {
    stop_moving(*inbound);
    if (inbound->staging != nullptr) {
      connection_->credits().release(CreditKind::messages, inbound->staging_cost);
    }
  }
  UnexpectedMsg* message = pending.message;
  if (message == nullptr) {
    return;
  }
  if (message->is_queued()) {
    dequeue(*message);
  }
  if (message->is_active) {
    static_cast<AmDesc*>(message)->drop();
  } else {
    PayloadDeleter()(static_cast<TagDesc*>(message));
  }
}

void MessageReceiver::drop_unmatched() {
  if (pending_) {
    pending_->for_each([this](PendingRts& each) {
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
    connection_->credits().release(CreditKind::messages, eager_.staging_cost);
  }
  if (pending_) {
    pending_->for_each([&](PendingRts& each) { receives.push_back(give_up(each, cause)); });
    pending_.reset();
  }
  Hook<Stalled>::unlink();
  // Receives that are posted again take the waiting messages in their old order.
  std::erase(receives, nullptr);
  std::ranges::sort(receives, {}, &ReceiveRequest::sequence);
  for (ReceiveRequest* receive : receives) {
    connection_->tables().tags().post(*receive);
  }
}

}  // namespace verbline::detail
