#include "endpoint/rendezvous/rndv_sender.hpp"

#include <array>
#include <memory>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/rendezvous/shared_copy.hpp"
#include "memory/sg_list.hpp"

namespace verbline::detail {

bool RndvSender::is_worth_exposing(const SendRequest& request,
                                   std::uint64_t length) const noexcept {
  return request.data.list().size() == 1 && length > connection_->traits().eager_limit;
}

void RndvSender::share_region(const SendRequest& request, std::uint64_t length) {
  if (is_worth_exposing(request, length)) {
    connection_->message_regions().share(request.data.list()[0], false);
  }
}

Rts RndvSender::begin(SendRequest& request, std::uint64_t length) {
  auto owner = std::make_unique<RndvSend>();
  request.id = sends_.insert(*owner);
  RndvSend& send = *owner.release();
  send.request = &request;
  send.length = length;

  Rts rts{.id = request.id, .length = length, .source = {}};
  if (is_worth_exposing(request, length)) {
    const auto [path, key] = connection_->bulk_paths().expose_message(request.data.list()[0]);
    send.exposed_on = path != nullptr ? path->get() : nullptr;
    send.key = key.key;
    rts.source = key;
  }
  return rts;
}

bool RndvSender::withdraw(SendRequest& request) {
  // The id of an eager send is a number of the link, which may equal the id of another send here.
  RndvSend* send = sends_.find(request.id);
  if (send == nullptr || send->request != &request) {
    return false;
  }
  if (!connection_->tx_queue().is_sealed()) {
    connection_->control(frame(FrameType::cancel, request.id));
    connection_->stats().note_sent();
  }
  release(*send, false);
  return true;
}

void RndvSender::release(RndvSend& send, bool was_received) noexcept {
  const std::unique_ptr<RndvSend> owner(&send);
  if (send.exposed_on != nullptr) {
    send.exposed_on->close_message(send.key, was_received);
  }
  sends_.erase(std::exchange(send.request->id, 0));
}

void RndvSender::produce() {
  constexpr std::size_t max_parts = 128;
  while (RndvSend* send = streaming_.first()) {
    std::array<Bytes, max_parts> parts;
    std::size_t count = 0;
    Cursor cursor = send->cursor;
    const std::size_t size =
        for_each_part(send->request->data.list(), cursor, connection_->traits().max_frame,
                      max_parts, [&](Bytes part) { parts[count++] = part; });
    const std::uint8_t flags = send->sent == 0 ? flag::first : 0;
    if (!connection_->tx_queue().gather(frame(FrameType::data, send->request->id, size, flags),
                                        {parts.data(), count})) {
      return;
    }
    send->cursor = cursor;
    send->sent += size;
    if (send->sent == send->length) {
      send->unlink();
    }
  }
}

bool RndvSender::work() {
  RndvSend* send = assisting_.first();
  if (send != nullptr &&
      !rndv_put(send->peer_buffer, send->request->data.list()[0], send->target)) {
    send->unlink();
  }
  return send != nullptr;
}

void RndvSender::on_cts(std::uint64_t id) {
  RndvSend* send = sends_.find(id);
  if (send == nullptr) {
    return;
  }
  if (std::exchange(send->has_cts, true)) {
    violation("it asked for one message twice");
  }
  send->unlink();
  streaming_.push_back(*send);
  connection_->want_to_send();
}

void RndvSender::on_pause(std::uint64_t id) {
  if (RndvSend* send = sends_.find(id)) {
    send->unlink();
    send->has_cts = false;
    send->cursor = {};
    send->sent = 0;
  }
}

void RndvSender::on_put_assist(std::uint64_t id, RemoteKey target) {
  RndvSend* send = sends_.find(id);
  if (send == nullptr || send->exposed_on == nullptr || send->linked()) {
    return;
  }
  send->peer_buffer = connection_->message_regions().attach(target, send->length, true);
  if (BulkPath* path = send->peer_buffer.path; path != nullptr && path->shared_keys() != nullptr) {
    send->target = target;
    assisting_.push_back(*send);
    connection_->want_to_work();
  }
}

void RndvSender::on_ats(std::uint64_t id) {
  RndvSend* send = sends_.find(id);
  if (send == nullptr) {
    return;
  }
  SendRequest& request = *send->request;
  release(*send, true);
  ++connection_->stats().counts().messages_sent;
  connection_->stats().counts().bytes_sent += Envelope(request).header_size() + request.data.size();
  connection_->requests().finish(request);
}

}  // namespace verbline::detail
