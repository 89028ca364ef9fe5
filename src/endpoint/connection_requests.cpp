#include <string_view>

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/worker_tables.hpp"

// A connection's requests, from their start to their end.

namespace verbline::detail {

using Kind = Request::Kind;

std::string_view Connection::operation_name(Kind kind) noexcept {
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
    case Kind::flush:
      return "flush to";
    case Kind::close:
      return "close of";
    case Kind::until_closed:
      break;
  }
  return "waiting for the close of";
}

void Request::stop(Errc why) {
  const WorkerGuard locked(connection->worker_lock());
  if (!done()) {
    connection->cancel(*this, why);
  }
}

void EndpointRequest::start() {
  if (!connection) {
    fail(empty_handle("flush or close", "endpoint"));
  } else {
    const WorkerGuard locked(connection->worker_lock());
    connection->start(*this);
  }
}

Error Connection::cause() const {
  return cause_ ? *cause_ : make_error(Errc::closed, "the endpoint is being closed");
}

std::optional<Error> Connection::objection_to(const Request& request) const {
  if (!is_open()) {
    return cause();
  }
  if (request.kind <= Kind::stream_shutdown && !session_.may_send) {
    return make_error(Errc::access_denied,
                      "the grant that this connection was made with allows no messages");
  }
  if (request.kind == Kind::am_send) {
    const std::size_t size = static_cast<const ActiveSendRequest&>(request).header.size();
    if (size > session_.peer.max_am_header) {
      return make_error(Errc::invalid_argument, "the header has {} bytes, and the most is {}", size,
                        session_.peer.max_am_header);
    }
  }
  if (!is_foreign()) [[likely]] {
    return std::nullopt;
  }
  if (request.kind == Kind::stream_shutdown) {
    return make_error(Errc::unsupported, "UCX cannot close one direction of a stream");
  }
  if ((request.kind == Kind::write || request.kind == Kind::read) &&
      static_cast<const AccessRequest&>(request).options.notify) {
    return make_error(Errc::unsupported, "UCX has no notices; send a message afterwards");
  }
  return std::nullopt;
}

bool Connection::enlist(Request& request) {
  if (const std::optional<Error> objection = objection_to(request)) [[unlikely]] {
    refuse(request, *objection);
    return false;
  }
  unfinished_.push_back(request);
  return true;
}

void Connection::refuse(Request& request, const Error& cause) const {
  request.fail(describe(operation_name(request.kind), cause));
}

void Connection::start(EndpointRequest& request) {
  if (!has_link()) {
    conclude_wait(request);
  } else if (request.kind == Kind::until_closed || has_ended()) {
    until_disconnected_.push_back(request);
  } else if (request.kind == Kind::flush && unfinished_.empty() && confirmed_ == sent_) {
    request.finish();
  } else {
    if (request.kind == Kind::close) {
      state_ = State::closing;
      sends_at_once_ = false;
      watch_silence();
    }
    unfinished_.push_back(request);
    review_barriers();
  }
}

void Connection::cancel(Request& request, Errc why) {
  if (request.kind == Kind::stream_send &&
      StreamSender::has_all_gone(static_cast<StreamSendRequest&>(request))) {
    // A failure would have the program send the same bytes again.
    finish(request);
    return;
  }
  withdraw(request);
  fail(request, plain_error(why));
  if (request.kind == Kind::close) {
    abort("its close was cancelled");
  } else if (request.kind == Kind::stream_recv) {
    stream_in_.on_pause();
  } else if (is_foreign() && stream_out_.is_broken()) {
    abort("a stream send was cancelled part-way, and UCX has no other way to say so");
  }
}

void Connection::withdraw(Request& request) {
  if (request.kind == Kind::send || request.kind == Kind::am_send) {
    sender_.withdraw(static_cast<SendRequest&>(request));
  } else if (request.kind == Kind::stream_send) {
    stream_out_.withdraw(static_cast<StreamSendRequest&>(request));
  } else if (request.kind == Kind::stream_recv) {
    stream_in_.withdraw(static_cast<StreamReceiveRequest&>(request));
  } else if (is_access(request)) {
    rma_initiator_.withdraw(as_access(request));
  }
}

void Connection::finish(Request& request) noexcept {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  loop().finish(request);
  review_barriers();
}

void Connection::finish_when_flushed(Request& request) noexcept {
  if (!traits().buffered || tx_queue().frames_sent() == frames_flushed_) {
    finish(request);
    return;
  }
  request.Hook<InQueue>::unlink();
  unflushed_.push_back(request);
  want_to_send();
}

void Connection::fail(Request& request, const Error& cause) {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  loop().fail(request, describe(operation_name(request.kind), cause));
  review_barriers();
}

void Connection::review_barriers() noexcept {
  if (const Request* oldest = unfinished_.first(); oldest != nullptr && is_barrier(*oldest)) {
    want_to_send();
  }
}

void Connection::pass_barriers() {
  Request* oldest = unfinished_.first();
  for (; oldest != nullptr && oldest->kind == Kind::flush; oldest = unfinished_.first()) {
    if (confirmed_ == sent_) {
      finish(*oldest);
      continue;
    }
    if (pinged_ != sent_) {
      pinged_ = sent_;
      control(frame(FrameType::ping));
    }
    oldest->id = sent_;
    unconfirmed_.push_back(*unfinished_.pop_front());
  }
  if (oldest != nullptr && oldest->kind == Kind::close && !tx_queue().is_sealed() &&
      !receiver_.is_busy() && !rma_target_.is_busy()) {
    send_end(flag::graceful);
    receiver_.drop_unmatched();
  }
}

void Connection::on_pong(std::uint64_t count) {
  if (count > sent_) {
    violation("it confirmed {} messages of {}", count, sent_);
  }
  confirmed_ = std::max(confirmed_, count);
  while (!unconfirmed_.empty() && unconfirmed_.first()->id <= confirmed_) {
    finish(*unconfirmed_.first());
  }
}

}  // namespace verbline::detail
