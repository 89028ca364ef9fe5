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
  walk(buffers, cursor, to.size(), SIZE_MAX, [&](MutableBytes part) {
    copy_bytes(to.data(), part);
    to = to.subspan(part.size());
  });
}

}  // namespace

/// What a rendezvous message would take of the budget if it had been sent eagerly.
std::size_t MessageReceiver::whole_cost(const PendingRts& pending) const noexcept {
  const UnexpectedMsg* message = pending.message;
  const std::size_t header = message != nullptr && message->is_active
                                 ? static_cast<const AmDesc*>(message)->header().size()
                                 : 0;
  return eager_cost(header + pending.length);
}

/// Gives the message a staging buffer, and copies into it the bytes that its receive has got so
/// far. Returns false if the budget has no room. An eager message always has room.
bool MessageReceiver::stage(InboundMessage& message) {
  Connection& connection = *connection_;
  RxCredits& credits = connection.credits().rx(CreditKind::messages);
  const std::size_t length = message.info.length;
  const bool is_eager = message.pending == nullptr;
  const std::size_t cost = is_eager ? eager_cost(length) : whole_cost(*message.pending);
  if (is_eager) {
    message.staging = TagDesc::create(connection, message.info.tag, message.arrival, length);
    credits.reserve_in_progress(0);
    credits.hold(cost);
  } else if (length > CreditPools::endless || !credits.try_hold(cost)) {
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
  if (message.landed != 0) {
    gather(message.staging_bytes.first(message.landed), message.receive->data.list());
  }
  message.cursor = {.index = 0, .offset = message.landed};
  return true;
}

/// Stages a message whose `data` frames have begun to arrive. If there is no room, this pauses the
/// sender, and a later receive restarts the transfer.
void MessageReceiver::stage_or_pause(InboundMessage& message) {
  if (!stage(message)) {
    PendingRts& pending = *message.pending;
    connection_->control(frame(FrameType::pause, pending.id));
    stop_moving(message);
    unbind(message);
    pending.inbound.reset();
  }
}

void MessageReceiver::withdraw(InboundMessage& message) {
  PendingRts* pending = message.pending;
  if (pending == nullptr) {
    stage(message);
    unbind(message);
    return;
  }
  if (message.staging != nullptr || (message.is_asked_for && !message.has_begun)) {
    unbind(message);
  } else if (message.is_asked_for) {
    stage_or_pause(message);
    if (pending->inbound != nullptr) {
      unbind(message);
    }
  } else {
    stop_moving(message);
    unbind(message);
    if (message.touched && stage(message)) {
      start_moving(message);
    } else {
      pending->inbound.reset();
    }
  }
  if (pending->inbound != nullptr) {
    // Nothing has been written to the buffer of the next receive.
    message.touched = false;
  }
  if (pending->message != nullptr) {
    offer(*static_cast<TagDesc*>(pending->message));
  }
}

void MessageReceiver::take_back(const ReceiveRequest& receive) {
  TagDesc::Owner desc =
      TagDesc::create(*connection_, receive.info.tag, receive.arrival, receive.info.length);
  gather(desc->bytes(), receive.data.list());
  offer(*desc.release());
}

void MessageReceiver::stage_overflow() {
  std::size_t awaited = 0;
  while (UnexpectedMsg* oldest = overflow_.first()) {
    PendingRts& pending = *oldest->pending_rts;
    InboundMessage& message = inbound_of(pending);
    if (message.staging == nullptr && !stage(message)) {
      awaited = whole_cost(pending);
      break;
    }
    oldest->unlink();
    if (message.landed == message.info.length) {
      make_whole(pending);
    } else if (!message.is_moving()) {
      start_moving(message);
    }
  }
  awaits_room_ = awaited != 0;
  connection_->credits().rx(CreditKind::messages).await_room(awaited);
}

/// Turns an unexpected rendezvous message, whose payload is completely staged, into an unexpected
/// eager message, and sends the ATS.
void MessageReceiver::make_whole(PendingRts& pending) {
  InboundMessage& inbound = *pending.inbound;
  UnexpectedMsg& old = *pending.message;
  UnexpectedMsg* whole = nullptr;
  if (old.is_active) {
    whole = &AmDesc::create(*connection_, static_cast<AmId>(old.tag), old.arrival,
                            static_cast<AmDesc&>(old).header(), inbound.staging_bytes);
  } else {
    whole = inbound.staging.release();
  }
  connection_->tables().queue_of(old).replace(old, *whole);
  note_queued(*whole);
  note_dequeued(old);
  inbound.staging.reset();
  connection_->credits().release(CreditKind::messages, inbound.staging_cost);
  count_received(inbound, old.is_active);
  acknowledge(pending);
}

}  // namespace verbline::detail
