#include <cstring>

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
  connection.admit_message(eager_cost(header.size));
  Hub& hub = connection.hub();
  if (hub.letters().is_awaited(word.id, connection.letter_boxes())) {
    backlog_.note_matched();
  } else if (backlog_.expects_receives(connection.loop().tick())) {
    hub.backlogged = &connection;
    paused_active_.word = header.word;
    paused_active_.least_size = word.header_size;
    return false;
  }
  connection.account().spend_covered(eager_cost(header.size));
  connection.note_message_received(header.size);
  hub.letters().deliver(Letter::create(connection, word.id, payload, word.header_size));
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
  InboundMessage* message = admit(word.id, announce, announce_cost + word.header_size);
  if (message == nullptr) {
    return;
  }
  Letter& letter =
      Letter::create(*connection_, word.id, payload.subspan(sizeof announce), word.header_size);
  letter.payload_size = announce.length;
  letter.send_id = announce.id;
  message->letter = &letter;
  ++connection_->counts().messages_received;
  connection_->counts().bytes_received += word.header_size;
  connection_->hub().letters().deliver(letter);
}

void MessageReceiver::let_go(const Letter& letter) noexcept {
  announced_.find(letter.send_id)->second.letter = nullptr;
}

InboundMessage* MessageReceiver::payload_of(const Letter& letter) noexcept {
  const auto found = announced_.find(letter.send_id);
  InboundMessage* message = found != announced_.end() ? &found->second : nullptr;
  // The peer may have withdrawn it, and given its name to another.
  const bool is_free = message != nullptr && message->letter == nullptr &&
                       message->parcel == nullptr && message->receive == nullptr;
  return is_free && message->info.length == letter.payload_size ? message : nullptr;
}

void MessageReceiver::fetch(const Letter& letter, ReceiveRequest& receive) {
  if (InboundMessage* message = payload_of(letter)) {
    begin_transfer(*message, receive);
    return;
  }
  const Error cause = connection_->is_open()
                          ? Error(Errc::aborted, "the sender cancelled the message")
                          : connection_->cause();
  receive.fail(connection_->describe("fetch from", cause));
}

void MessageReceiver::decline(const Letter& letter) {
  if (InboundMessage* message = payload_of(letter)) {
    connection_->control(frame(FrameType::done, message->id));
    forget(*message);
  }
}

}  // namespace verbline::detail
