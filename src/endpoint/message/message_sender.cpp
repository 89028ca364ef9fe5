#include "endpoint/message/message_sender.hpp"

#include <array>
#include <memory>

#include "endpoint/connection.hpp"

namespace verbline::detail {
namespace {

/// The largest active message, header included, that the fast path puts directly into the link.
constexpr std::size_t max_joined = 256;

inline void note_sent(Connection& connection, std::size_t size) noexcept {
  connection.credits().tx(CreditKind::messages).spend(eager_cost(size));
  connection.stats().note_message_sent(size);
}

}  // namespace

[[gnu::always_inline]] inline bool MessageSender::may_send_at_once(
    Connection& connection, std::size_t cost) const noexcept {
  return connection.sends_at_once() && connection.is_active() && queued_.empty() &&
         connection.credits().tx(CreditKind::messages).has(cost);
}

[[gnu::always_inline]] inline bool MessageSender::put_message(const SendRequest& send,
                                                              FrameType type, std::uint64_t word,
                                                              Bytes message) {
  Connection& connection = *send.connection;
  // Count before sending, so that no register has to be saved across the call. The number of stores
  // limits the message rate.
  note_sent(connection, message.size());
  if (connection.tx_queue().send_now(frame(type, word, message.size()), message)) [[likely]] {
    return true;
  }
  const std::size_t size = Envelope(send).header_size() + send.data.one.size();
  send.connection->credits().tx(CreditKind::messages).take_back(eager_cost(size));
  send.connection->stats().note_message_unsent(size);
  return false;
}

// If this were inlined, its large stack frame would also be set up for every send that has no
// header or is queued.
[[gnu::noinline]] bool MessageSender::put_joined(const ActiveSendRequest& send) {
  const Bytes payload = send.data.one;
  // NOLINTNEXTLINE(*-member-init): it is filled as far as it is used.
  std::array<std::byte, max_joined> joined;
  const Envelope envelope(send);
  envelope.copy_header(joined.data());
  copy_bytes(joined.data() + envelope.header_size(), payload);
  return put_message(send, FrameType::active, envelope.word,
                     Bytes(joined).first(envelope.header_size() + payload.size()));
}

[[gnu::always_inline]] inline bool MessageSender::send_at_once(ActiveSendRequest& send) {
  const std::size_t header_size = send.header.size() + call_id_size(send.role);
  const std::size_t size = header_size + send.data.one.size();
  if (size > max_joined || !may_send_at_once(*send.connection, eager_cost(size))) {
    return false;
  }
  return header_size == 0
             ? put_message(send, FrameType::active, ActiveWord(send.tag, 0).word(), send.data.one)
             : put_joined(send);
}

[[gnu::always_inline]] inline bool MessageSender::send_at_once(SendRequest& send) {
  Connection& connection = *send.connection;
  const Bytes message = send.data.one;
  return may_send_at_once(connection, eager_cost(message.size())) && !send.synchronous &&
         send.data.many.empty() && message.size() <= connection.traits().eager_limit &&
         put_message(send, FrameType::eager, send.tag, message);
}

template <class Send>
[[gnu::always_inline]] inline bool MessageSender::try_fast_send(Send& send) {
  WorkerLock* worker_lock = send.connection ? send.connection->worker_lock() : nullptr;
  return worker_lock != nullptr && worker_lock->try_fast_path([&send] {
    return send.connection->sender().send_at_once(send);
  });
}

void SendRequest::start() {
  if (MessageSender::try_fast_send(*this)) [[likely]] {
    finish_at_once();
  } else {
    MessageSender::start_slow_path(*this);
  }
}

void ActiveSendRequest::start() {
  if (MessageSender::try_fast_send(*this)) [[likely]] {
    finish_at_once();
  } else if (unsupported_because != nullptr) {
    fail(Error(Errc::unsupported, unsupported_because));
  } else {
    MessageSender::start_slow_path(*this);
  }
}

[[gnu::noinline]] void MessageSender::start_slow_path(SendRequest& send) {
  const bool is_active = send.kind == Request::Kind::am_send;
  if (!send.connection) {
    send.fail(empty_handle(is_active ? "am_send" : "tag_send", "endpoint"));
    return;
  }
  Connection& connection = *send.connection;
  const WorkerGuard locked(connection.worker_lock());
  if (connection.is_open()) {
    connection.stay_awake();
  }
  if (is_active ? connection.sender().send_at_once(static_cast<ActiveSendRequest&>(send))
                : connection.sender().send_at_once(send)) {
    send.finish_at_once();
  } else if (connection.requests().add(send)) {
    connection.sender().queued_.push_back(send);
    connection.want_to_send();
  }
}

void MessageSender::send_or_queue(CallRequest& call) {
  if (send_at_once(static_cast<ActiveSendRequest&>(call))) {
    connection_->requests().finish(call);
  } else {
    queued_.push_back(call);
    connection_->want_to_send();
  }
}

void MessageSender::withdraw(SendRequest& send) {
  if (!connection_->rndv_sender().withdraw(send) && queued_.first() == &send) {
    // The next send may need less credit than this send.
    connection_->want_to_send();
  }
}

/// `size` includes an active message's header.
inline bool MessageSender::is_short(const SendRequest& send, std::uint64_t size) const noexcept {
  // An eager active message must be delivered in one part. A longer payload is worth a rendezvous.
  return !send.synchronous &&
         size <= (send.kind == Request::Kind::am_send ? whole_frame_limit
                                                      : connection_->traits().eager_limit);
}

void MessageSender::produce() {
  TxCredits& credits = connection_->credits().tx(CreditKind::messages);
  while (Request* request = queued_.first()) {
    auto& send = static_cast<SendRequest&>(*request);
    const std::uint64_t length = send.data.size();
    const Envelope envelope(send);
    const std::uint64_t size = envelope.header_size() + length;
    const bool is_eager_sized = is_short(send, size) || (envelope.is_active && length == 0);
    bool sent = false;
    if (is_eager_sized && credits.has(eager_cost(size))) [[likely]] {
      sent = send_eagerly(send, length);
    } else if (is_eager_sized && !credits.is_refused()) {
      credits.send_request({.minimum = eager_cost(size)});
    } else {
      sent = send_rts(send, length, is_eager_sized);
    }
    if (!sent) {
      return;
    }
  }
}

/// Requests credit for the RTSs of the oldest queued sends. The first RTS costs `cost`.
void MessageSender::request_rts_credit(std::size_t cost) {
  constexpr int max_batch = 1024;
  TxCredits& credits = connection_->credits().tx(CreditKind::rndv);
  const Request* queued = queued_.first();
  const Envelope first(static_cast<const SendRequest&>(*queued));
  const ActiveWord word(first.word);
  CreditRequest request{
      .minimum = cost,
      .target = first.is_active ? ActiveWord(word.id, 0, word.role).word() : first.word};
  credits.forget_refusal_unless_of(request);
  if (!credits.may_request()) {
    return;
  }
  const bool all_overflow = connection_->credits().tx(CreditKind::messages).is_refused();
  for (int count = 0; queued != nullptr && count < max_batch; ++count) {
    const auto& send = static_cast<const SendRequest&>(*queued);
    const std::size_t header_size = Envelope(send).header_size();
    if (all_overflow || !is_short(send, header_size + send.data.size())) {
      request.wanted += rts_cost + header_size;
    }
    queued = queued_.after(*queued);
  }
  credits.send_request(request);
}

bool MessageSender::send_eagerly(SendRequest& send, std::uint64_t length) {
  const auto [is_active, header, call_id, word] = Envelope(send);
  const std::size_t size = header.size() + call_id.size() + length;
  const std::array parts{header, call_id, send.data.one};
  if (!connection_->tx_queue().gather(
          frame(is_active ? FrameType::active : FrameType::eager, word, size),
          is_active ? std::span<const Bytes>(parts) : send.data.list())) {
    return false;
  }
  note_sent(*connection_, size);
  connection_->requests().finish_when_flushed(send);
  return true;
}

bool MessageSender::send_rts(SendRequest& send, std::uint64_t length, bool is_overflow) {
  Connection& connection = *connection_;
  const Envelope envelope(send);
  const std::size_t size = sizeof(Rts) + envelope.header_size();
  const std::size_t cost = rts_cost + envelope.header_size();
  TxCredits& credits = connection.credits().tx(CreditKind::rndv);
  if (!credits.has(cost)) {
    request_rts_credit(cost);
    return false;
  }
  connection.rndv_sender().share_region(send, length);
  std::byte* space = connection.tx_queue().reserve(size);
  if (space == nullptr) {
    return false;
  }
  const Rts body = connection.rndv_sender().begin(send, length);
  copy_bytes(space, bytes_of(body));
  envelope.copy_header(space + sizeof body);
  connection.tx_queue().commit(frame(envelope.is_active ? FrameType::am_rts : FrameType::rts,
                                     envelope.word, size, is_overflow ? flag::overflow : 0));
  credits.spend(cost);
  ++connection.stats().counts().announced_messages;
  send.Hook<InQueue>::unlink();
  return true;
}

}  // namespace verbline::detail
