#include "endpoint/request_queue.hpp"

#include <algorithm>
#include <string_view>

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"

namespace verbline::detail {
namespace {

using Kind = Request::Kind;

bool is_barrier(const Request& request) noexcept {
  return request.kind == Kind::flush || request.kind == Kind::close;
}

std::string_view operation_name(Kind kind) noexcept {
  switch (kind) {
    case Kind::send:
      return "tag_send to";
    case Kind::am_send:
      return "am_send to";
    case Kind::stream_send:
      return "stream_send to";
    case Kind::stream_shutdown:
      return "stream_shutdown to";
    case Kind::stream_recv:
      return "stream_recv from";
    case Kind::write:
      return "write to";
    case Kind::read:
      return "read from";
    case Kind::atomic:
      return "atomic operation on";
    case Kind::confirm_cancelled:
      return "confirm_cancelled with";
    case Kind::flush:
      return "flush to";
    case Kind::close:
      return "close of";
    case Kind::until_closed:
      break;
  }
  return "waiting for the close of";
}

}  // namespace

void Request::stop(Errc why) {
  const WorkerGuard locked(connection->worker_lock());
  if (!done()) {
    connection->requests().cancel(*this, why);
  }
}

void EndpointRequest::start() {
  if (!connection) {
    fail(empty_handle("flush or close", "endpoint"));
  } else {
    const WorkerGuard locked(connection->worker_lock());
    connection->requests().start(*this);
  }
}

Error RequestQueue::describe(const Request& request, const Error& cause) const {
  return connection_->describe(request.is_call ? "call to" : operation_name(request.kind), cause);
}

std::optional<Error> RequestQueue::check(const Request& request) const {
  if (!connection_->is_open()) {
    return connection_->cause();
  }
  if (request.kind <= Kind::stream_shutdown && !connection_->session().may_send) {
    return make_error(Errc::access_denied,
                      "the grant that this connection was made with allows no messages");
  }
  const PeerCaps& peer = connection_->peer_caps();
  if (request.kind == Kind::am_send) {
    const std::size_t size = static_cast<const ActiveSendRequest&>(request).header.size();
    if (size > peer.max_am_header) {
      return make_error(Errc::invalid_argument, "the header has {} bytes, and the most is {}", size,
                        peer.max_am_header);
    }
  }
  if (!peer.calls && request.is_call) [[unlikely]] {
    return make_error(Errc::unsupported, "{} has no calls; use am_send and am_recv",
                      peer.protocol_name);
  }
  if (!peer.half_close && request.kind == Kind::stream_shutdown) [[unlikely]] {
    return make_error(Errc::unsupported, "{} cannot close one direction of a stream",
                      peer.protocol_name);
  }
  if (!peer.notices && (request.kind == Kind::write || request.kind == Kind::read) &&
      static_cast<const AccessRequest&>(request).options.notify) [[unlikely]] {
    return make_error(Errc::unsupported, "{} has no notices; send a message afterwards",
                      peer.protocol_name);
  }
  return std::nullopt;
}

bool RequestQueue::add(Request& request) {
  if (const std::optional<Error> error = check(request)) [[unlikely]] {
    refuse(request, *error);
    return false;
  }
  unfinished_.push_back(request);
  return true;
}

void RequestQueue::start(EndpointRequest& request) {
  Connection& connection = *connection_;
  if (request.kind == Kind::until_closed || connection.has_ended()) {
    connection.disconnect().wait(request);
  } else if (request.kind == Kind::flush && unfinished_.empty() &&
             confirmed_ == connection.stats().sent()) {
    request.finish();
  } else {
    if (request.kind == Kind::close) {
      connection.begin_close();
    }
    unfinished_.push_back(request);
    review_barriers();
  }
}

void RequestQueue::cancel(Request& request, Errc why) {
  // A request that is not pending is about to be destroyed, so it cannot end later.
  if (!request.pending() || !is_access(request) || RmaInitiator::stop(as_access(request), why)) {
    cancel_now(request, why);
  }
}

void RequestQueue::cancel_now(Request& request, Errc why) {
  Connection& connection = *connection_;
  if (request.kind == Kind::stream_send &&
      StreamSender::is_fully_sent(static_cast<StreamSendRequest&>(request))) {
    // The send succeeds, because after a failure the program would send the same bytes again.
    finish(request);
    return;
  }
  connection.withdraw(request);
  fail(request, plain_error(why));
  if (request.kind == Kind::close) {
    connection.abort("its close was cancelled");
  } else if (request.kind == Kind::stream_recv) {
    connection.stream_in().on_pause();
  } else if (!connection.peer_caps().half_close && connection.stream_out().is_broken()) {
    connection.abort(
        fmt::format("a stream send was cancelled part-way, and {} has no other way to say so",
                    connection.peer_caps().protocol_name));
  }
}

void RequestQueue::finish(Request& request) noexcept {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  // A call goes on until its response has arrived.
  if (!request.is_call) [[likely]] {
    connection_->loop().finish(request);
  }
  review_barriers();
}

void RequestQueue::fail(Request& request, const Error& cause) {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  if (request.is_call) {
    connection_->calls().remove(static_cast<CallRequest&>(request));
  }
  connection_->loop().fail(request, describe(request, cause));
  review_barriers();
}

void RequestQueue::finish_when_flushed(Request& request) noexcept {
  Connection& connection = *connection_;
  if (!connection.traits().buffered ||
      (connection.tx_queue().frames_sent() == frames_flushed_ && unacknowledged_.empty())) {
    finish(request);
    return;
  }
  request.Hook<InQueue>::unlink();
  unflushed_.push_back(request);
  connection.want_to_send();
}

void RequestQueue::on_link_drained() noexcept {
  frames_flushed_ = connection_->tx_queue().frames_sent();
  if (unflushed_.empty()) {
    return;
  }
  const std::uint64_t awaited = connection_->link().awaited_ack();
  if (awaited == 0) {
    finish_sent();
    return;
  }
  while (Request* request = unflushed_.pop_front()) {
    request->id = awaited;
    unacknowledged_.push_back(*request);
  }
}

void RequestQueue::on_acknowledged(std::uint64_t number) noexcept {
  while (!unacknowledged_.empty() && unacknowledged_.first()->id <= number) {
    finish(*unacknowledged_.first());
  }
}

void RequestQueue::finish_sent() noexcept {
  on_acknowledged(UINT64_MAX);
  while (Request* request = unflushed_.first()) {
    finish(*request);
  }
}

bool RequestQueue::fail_all(const Error& cause) {
  Disconnect& disconnect = connection_->disconnect();
  while (Request* flush = unconfirmed_.pop_front()) {
    disconnect.wait(*flush);
  }
  bool all_finished = true;
  while (Request* request = unfinished_.first()) {
    if (is_barrier(*request) && all_finished) {
      disconnect.wait(*unfinished_.pop_front());
    } else {
      all_finished = false;
      connection_->withdraw(*request);
      fail(*request, cause);
    }
  }
  return all_finished;
}

void RequestQueue::review_barriers() noexcept {
  if (const Request* oldest = unfinished_.first(); oldest != nullptr && is_barrier(*oldest)) {
    connection_->want_to_send();
  }
}

void RequestQueue::pass_barriers() {
  Connection& connection = *connection_;
  Request* oldest = unfinished_.first();
  for (; oldest != nullptr && oldest->kind == Kind::flush; oldest = unfinished_.first()) {
    const std::uint64_t sent = connection.stats().sent();
    if (confirmed_ == sent) {
      finish(*oldest);
      continue;
    }
    if (pinged_ != sent) {
      pinged_ = sent;
      connection.control(frame(FrameType::ping));
    }
    oldest->id = sent;
    unconfirmed_.push_back(*unfinished_.pop_front());
  }
  if (oldest != nullptr && oldest->kind == Kind::close && !connection.tx_queue().is_sealed() &&
      !connection.is_serving_peer()) {
    connection.disconnect().close_gracefully();
  }
}

void RequestQueue::on_ping() noexcept {
  pong_due_ = true;
  connection_->want_to_send();
}

void RequestQueue::send_pong() {
  pong_due_ = !connection_->tx_queue().put(frame(FrameType::pong, connection_->stats().received()));
}

void RequestQueue::on_pong(std::uint64_t count) {
  if (const std::uint64_t sent = connection_->stats().sent(); count > sent) {
    violation("it confirmed {} messages of {}", count, sent);
  }
  confirmed_ = std::max(confirmed_, count);
  while (!unconfirmed_.empty() && unconfirmed_.first()->id <= confirmed_) {
    finish(*unconfirmed_.first());
  }
}

bool RequestQueue::has_rma_in_progress() const {
  for (Request* request = unfinished_.first(); request != nullptr;
       request = unfinished_.after(*request)) {
    if (is_access(*request) && !as_access(*request).progress->has_moved) {
      return true;
    }
  }
  return false;
}

}  // namespace verbline::detail
