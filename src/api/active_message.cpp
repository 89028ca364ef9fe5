#include <verbline/active_message.hpp>

#include "api/held.hpp"
#include "protocol/hub.hpp"

namespace verbline {

using detail::Letter;

AmId ActiveMessage::id() const { return held(letter_, "id", "active message").id(); }

PeerId ActiveMessage::sender() const { return held(letter_, "sender", "active message").sender; }

Bytes ActiveMessage::header() const& { return held(letter_, "header", "active message").header(); }

std::uint64_t ActiveMessage::payload_size() const {
  return held(letter_, "payload_size", "active message").payload_size;
}

std::optional<Bytes> ActiveMessage::payload() const& {
  const Letter& letter = held(letter_, "payload", "active message");
  return letter.is_announced() ? std::nullopt
                               : std::optional(letter.bytes().last(letter.payload_size));
}

AmFetch ActiveMessage::fetch(MutableBytes buffer) {
  return AmFetch(std::in_place, held(letter_, "fetch", "active message").share_in_hub, letter_,
                 buffer);
}

void ActiveMessage::decline() { held(letter_, "decline", "active message").decline(); }

AmSend ActiveMessage::reply(AmId id, Bytes header, Bytes payload) const {
  const Letter& letter = held(letter_, "reply", "active message");
  if (letter.sender == PeerId::none) {
    AmSend send(std::in_place, detail::Ref<detail::Connection>(), id, header, payload);
    detail::Internals::operation(send).answers_nobody = true;
    return send;
  }
  const detail::Entry entry(letter.hub->loop());
  detail::Ref<detail::Connection> connection = letter.hub->find(letter.sender);
  connection->expose();
  return AmSend(std::in_place, std::move(connection), id, header, payload);
}

}  // namespace verbline
