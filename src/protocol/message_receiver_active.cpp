#include <cstring>

#include "protocol/connection.hpp"
#include "protocol/hub.hpp"

// How active messages arrive. The payload of an announced one then moves as a tagged message does.

namespace verbline::detail {

void MessageReceiver::on_active(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  const ActiveWord word(header.word);
  if (payload.size() != header.size || word.header_size > header.size ||
      (header.size > whole_frame_limit && !connection.is_foreign())) {
    violation("it sent an active message of {} bytes, {} of them its header", header.size,
              word.header_size);
  }
  connection.admit_message(header.size + eager_overhead);
  connection.account().spend_covered(header.size + eager_overhead);
  connection.note_received();
  connection.hub().letters().deliver(
      Letter::create(connection, word.id, payload, word.header_size));
}

void MessageReceiver::on_active_announce(const FrameHeader& header, Bytes payload) {
  const ActiveWord word(header.word);
  if (payload.size() != header.size || header.size != sizeof(Announce) + word.header_size) {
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
  letter.announced = message;
  message->letter = &letter;
  connection_->hub().letters().deliver(letter);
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
    fetch(*message, receive);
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
