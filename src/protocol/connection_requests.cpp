#include <string_view>

#include "protocol/connection.hpp"
#include "protocol/cursor.hpp"
#include "protocol/hub.hpp"

// A connection's requests, and its end.

namespace verbline::detail {
namespace {

using Kind = Request::Kind;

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
    case Kind::flush:
      return "flush to";
    case Kind::close:
      return "close of";
    case Kind::until_closed:
      break;
  }
  return "waiting for the close of";
}

bool is_barrier(const Request& request) noexcept {
  return request.kind == Kind::flush || request.kind == Kind::close;
}

}  // namespace

void Request::stop(Errc why) {
  const Entry entry(connection->baton());
  if (!done()) {
    connection->cancel(*this, why);
  }
}

void EndpointRequest::start() {
  if (!connection) {
    fail(empty_handle("flush or close", "endpoint"));
  } else {
    const Entry entry(connection->baton());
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
    if (size > session_.longest_header) {
      return make_error(Errc::invalid_argument, "the header has {} bytes, and the most is {}", size,
                        session_.longest_header);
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
  fail(request, Error(why, make_error_code(why).message()));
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
  } else if (request.kind == Kind::write || request.kind == Kind::read ||
             request.kind == Kind::atomic) {
    client_.withdraw(as_access(request));
  }
}

void Connection::finish(Request& request) noexcept {
  request.Hook<InQueue>::unlink();
  request.Hook<InOrder>::unlink();
  loop().finish(request);
  review_barriers();
}

void Connection::finish_when_flushed(Request& request) noexcept {
  if (!traits().buffered || output().frames_sent() == frames_flushed_) {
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
  if (oldest != nullptr && oldest->kind == Kind::close && !output().is_sealed() &&
      !receiver_.is_busy() && !server_.is_busy()) {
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

void Connection::send_end(std::uint8_t flags) {
  if (!output().is_sealed()) {
    control(frame(FrameType::end, received_, 0, flags));
    output().seal();
    received_at_end_ = received_;
  }
}

void Connection::on_farewell(Farewell farewell) {
  if (has_ended()) {
    if (awaits_receipt_ && farewell.received == sent_) {
      awaits_receipt_ = false;
      peer_holds_all_ = true;
      want_to_send();
    }
    return;
  }
  // What the peer has counted has left this process, whatever else waits for a flush.
  while (farewell.received == sent_ && !unflushed_.empty()) {
    finish(*unflushed_.first());
  }
  if (!farewell.graceful) {
    end(make_error(Errc::peer_lost, "it aborted the connection"), farewell.received == sent_);
    disconnect();
    return;
  }
  const bool asked_here = state_ == State::closing;
  if (!asked_here) {
    stream_in_.on_closed();
  }
  send_end(flag::graceful);
  if (received_at_end_ != received_) {
    output().postscript(frame(FrameType::receipt, received_));
  }
  awaits_receipt_ = farewell.received != sent_;
  end(make_error(Errc::closed, "{} closed the connection", asked_here ? "this side" : "the peer"),
      !awaits_receipt_);
  want_to_send();
}

void Connection::on_broken(const Error& cause) {
  if (!has_ended()) {
    // The peer's last word may have come in the same batch.
    if (farewell_ && cause.code() != Errc::protocol_error) {
      on_farewell(*farewell_);
    } else {
      end(cause, false);
    }
  }
  disconnect();
}

void Connection::abort(std::string_view why) noexcept {
  // One that has ended may still be writing its last frame, which the peer is waiting for.
  if (!has_ended()) {
    send_end(0);
    end(make_error(Errc::closed, "{}", why), false);
    disconnect();
  }
  stream_in_.discard();
}

void Connection::end(const Error& cause, bool peer_holds_all) {
  loop().log().write(cause.code() == Errc::protocol_error ? LogLevel::warning : LogLevel::info,
                     "the connection to {} has ended: {}", name_, cause.what());
  state_ = State::ended;
  sends_at_once_ = false;
  cause_ = cause;
  output().seal();
  inflow().discard_rest();
  if (direct_ != nullptr) {
    direct_->close_all();
  }
  if (dma_ != nullptr) {
    dma_->close();
  }

  until_disconnected_.splice(unconfirmed_);
  bool intact = true;
  while (Request* request = unfinished_.first()) {
    if (is_barrier(*request) && intact) {
      until_disconnected_.push_back(*unfinished_.pop_front());
    } else {
      intact = false;
      withdraw(*request);
      fail(*request, cause);
    }
  }
  // An abort that cut something off is a failure of every flush and close, however late.
  peer_holds_all_ = peer_holds_all && (intact || cause.code() == Errc::closed);
  client_.close();
  server_.close();
  receiver_.drop_all(cause);
  stream_in_.on_connection_ended();
  if (hub_->backlogged == this) {
    hub_->backlogged = nullptr;
  }
  hub_->fail_tied(*this);
  hub_->note_ended(*this, cause.code() != Errc::closed);
  account_.close();
  direct_.reset();
  dma_ = nullptr;
}

void Connection::disconnect() noexcept {
  if (!has_link()) {
    return;
  }
  hang_up();
  while (Request* request = until_disconnected_.pop_front()) {
    conclude_wait(*request);
  }
  forget_if_spent();
}

void Connection::conclude_wait(Request& request) {
  const bool succeeds =
      request.kind == Kind::until_closed ? farewell_ && farewell_->graceful : peer_holds_all_;
  if (hub_ == nullptr) {
    succeeds ? request.finish() : refuse(request, cause());
  } else if (succeeds) {
    hub_->loop().finish(request);
  } else {
    hub_->loop().fail(request, describe(operation_name(request.kind), cause()));
  }
}

void Connection::forget_if_spent() {
  if (account_.held() == 0 && hub_ != nullptr) {
    hub_->forget(id_);
  }
}

void Connection::detach() noexcept {
  disconnect();
  Hook<Hub>::unlink();
  hub_ = nullptr;
  baton_ = nullptr;
}

}  // namespace verbline::detail
