#include <new>
#include <utility>

#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"
#include "protocol/hub.hpp"

// How a message lands without a receive: because its receive was cancelled, or because it was
// announced for want of credit and there is room for it now.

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

/// What an announced message would take of the budget if it had come whole.
std::size_t MessageReceiver::whole_cost(const Announcement& announcement) const noexcept {
  const UnexpectedMsg* message = announcement.message;
  const std::size_t header = message != nullptr && message->is_active
                                 ? static_cast<const Letter*>(message)->header().size()
                                 : 0;
  return eager_cost(header + announcement.length);
}

/// Gives the message a staging buffer, with the bytes that have landed in its receive. Returns
/// false if there is no room, which there always is for an eager message.
bool MessageReceiver::stage(InboundMessage& message) {
  Connection& connection = *connection_;
  RxCredits& credits = connection.rx(CreditKind::messages);
  const std::size_t length = message.info.length;
  const bool is_eager = message.announcement == nullptr;
  const std::size_t cost = is_eager ? eager_cost(length) : whole_cost(*message.announcement);
  if (is_eager) {
    message.staging = Parcel::create(connection, message.info.tag, message.arrival, length);
    credits.set_landing(0);
    credits.hold(cost);
  } else if (length > Budget::endless || !credits.try_hold(cost)) {
    return false;
  } else {
    try {
      message.staging = Parcel::create(connection, message.info.tag, message.arrival, length);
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

/// For a message whose frames have begun to come. Without room, a later receive starts it again.
void MessageReceiver::stage_or_pause(InboundMessage& message) {
  if (!stage(message)) {
    Announcement& announcement = *message.announcement;
    connection_->control(frame(FrameType::pause, announcement.id));
    stop_moving(message);
    unbind(message);
    announcement.inbound.reset();
  }
}

void MessageReceiver::withdraw(InboundMessage& message) {
  Announcement* announcement = message.announcement;
  if (announcement == nullptr) {
    stage(message);
    unbind(message);
    return;
  }
  if (message.staging != nullptr || (message.is_asked_for && !message.has_begun)) {
    unbind(message);
  } else if (message.is_asked_for) {
    stage_or_pause(message);
    if (announcement->inbound != nullptr) {
      unbind(message);
    }
  } else {
    stop_moving(message);
    unbind(message);
    if (message.touched && stage(message)) {
      start_moving(message);
    } else {
      announcement->inbound.reset();
    }
  }
  if (announcement->inbound != nullptr) {
    // The next receive has a buffer of its own.
    message.touched = false;
  }
  if (announcement->message != nullptr) {
    offer(*static_cast<Parcel*>(announcement->message));
  }
}

void MessageReceiver::take_back(const ReceiveRequest& receive) {
  Parcel::Owner parcel =
      Parcel::create(*connection_, receive.info.tag, receive.arrival, receive.info.length);
  gather(parcel->bytes(), receive.data.list());
  offer(*parcel.release());
}

void MessageReceiver::stage_overflow() {
  std::size_t awaited = 0;
  while (UnexpectedMsg* oldest = overflow_.first()) {
    Announcement& announcement = *oldest->announced;
    InboundMessage& message = inbound_of(announcement);
    if (message.staging == nullptr && !stage(message)) {
      awaited = whole_cost(announcement);
      break;
    }
    oldest->unlink();
    if (message.landed == message.info.length) {
      make_whole(announcement);
    } else if (!message.is_moving()) {
      start_moving(message);
    }
  }
  awaits_room_ = awaited != 0;
  connection_->rx(CreditKind::messages).await_room(awaited);
}

/// Turns a queued announcement, whose payload is all in its staging buffer, into a whole message.
void MessageReceiver::make_whole(Announcement& announcement) {
  InboundMessage& inbound = *announcement.inbound;
  UnexpectedMsg& old = *announcement.message;
  UnexpectedMsg* whole = nullptr;
  if (old.is_active) {
    whole = &Letter::create(*connection_, static_cast<AmId>(old.tag), old.arrival,
                            static_cast<Letter&>(old).header(), inbound.staging_bytes);
  } else {
    whole = inbound.staging.release();
  }
  connection_->hub().queue_of(old).replace(old, *whole);
  note_queued(*whole);
  note_dequeued(old);
  inbound.staging.reset();
  connection_->release(CreditKind::messages, inbound.staging_cost);
  count_received(inbound, old.is_active);
  acknowledge(announcement);
}

}  // namespace verbline::detail
