#include "protocol/message_sender.hpp"

#include <array>
#include <memory>

#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"
#include "protocol/shared_copy.hpp"

namespace verbline::detail {

[[gnu::always_inline]] inline bool MessageSender::send_at_once(SendRequest& send) {
  Connection& connection = *send.connection;
  const Bytes message = send.data.one;
  const std::size_t cost = message.size() + eager_overhead;
  if (!connection.sends_at_once() || !connection.is_active() || !queued_.empty() ||
      send.synchronous || !send.data.many.empty() ||
      message.size() > connection.traits().eager_limit || !connection.wallet().has(cost)) {
    return false;
  }
  // Counted first, so that no register has to be saved across the call: stores bound the rate.
  connection.note_sent(cost);
  if (connection.output().send_now(frame(FrameType::eager, send.tag, message.size()), message))
      [[likely]] {
    return true;
  }
  send.connection->note_unsent(send.data.one.size() + eager_overhead);
  return false;
}

void SendRequest::start() {
  Baton* baton = connection ? connection->baton() : nullptr;
  if (baton != nullptr &&
      baton->try_quickly([this] { return connection->sender().send_at_once(*this); })) [[likely]] {
    finish_at_once();
  } else {
    MessageSender::take_on(*this);
  }
}

[[gnu::noinline]] void MessageSender::take_on(SendRequest& send) {
  if (!send.connection) {
    send.fail(empty_handle("tag_send", "endpoint"));
    return;
  }
  Connection& connection = *send.connection;
  const Entry entry(connection.baton());
  if (connection.is_open()) {
    connection.stay_awake();
  }
  if (connection.sender().send_at_once(send)) {
    send.finish_at_once();
  } else if (connection.enlist(send)) {
    connection.sender().queued_.push_back(send);
    connection.want_to_send();
  }
}

void MessageSender::withdraw(SendRequest& send) {
  if (Outbound* outbound = announced_.find(send.id)) {
    if (!connection_->output().is_sealed()) {
      connection_->control(frame(FrameType::abandon, send.id));
      connection_->note_sent(0);
    }
    release(*outbound);
  } else if (queued_.first() == &send) {
    // The next may need less credit than this one.
    connection_->want_to_send();
  }
}

void MessageSender::release(Outbound& outbound) noexcept {
  const std::unique_ptr<Outbound> owner(&outbound);
  if (outbound.key != 0 && connection_->dma() != nullptr) {
    connection_->dma()->issuer()->close_key(outbound.key, Patience::while_running);
  } else if (outbound.key != 0) {
    connection_->direct()->close_key(outbound.key, Patience::while_running);
  }
  announced_.erase(std::exchange(outbound.send->id, 0));
}

void MessageSender::produce_messages() {
  while (Request* request = queued_.first()) {
    auto& send = static_cast<SendRequest&>(*request);
    const std::uint64_t length = send.data.size();
    const bool eager = !send.synchronous && length <= connection_->traits().eager_limit &&
                       !connection_->wallet().is_out_of_reach(length + eager_overhead);
    if (!(eager ? send_eagerly(send, length) : announce(send, length))) {
      return;
    }
  }
}

bool MessageSender::send_eagerly(SendRequest& send, std::uint64_t length) {
  const std::size_t cost = length + eager_overhead;
  if (!connection_->wallet().ensure(cost) ||
      !connection_->output().gather(frame(FrameType::eager, send.tag, length), send.data.list())) {
    return false;
  }
  connection_->note_sent(cost);
  connection_->finish_when_flushed(send);
  return true;
}

bool MessageSender::announce(SendRequest& send, std::uint64_t length) {
  Connection& connection = *connection_;
  std::byte* space = connection.wallet().ensure(announce_cost)
                         ? connection.output().reserve(sizeof(Announce))
                         : nullptr;
  if (space == nullptr) {
    return false;
  }
  auto owner = std::make_unique<Outbound>();
  send.id = announced_.insert(*owner);
  Outbound& outbound = *owner.release();
  outbound.send = &send;
  outbound.length = length;
  Announce body{.id = send.id, .length = length, .source = {}};
  const std::span<const Bytes> buffers = send.data.list();
  if (buffers.size() == 1 && length > connection.traits().eager_limit) {
    if (Dma* dma = connection.dma()) {
      body.source = dma->expose(buffers[0], Access::read);
    } else if (DirectAccess* direct = connection.direct()) {
      body.source = {.address = address_of(buffers[0].data()),
                     .key = direct->open_key(DirectAccess::Use::kernel)};
    }
    outbound.key = body.source.key;
  }
  copy_bytes(space, bytes_of(body));
  connection.output().commit(frame(FrameType::announce, send.tag, sizeof body));
  connection.wallet().spend(announce_cost);
  send.Hook<InQueue>::unlink();
  return true;
}

void MessageSender::produce_data() {
  constexpr std::size_t most_parts = 128;
  while (Outbound* outbound = streaming_.first()) {
    std::array<Bytes, most_parts> parts;
    std::size_t count = 0;
    Cursor cursor = outbound->cursor;
    const std::size_t size =
        walk(outbound->send->data.list(), cursor, connection_->traits().largest_frame, most_parts,
             [&](Bytes part) { parts[count++] = part; });
    if (!connection_->output().gather(frame(FrameType::data, outbound->send->id, size),
                                      {parts.data(), count})) {
      return;
    }
    outbound->cursor = cursor;
    outbound->sent += size;
    if (outbound->sent == outbound->length) {
      outbound->unlink();
    }
  }
}

bool MessageSender::work() {
  Outbound* outbound = helping_.first();
  if (outbound != nullptr &&
      !push_piece(*connection_->direct(), outbound->send->data.list()[0], outbound->target)) {
    outbound->unlink();
  }
  return outbound != nullptr;
}

void MessageSender::on_ready(std::uint64_t id) {
  Outbound* outbound = announced_.find(id);
  if (outbound == nullptr) {
    return;
  }
  if (std::exchange(outbound->streamed, true)) {
    violation("it asked for one message twice");
  }
  outbound->unlink();
  streaming_.push_back(*outbound);
  connection_->want_to_send();
}

void MessageSender::on_help(std::uint64_t id, Exposure target) {
  Outbound* outbound = announced_.find(id);
  if (outbound != nullptr && outbound->key != 0 && target.key != 0 && !outbound->linked() &&
      connection_->direct() != nullptr && connection_->direct()->can_copy()) {
    outbound->target = target;
    helping_.push_back(*outbound);
    connection_->want_to_work();
  }
}

void MessageSender::on_done(std::uint64_t id, bool aborted) {
  Outbound* outbound = announced_.find(id);
  if (outbound == nullptr) {
    return;
  }
  SendRequest& send = *outbound->send;
  release(*outbound);
  if (aborted) {
    connection_->fail(send, make_error(Errc::aborted, "its receive was cancelled part-way"));
  } else {
    connection_->finish(send);
  }
}

}  // namespace verbline::detail
