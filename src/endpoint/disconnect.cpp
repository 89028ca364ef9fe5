#include "endpoint/disconnect.hpp"

#include "endpoint/connection.hpp"

namespace verbline::detail {

void Disconnect::send_fin(std::uint8_t flags) {
  Connection& connection = *connection_;
  if (!connection.tx_queue().is_sealed()) {
    connection.rma_initiator().usage().report();
    received_at_fin_ = connection.stats().received();
    connection.control(frame(FrameType::fin, received_at_fin_, 0, flags));
    connection.tx_queue().seal();
  }
}

void Disconnect::close_gracefully() {
  send_fin(flag::graceful);
  connection_->receiver().drop_unmatched();
}

void Disconnect::handle_peer_fin() {
  Connection& connection = *connection_;
  const Fin fin = *peer_fin_;
  const bool peer_has_all = fin.received == connection.stats().sent();
  if (connection.has_ended()) {
    if (awaits_fin_ack_ && peer_has_all) {
      awaits_fin_ack_ = false;
      peer_holds_all_ = true;
      connection.want_to_send();
    }
    return;
  }
  if (peer_has_all) {
    // Every send has left this process, even if other frames still wait for a flush.
    connection.requests().finish_sent();
  }
  if (!fin.graceful) {
    end_connection(make_error(Errc::peer_lost, "it aborted the connection"), peer_has_all);
    connection.drop_link();
    return;
  }
  const bool closed_here = connection.is_closing();
  if (!closed_here) {
    connection.stream_in().on_closed();
  }
  send_fin(flag::graceful);
  if (const std::uint64_t received = connection.stats().received(); received != received_at_fin_) {
    connection.tx_queue().control_after_seal(frame(FrameType::fin_ack, received));
  }
  awaits_fin_ack_ = !peer_has_all;
  end_connection(
      make_error(Errc::closed, "{} closed the connection", closed_here ? "this side" : "the peer"),
      peer_has_all);
  connection.want_to_send();
}

void Disconnect::on_link_broken(const Error& cause) {
  // The peer's `fin` may have arrived in the same poll that found the link broken.
  if (peer_fin_ && cause.code() != Errc::protocol_error) {
    handle_peer_fin();
  } else {
    has_promised_delivery_ = connection_->tx_queue().is_sealed();
    end_connection(cause, false);
  }
}

void Disconnect::abort(std::string_view why, bool drops_unread) {
  // Even if nothing is unread now, a receive that is cancelled later can give a message back.
  has_promised_delivery_ = connection_->tx_queue().is_sealed() || !drops_unread;
  send_fin(drops_unread ? flag::unread : 0);
  end_connection(make_error(Errc::closed, "{}", why), false);
}

void Disconnect::end_connection(const Error& cause, bool peer_holds_all) {
  const bool all_finished = connection_->end(cause);
  // If an abort has cut a request off, every later `flush` and `close` fails too.
  peer_holds_all_ = peer_holds_all && (all_finished || cause.code() == Errc::closed);
}

void Disconnect::stop_waiting() {
  awaits_fin_ack_ = false;
  finish_waits();
}

void Disconnect::set_outcome(bool was_closed) noexcept {
  peer_fin_ = {.graceful = was_closed};
  peer_holds_all_ = was_closed;
}

void Disconnect::send_closing() {
  received_at_closing_ = connection_->stats().received();
  connection_->control(frame(FrameType::closing));
}

void Disconnect::on_closing() {
  if (received_at_closing_ == connection_->stats().received() && !is_moving_data()) {
    close_gracefully();
  }
}

bool Disconnect::is_moving_data() const {
  return connection_->requests().has_rma_in_progress() || connection_->is_serving_peer() ||
         connection_->has_unsent();
}

void Disconnect::wait(Request& request) {
  connection_->has_link() ? waits_.push_back(request) : finish_wait(request);
}

void Disconnect::finish_waits() {
  while (Request* request = waits_.pop_front()) {
    finish_wait(*request);
  }
}

void Disconnect::finish_wait(Request& request) {
  Connection& connection = *connection_;
  const bool may_be_dropped =
      request.kind == Request::Kind::close && peer_fin_ && peer_fin_->drops_unread;
  const bool succeeds = request.kind == Request::Kind::until_closed
                            ? peer_closed_gracefully()
                            : peer_holds_all_ && !may_be_dropped;
  if (!connection.has_tables()) {
    // The loop may have been destroyed with the worker.
    succeeds ? request.finish() : connection.requests().refuse(request, connection.cause());
  } else if (succeeds) {
    connection.loop().finish(request);
  } else {
    connection.loop().fail(request, connection.requests().describe(request, connection.cause()));
  }
}

}  // namespace verbline::detail
