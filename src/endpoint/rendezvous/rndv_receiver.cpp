#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "endpoint/connection.hpp"
#include "endpoint/tag/tag_receive.hpp"
#include "endpoint/worker_tables.hpp"
#include "memory/sg_list.hpp"

// Matches a rendezvous message with its receive, and then gets the payload: by a copy, by an
// RDMA read, or in `data` frames.

namespace verbline::detail {
namespace {

Error cancelled_by_sender() {
  return make_error(Errc::aborted, "the sender cancelled the message part-way");
}

}  // namespace

AsyncRndvGet::AsyncRndvGet(BulkPath& path, InboundMessage& message) noexcept
    : MessageTransfer(Direction::from_peer, message.pending_rts->source, message.buffers(), 0,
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
  return rts_by_id_ ? rts_by_id_->find(id, [id](const PendingRts& each) { return each.id == id; })
                    : nullptr;
}

PendingRts* MessageReceiver::accept_rts(const Rts& rts, std::size_t cost) {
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
  if (!rts_by_id_) {
    rts_by_id_.emplace(SeededHash());
  }
  auto pending_rts = std::make_unique<PendingRts>();
  pending_rts->id = rts.id;
  pending_rts->length = rts.length;
  pending_rts->source = rts.source;
  rts_by_id_->push_back(*pending_rts);
  return pending_rts.release();
}

void MessageReceiver::on_rts(const FrameHeader& header, const Rts& rts) {
  Connection& connection = *connection_;
  TagDesc::Owner owner =
      TagDesc::create(connection, header.word, connection.tables().next_arrival(), 0);
  if (PendingRts* pending_rts = accept_rts(rts, rts_cost)) {
    TagDesc& desc = *owner.release();
    desc.is_overflow =
        (header.flags & flag::overflow) != 0 && rts.length <= connection.traits().eager_limit;
    desc.pending_rts = pending_rts;
    pending_rts->message = &desc;
    match_or_queue(desc);
  }
}

void MessageReceiver::on_data(const FrameHeader& header, Bytes payload) {
  const PendingRts* pending_rts = find(header.word);
  InboundMessage* message = pending_rts != nullptr ? pending_rts->inbound.get() : nullptr;
  const bool is_first = (header.flags & flag::first) != 0;
  rx_message_ = nullptr;
  // Any other `data` frame is discarded, because it may have been in flight since before a `pause`.
  if (message != nullptr && message->cts_sent && (is_first || message->has_begun)) {
    if ((is_first && message->has_begun) ||
        header.size > message->info.length - message->received) {
      violation("it sent bytes of a message that were not asked for");
    }
    message->has_begun = true;
    rx_message_ = message;
    if (message->receive == nullptr && message->staging == nullptr) {
      stage_or_pause(*message);
    }
  }
  connection_->rx_state().begin(this, header.size, payload);
}

void MessageReceiver::on_cancel(std::uint64_t id) {
  connection_->stats().note_received();
  if (PendingRts* pending_rts = find(id)) {
    drop_without_waiting(*pending_rts);
  }
}

void MessageReceiver::drop_without_waiting(PendingRts& pending_rts) {
  if (InboundMessage* message = pending_rts.inbound.get();
      message != nullptr && message->async_get && !message->async_get->stop()) {
    // Only the buffer that the device is writing to has to wait.
    message->is_cancelled = true;
    drop_descriptor(pending_rts);
    if (message->staging != nullptr && message->receive != nullptr &&
        !message->receive->is_fetch()) {
      connection_->tables().tags().post(*unbind(*message));
    }
  } else {
    drop_cancelled(pending_rts);
  }
}

void MessageReceiver::drop_cancelled(PendingRts& pending_rts) {
  if (ReceiveRequest* receive = abort_transfer(pending_rts, cancelled_by_sender())) {
    connection_->tables().tags().post(*receive);
  }
}

InboundMessage& MessageReceiver::inbound_of(PendingRts& pending_rts) {
  if (pending_rts.inbound == nullptr) {
    pending_rts.inbound = std::make_unique<InboundMessage>();
    InboundMessage& message = *pending_rts.inbound;
    message.receiver = this;
    message.pending_rts = &pending_rts;
    message.info = {.tag = 0, .length = pending_rts.length, .sender = connection_->id()};
  }
  if (const UnexpectedMsg* unexpected = pending_rts.message) {
    pending_rts.inbound->info.tag = unexpected->tag;
    pending_rts.inbound->arrival = unexpected->arrival;
  }
  return *pending_rts.inbound;
}

void MessageReceiver::match_rts(PendingRts& pending_rts, const TagInfo& info,
                                ReceiveRequest& receive) {
  if (!check_room(receive, info)) {
    send_ats(pending_rts);
    return;
  }
  InboundMessage& message = inbound_of(pending_rts);
  bind(message, receive);
  if (message.received == info.length) {
    complete(message);
  } else if (!message.is_transferring()) {
    start_transfer(message);
  }
}

void MessageReceiver::start_transfer(InboundMessage& message) {
  Connection& connection = *connection_;
  const RemoteKey source = message.pending_rts->source;
  PeerBuffer attached = connection.message_regions().attach(source, message.info.length, false);
  BulkPath* path = attached.path;
  if (path == nullptr) {
    send_cts(message);
    return;
  }
  message.path = path->access_path();
  if (!path->is_synchronous()) {
    message.async_get = std::make_unique<AsyncRndvGet>(*path, message);
    path->submit(*message.async_get);
    connection.want_to_send();
    return;
  }
  RndvGet& get =
      message.get.emplace(std::move(attached), source, message.buffers(), message.info.length);
  if (!get.chooses_method()) {
    start_copying(message);
  }
  getting_.push_back(message);
  connection.want_to_work();
}

void MessageReceiver::start_copying(InboundMessage& message) {
  Connection& connection = *connection_;
  // `put_assist` frames must not pile up for a sender that does not read them.
  const RemoteKey buffer =
      message.get->start(connection.message_regions(), !connection.tx_queue().has_control());
  if (buffer.key != 0) {
    connection.control(frame(FrameType::put_assist, message.pending_rts->id), bytes_of(buffer));
  }
}

void MessageReceiver::send_cts(InboundMessage& message) {
  Connection& connection = *connection_;
  stop_transfer(message);
  message.pending_rts->source = {};
  message.path = AccessPath::framed;
  message.cts_sent = true;
  ++awaiting_data_;
  connection.control(frame(FrameType::cts, message.pending_rts->id));
  connection.stay_awake();
  connection.stall_detector().watch();
}

/// Stops the transfer. Once this returns, nothing writes to the message's buffers.
void MessageReceiver::stop_transfer(InboundMessage& message) noexcept {
  if (message.get) {
    message.Hook<>::unlink();
    message.touched |= message.get->stop();
    message.get.reset();
  }
  message.async_get.reset();
  message.stop_reason.reset();
  awaiting_data_ -= std::exchange(message.cts_sent, false) ? 1U : 0U;
  if (rx_message_ == &message) {
    rx_message_ = nullptr;
  }
}

void MessageReceiver::on_async_get(InboundMessage& message, TransferResult result) {
  if (message.stop_reason) {
    cancel_now(connection_->tables(), *message.receive, *message.stop_reason);
  } else if (message.is_cancelled) {
    drop_cancelled(*message.pending_rts);
  } else {
    result == TransferResult::moved ? on_payload_received(message) : send_cts(message);
  }
}

bool MessageReceiver::work() {
  const bool any = !getting_.empty();
  // While the sender finishes its part of one message, this side starts on the next message.
  for (InboundMessage* message = getting_.first(); message != nullptr;) {
    InboundMessage* next = getting_.after(*message);
    if (!message->get->is_started()) {
      start_copying(*message);
    }
    switch (message->get->step()) {
      case RndvGet::Step::waiting:
        break;
      case RndvGet::Step::copied:
        return true;
      case RndvGet::Step::complete:
        message->get->note_complete();
        on_payload_received(*message);
        return true;
      case RndvGet::Step::revoked:
        drop_cancelled(*message->pending_rts);
        return true;
      case RndvGet::Step::failed:
        send_cts(*message);
        return true;
    }
    message = next;
  }
  return any;
}

void MessageReceiver::on_payload_received(InboundMessage& message) {
  const UnexpectedMsg* unread = message.pending_rts->message;
  if (message.receive != nullptr) {
    complete(message);
  } else if (unread != nullptr && unread->is_overflow) {
    convert_to_eager(*message.pending_rts);
  } else {
    // The payload is staged. No ATS is sent until a receive matches, so the send can still be
    // cancelled.
    stop_transfer(message);
    message.received = message.info.length;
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
  send_ats(*message.pending_rts);
  connection_->tables().tags().finish(receive, info);
}

void MessageReceiver::count_received(const InboundMessage& message, bool is_active) noexcept {
  // An active message was counted when its header arrived.
  connection_->stats().counts().messages_received += is_active ? 0U : 1U;
  connection_->stats().counts().bytes_received += message.info.length;
  connection_->stats().count_moved(message.path, message.info.length);
}

/// Sends the ATS, which completes the send, and destroys `pending_rts`.
void MessageReceiver::send_ats(PendingRts& pending_rts) {
  connection_->control(frame(FrameType::ats, pending_rts.id));
  destroy_rts(pending_rts);
}

/// Stops the transfer. Returns the message's receive if that can be posted again. A fetch, or a
/// receive whose buffer may have been written, fails instead.
ReceiveRequest* MessageReceiver::abort_transfer(InboundMessage& message, const Error& cause) {
  stop_transfer(message);
  const bool has_written = message.staging == nullptr && (message.received != 0 || message.touched);
  ReceiveRequest* receive = unbind(message);
  if (receive == nullptr || (!has_written && !receive->is_fetch())) {
    return receive;
  }
  connection_->tables().tags().fail(
      *receive, connection_->describe(fmt::format("{} from", receive->name()), cause));
  return nullptr;
}

ReceiveRequest* MessageReceiver::abort_transfer(PendingRts& pending_rts, const Error& cause) {
  ReceiveRequest* receive =
      pending_rts.inbound ? abort_transfer(*pending_rts.inbound, cause) : nullptr;
  destroy_rts(pending_rts);
  return receive;
}

/// Destroys a `PendingRts` that has no receive, together with its descriptor and staging buffer.
void MessageReceiver::destroy_rts(PendingRts& pending_rts) {
  const std::unique_ptr<PendingRts> owner(&pending_rts);
  rts_by_id_->remove(pending_rts);
  if (InboundMessage* inbound = pending_rts.inbound.get()) {
    stop_transfer(*inbound);
    if (inbound->staging != nullptr) {
      connection_->credits().release(CreditKind::messages, inbound->staging_cost);
    }
  }
  drop_descriptor(pending_rts);
}

void MessageReceiver::drop_descriptor(PendingRts& pending_rts) {
  if (pending_rts.message != nullptr) {
    destroy_descriptor(*pending_rts.message);
    pending_rts.message = nullptr;
  }
}

void MessageReceiver::drop_unmatched() {
  if (rts_by_id_) {
    rts_by_id_->for_each([this](PendingRts& each) {
      if (each.inbound == nullptr || each.inbound->receive == nullptr) {
        drop_without_waiting(each);
      }
    });
  }
}

void MessageReceiver::drop_all(const Error& cause) {
  std::vector<ReceiveRequest*> receives{abort_transfer(eager_, cause)};
  eager_is_open_ = false;
  if (std::exchange(eager_.staging, nullptr) != nullptr) {
    connection_->credits().release(CreditKind::messages, eager_.staging_cost);
  }
  if (rts_by_id_) {
    rts_by_id_->for_each(
        [&](PendingRts& each) { receives.push_back(abort_transfer(each, cause)); });
    rts_by_id_.reset();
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
