#include <cstring>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"

// Receives active messages. A rendezvous payload is then transferred like that of a tagged message.

namespace verbline::detail {
namespace {

bool is_valid(ActiveWord word, const PeerCaps& peer) noexcept {
  const std::size_t id_size = call_id_size(word.role);
  return word.role <= AmRole::response && word.header_size >= id_size &&
         (word.header_size - id_size <= max_am_header || !peer.limits_am_size);
}

}  // namespace

bool MessageReceiver::on_active(const FrameHeader& header, Bytes payload) {
  Connection& connection = *connection_;
  const ActiveWord word(header.word);
  if (payload.size() != header.size || word.header_size > header.size ||
      !is_valid(word, connection.peer_caps()) ||
      (header.size > whole_frame_limit && connection.peer_caps().limits_am_size)) {
    violation("it sent an active message of {} bytes, {} of them its header", header.size,
              word.header_size);
  }
  connection.credits().check(CreditKind::messages, eager_cost(header.size));
  WorkerTables& tables = connection.tables();
  if (word.role == AmRole::response ||
      tables.am().is_awaited(word.id, connection.source_matched().am)) {
    connection_->recv_in_place().note_matched();
  } else if (connection_->recv_in_place().expects_receives(connection.loop().tick())) {
    leave_in_link();
    paused_active_.word = header.word;
    paused_active_.min_size = word.header_size;
    return false;
  }
  connection.credits().rx(CreditKind::messages).spend_covered(eager_cost(header.size));
  connection.stats().note_message_received(header.size);
  tables.am().deliver(AmDesc::create(connection, word, tables.next_arrival(), payload));
  return true;
}

void MessageReceiver::on_am_rts(const FrameHeader& header, Bytes payload) {
  const ActiveWord word(header.word);
  if (payload.size() != header.size || header.size != sizeof(Rts) + word.header_size ||
      !is_valid(word, connection_->peer_caps())) {
    violation("it announced an active message in {} bytes, {} of them its header", header.size,
              word.header_size);
  }
  Rts rts;
  std::memcpy(&rts, payload.data(), sizeof rts);
  PendingRts* pending_rts = accept_rts(rts, rts_cost + word.header_size);
  if (pending_rts == nullptr) {
    return;
  }
  WorkerTables& tables = connection_->tables();
  tables.budget().end_header_turn(connection_->id());
  AmDesc& desc =
      AmDesc::create(*connection_, word, tables.next_arrival(), payload.subspan(sizeof rts));
  desc.is_overflow =
      (header.flags & flag::overflow) != 0 && rts.length <= whole_frame_limit - word.header_size;
  desc.attach_rts(*pending_rts);
  ++connection_->stats().counts().messages_received;
  connection_->stats().counts().bytes_received += word.header_size;
  tables.am().deliver(desc);
}

Ref<AmDesc> MessageReceiver::hand_over(AmDesc& desc) {
  if (desc.is_rendezvous()) [[unlikely]] {
    detach_rts(desc);
  }
  desc.from = nullptr;
  return Ref(desc);
}

void MessageReceiver::detach_rts(AmDesc& desc) {
  PendingRts& pending_rts = *std::exchange(desc.pending_rts, nullptr);
  pending_rts.message = nullptr;
  // The message has no payload to fetch. It used rendezvous only because the sender lacked credit.
  if (pending_rts.length == 0 && desc.is_overflow) {
    desc.send_id = 0;
    send_ats(pending_rts);
  }
}

void MessageReceiver::take_back(AmDesc& desc) {
  PendingRts* pending_rts = payload_of(desc);
  if (desc.is_rendezvous() && pending_rts == nullptr) {
    return;  // The send has been cancelled meanwhile.
  }
  AmDesc& copy = AmDesc::create(*connection_, desc.word(), desc.arrival, desc.bytes());
  if (pending_rts != nullptr) {
    desc.is_settled = true;
    copy.is_overflow = desc.is_overflow;
    copy.attach_rts(*pending_rts);
  }
  connection_->tables().am().deliver(copy);
}

PendingRts* MessageReceiver::payload_of(const AmDesc& desc) const noexcept {
  PendingRts* found = find(desc.send_id);
  // The peer may have cancelled the send, and reused its id for another.
  const bool is_free = found != nullptr && found->message == nullptr &&
                       (found->inbound == nullptr || found->inbound->receive == nullptr);
  return is_free && found->length == desc.payload_size ? found : nullptr;
}

void MessageReceiver::fetch(const AmDesc& desc, ReceiveRequest& receive) {
  if (PendingRts* pending_rts = payload_of(desc)) {
    match_rts(*pending_rts, {.tag = desc.tag, .length = desc.payload_size, .sender = desc.sender},
              receive);
    return;
  }
  const Error cause = connection_->is_open()
                          ? Error(Errc::aborted, "the sender cancelled the message")
                          : connection_->cause();
  receive.fail(connection_->describe("fetch from", cause));
}

void MessageReceiver::decline(const AmDesc& desc) {
  if (PendingRts* pending_rts = payload_of(desc)) {
    send_ats(*pending_rts);
  }
}

}  // namespace verbline::detail
