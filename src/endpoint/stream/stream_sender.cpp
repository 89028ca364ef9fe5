#include "endpoint/stream/stream_sender.hpp"

#include <algorithm>
#include <utility>

#include "endpoint/connection.hpp"

namespace verbline::detail {

void StreamSendRequest::start() {
  if (!connection) {
    fail(empty_handle("stream_send", "endpoint"));
    return;
  }
  const WorkerGuard locked(connection->worker_lock());
  connection->stream_out().start(*this);
}

void StreamSender::start(StreamSendRequest& send) {
  if (send_at_once(send)) {
    send.finish_at_once();
  } else if (connection_->requests().add(send)) {
    queued_.push_back(send);
    connection_->want_to_send();
  }
}

bool StreamSender::send_at_once(StreamSendRequest& send) {
  Connection& connection = *connection_;
  const std::size_t size = send.rest.size();
  const std::size_t cost = eager_cost(size);
  if (!connection.sends_at_once() || state_ != State::open || !queued_.empty() || size == 0 ||
      size > whole_frame_limit || !connection.credits().tx(CreditKind::stream).has(cost) ||
      !connection.tx_queue().send_now(frame(FrameType::stream, 0, size), send.rest)) {
    return false;
  }
  note_sent(size);
  connection.stay_awake();
  return true;
}

void StreamSender::withdraw(StreamSendRequest& send) {
  if (send.has_begun && !send.rest.empty()) {
    state_ = State::broken;
    if (!connection_->tx_queue().is_sealed()) {
      connection_->control(frame(FrameType::stream_end, 0, 0, flag::aborted));
      connection_->stats().note_sent();
    }
  }
  connection_->want_to_send();
}

void StreamSender::produce() {
  while (Request* request = queued_.first()) {
    auto& send = static_cast<StreamSendRequest&>(*request);
    const bool ends = send.kind == Request::Kind::stream_shutdown;
    if (state_ == State::broken) {
      connection_->requests().fail(
          send,
          Error(Errc::aborted, "an earlier send was cancelled part-way, which broke the stream"));
    } else if (state_ == State::shut_down && !ends) {
      connection_->requests().fail(send, Error(Errc::closed, "the stream has been shut down"));
    } else if (!(ends ? send_end() : send_part(send))) {
      return;
    } else if (send.rest.empty()) {
      connection_->requests().finish_when_flushed(send);
    }
  }
}

bool StreamSender::send_part(StreamSendRequest& send) {
  if (send.rest.empty()) {
    return true;
  }
  TxCredits& credits = connection_->credits().tx(CreditKind::stream);
  std::size_t cost = eager_cost(std::min(send.rest.size(), connection_->traits().max_frame));
  if (!credits.has(cost)) {
    if (!credits.is_refused()) {
      credits.send_request({.minimum = cost});
      return false;
    }
    if (credits.balance() <= eager_overhead) {
      connection_->stats().counts().stream_stalls += std::exchange(is_stalled_, true) ? 0U : 1U;
      return false;
    }
    cost = credits.balance();
  }
  const Bytes part = send.rest.first(cost - eager_overhead);
  if (!connection_->tx_queue().put(frame(FrameType::stream, 0, part.size()), part)) {
    return false;
  }
  note_sent(part.size());
  send.rest = send.rest.subspan(part.size());
  send.has_begun = true;
  return true;
}

void StreamSender::note_sent(std::size_t size) noexcept {
  is_stalled_ = false;
  connection_->credits().tx(CreditKind::stream).spend(eager_cost(size));
  connection_->stats().note_sent();
  connection_->stats().counts().bytes_sent += size;
}

bool StreamSender::send_end() {
  if (state_ == State::open && connection_->tx_queue().put(frame(FrameType::stream_end))) {
    state_ = State::shut_down;
    connection_->stats().note_sent();
  }
  return state_ == State::shut_down;
}

}  // namespace verbline::detail
