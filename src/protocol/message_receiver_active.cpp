#include <cstring>
#include <utility>

#include "protocol/connection.hpp"
#include "protocol/hub.hpp"

// How active messages arrive. The payload of an announced one then moves as a tagged message does.

namespace verbline::detail {

bool MessageReceiver::on_active(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  const ActiveWord word(header.word);
  if (payload.size() != header.size || word.header_size > header.size ||
      ((header.size > whole_frame_limit || word.header_size > max_am_header) &&
       !connection.is_foreign())) {
    violation("it sent an active message of {} bytes, {} of them its header", header.size,
              word.header_size);
  }
  connection.admit(CreditKind::messages, eager_cost(header.size));
  Hub& hub = connection.hub();
  if (hub.letters().is_awaited(word.id, connection.letter_boxes())) {
    backlog_.note_matched();
  } else if (backlog_.expects_receives(connection.loop().tick())) {
    leave_in_link();
    paused_active_.word = header.word;
    paused_active_.least_size = word.header_size;
    return false;
  }
  connection.rx(CreditKind::messages).spend_covered(eager_cost(header.size));
  connection.note_message_received(header.size);
  hub.letters().deliver(Letter::create(connection, word.id, hub.next_arrival(),
                                       payload.first(word.header_size),
                                       payload.subspan(word.header_size)));
  return true;
}

void MessageReceiver::on_active_announce(const FrameHeader& header, Bytes payload) {
  const ActiveWord word(header.word);
  if (payload.size() != header.size || header.size != sizeof(Announce) + word.header_size ||
      (word.header_size > max_am_header && !connection_->is_foreign())) {
    violation("it announced an active message in {} bytes, {} of them its header", header.size,
              word.header_size);
  }
  Announce announce;
  std::memcpy(&announce, payload.data(), sizeof announce);
  Announcement* announcement = admit(announce, announce_cost + word.header_size);
  if (announcement == nullptr) {
    return;
  }
  Hub& hub = connection_->hub();
  hub.budget().end_header_turn(connection_->id());
  Letter& letter = Letter::create(*connection_, word.id, hub.next_arrival(),
                                  payload.subspan(sizeof announce), {});
  letter.is_overflow = (header.flags & flag::overflow) != 0 &&
                       announce.length <= whole_frame_limit - word.header_size;
  letter.stand_for(*announcement);
  ++connection_->counts().messages_received;
  connection_->counts().bytes_received += word.header_size;
  hub.letters().deliver(letter);
}

void MessageReceiver::let_go(Letter& letter) {
  Announcement& announcement = *std::exchange(letter.announced, nullptr);
  announcement.message = nullptr;
  // It has no payload, and was announced only for want of credit.
  if (announcement.length == 0 && letter.is_overflow) {
    letter.send_id = 0;
    acknowledge(announcement);
  }
}

void MessageReceiver::take_back(Letter& letter) {
  Announcement* announcement = payload_of(letter);
  if (letter.is_announced() && announcement == nullptr) {
    return;  // Its send has been cancelled meanwhile.
  }
  Letter& copy = Letter::create(*connection_, letter.id(), letter.arrival, letter.header(),
                                letter.bytes().subspan(letter.header().size()));
  if (announcement != nullptr) {
    letter.is_settled = true;
    copy.is_overflow = letter.is_overflow;
    copy.stand_for(*announcement);
  }
  connection_->hub().letters().deliver(copy);
}

Announcement* MessageReceiver::payload_of(const Letter& letter) const noexcept {
  Announcement* found = find(letter.send_id);
  // The peer may have withdrawn it, and given its name to another.
  const bool is_free = found != nullptr && found->message == nullptr &&
                       (found->inbound == nullptr || found->inbound->receive == nullptr);
  return is_free && found->length == letter.payload_size ? found : nullptr;
}

void MessageReceiver::fetch(const Letter& letter, ReceiveRequest& receive) {
  if (Announcement* announcement = payload_of(letter)) {
    begin_transfer(*announcement,
                   {.tag = letter.tag, .length = letter.payload_size, .sender = letter.sender},
                   receive);
    return;
  }
  const Error cause = connection_->is_open()
                          ? Error(Errc::aborted, "the sender cancelled the message")
                          : connection_->cause();
  receive.fail(connection_->describe("fetch from", cause));
}

void MessageReceiver::decline(const Letter& letter) {
  if (Announcement* announcement = payload_of(letter)) {
    acknowledge(*announcement);
  }
}

}  // namespace verbline::detail
