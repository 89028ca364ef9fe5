#include <new>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"
#include "memory/sg_list.hpp"

// Receives a message into a staging buffer when it has no receive: either its receive was
// cancelled, or it is an overflow message for which the budget has room now.

namespace verbline::detail {
namespace {

/// Fills `to` from the start of `buffers`.
void gather(MutableBytes to, std::span<const MutableBytes> buffers) noexcept {
  Cursor cursor;
  for_each_part(buffers, cursor, to.size(), SIZE_MAX, [&](MutableBytes part) {
    copy_bytes(to.data(), part);
    to = to.subspan(part.size());
  });
}

}  // namespace

/// What a rendezvous message would take of the budget if it had been sent eagerly.
std::size_t MessageReceiver::cost_as_eager(const PendingRts& pending_rts) const noexcept {
  const UnexpectedMsg* message = pending_rts.message;
  const std::size_t header = message != nullptr && message->is_active
                                 ? static_cast<const AmDesc*>(message)->header().size()
                                 : 0;
  return eager_cost(header + pending_rts.length);
}

/// Gives the message a staging buffer, and copies into it the bytes that its receive has got so
/// far. Returns false if the budget has no room. An eager message always has room.
bool MessageReceiver::stage(InboundMessage& message) {
  Connection& connection = *connection_;
  RxCredits& credits = connection.credits().rx(CreditKind::messages);
  const std::size_t length = message.info.length;
  const bool is_eager = message.pending_rts == nullptr;
  const std::size_t cost = is_eager ? eager_cost(length) : cost_as_eager(*message.pending_rts);
  if (is_eager) {
    message.staging = TagDesc::create(connection, message.info.tag, message.arrival, length);
    credits.reserve_in_progress(0);
    credits.hold(cost);
  } else if (length > CreditPools::unlimited || !credits.try_hold(cost)) {
    return false;
  } else {
    try {
      message.staging = TagDesc::create(connection, message.info.tag, message.arrival, length);
    } catch (const std::bad_alloc&) {
      credits.release(cost);
      return false;
    }
  }
  message.staging_bytes = message.staging->bytes();
  message.staging_cost = cost;
  if (message.received != 0) {
    gather(message.staging_bytes.first(message.received), message.receive->data.list());
  }
  message.cursor = {.index = 0, .offset = message.received};
  return true;
}

/// Stages a message whose `data` frames have begun to arrive. If there is no room, this pauses the
/// sender, and a later receive restarts the transfer.
void MessageReceiver::stage_or_pause(InboundMessage& message) {
  if (!stage(message)) {
    PendingRts& pending_rts = *message.pending_rts;
    connection_->control(frame(FrameType::pause, pending_rts.id));
    stop_transfer(message);
    unbind(message);
    pending_rts.inbound.reset();
  }
}

bool MessageReceiver::stop_receive(InboundMessage& message, Errc why) noexcept {
  if (message.staging != nullptr || !message.async_get || message.async_get->stop()) {
    return true;
  }
  message.stop_reason = message.stop_reason.value_or(why);
  return false;
}

void MessageReceiver::withdraw(InboundMessage& message) {
  PendingRts* pending_rts = message.pending_rts;
  if (pending_rts == nullptr) {
    stage(message);
    unbind(message);
    return;
  }
  if (message.staging != nullptr || (message.cts_sent && !message.has_begun)) {
    unbind(message);
  } else if (message.cts_sent) {
    stage_or_pause(message);
    if (pending_rts->inbound != nullptr) {
      unbind(message);
    }
  } else {
    stop_transfer(message);
    unbind(message);
    if (message.is_cancelled) {
      destroy_rts(*pending_rts);
      return;
    }
    if (message.touched && stage(message)) {
      start_transfer(message);
    } else {
      pending_rts->inbound.reset();
    }
  }
  if (pending_rts->inbound != nullptr) {
    // Nothing has been written to the buffer of the next receive.
    message.touched = false;
  }
  if (pending_rts->message != nullptr) {
    match_or_queue(*static_cast<TagDesc*>(pending_rts->message));
  }
}

void MessageReceiver::take_back(const ReceiveRequest& receive) {
  TagDesc::Owner desc =
      TagDesc::create(*connection_, receive.info.tag, receive.arrival, receive.info.length);
  gather(desc->bytes(), receive.data.list());
  match_or_queue(*desc.release());
}

void MessageReceiver::stage_overflow() {
  std::size_t awaited = 0;
  while (UnexpectedMsg* oldest = overflow_.first()) {
    PendingRts& pending_rts = *oldest->pending_rts;
    InboundMessage& message = inbound_of(pending_rts);
    if (message.staging == nullptr && !stage(message)) {
      awaited = cost_as_eager(pending_rts);
      break;
    }
    oldest->unlink();
    if (message.received == message.info.length) {
      convert_to_eager(pending_rts);
    } else if (!message.is_transferring()) {
      start_transfer(message);
    }
  }
  awaits_room_ = awaited != 0;
  connection_->credits().rx(CreditKind::messages).await_room(awaited);
}

/// Turns an unexpected rendezvous message, whose payload is completely staged, into an unexpected
/// eager message, and sends the ATS.
void MessageReceiver::convert_to_eager(PendingRts& pending_rts) {
  InboundMessage& inbound = *pending_rts.inbound;
  UnexpectedMsg& old = *pending_rts.message;
  UnexpectedMsg* eager = nullptr;
  if (old.is_active) {
    const auto& desc = static_cast<const AmDesc&>(old);
    eager = &AmDesc::create(*connection_, desc.word(), old.arrival, desc.bytes(),
                            inbound.staging_bytes);
  } else {
    eager = inbound.staging.release();
  }
  connection_->tables().queue_of(old).replace(old, *eager);
  note_queued(*eager);
  note_dequeued(old);
  inbound.staging.reset();
  connection_->credits().release(CreditKind::messages, inbound.staging_cost);
  count_received(inbound, old.is_active);
  send_ats(pending_rts);
}

}  // namespace verbline::detail
