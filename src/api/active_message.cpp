#include <verbline/active_message.hpp>

#include "endpoint/worker_tables.hpp"
#include "util/held.hpp"

namespace verbline {

using detail::AmDesc;

AmId ActiveMessage::id() const { return held(desc_, "id", "active message").id(); }

PeerId ActiveMessage::sender() const { return held(desc_, "sender", "active message").sender; }

Bytes ActiveMessage::header() const& { return held(desc_, "header", "active message").header(); }

std::uint64_t ActiveMessage::payload_size() const {
  return held(desc_, "payload_size", "active message").payload_size;
}

std::optional<Bytes> ActiveMessage::payload() const& {
  const AmDesc& desc = held(desc_, "payload", "active message");
  return desc.is_rendezvous() ? std::nullopt : std::optional(desc.bytes().last(desc.payload_size));
}

AmFetch ActiveMessage::fetch(MutableBytes buffer) {
  return AmFetch(std::in_place, held(desc_, "fetch", "active message").tables_ref, desc_, buffer);
}

void ActiveMessage::decline() { held(desc_, "decline", "active message").decline(); }

AmSend ActiveMessage::reply(AmId id, Bytes header, Bytes payload) const {
  const AmDesc& desc = held(desc_, "reply", "active message");
  if (desc.sender == PeerId::none) {
    AmSend send(std::in_place, detail::Ref<detail::Connection>(), id, header, payload);
    detail::Internals::operation(send).unsupported_because =
        "reply: UCX names a message's sender only if that sets UCP_AM_SEND_FLAG_REPLY";
    return send;
  }
  const detail::WorkerGuard locked(desc.tables->loop());
  detail::Ref<detail::Connection> connection = desc.tables->endpoints().find(desc.sender);
  connection->mark_public();
  return AmSend(std::in_place, std::move(connection), id, header, payload);
}

bool ActiveMessage::is_call() const {
  return held(desc_, "is_call", "active message").role == detail::AmRole::call;
}

AmSend ActiveMessage::respond(Bytes header, Bytes payload) const {
  const AmDesc& desc = held(desc_, "respond", "active message");
  if (desc.role != detail::AmRole::call) {
    throw Error(Errc::invalid_argument, "respond: the message is not the request of a call");
  }
  AmSend send = reply(desc.id(), header, payload);
  detail::ActiveSendRequest& request = detail::Internals::operation(send);
  request.role = detail::AmRole::response;
  request.call_id = desc.call_id();
  return send;
}

}  // namespace verbline
