#include <string_view>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/worker_tables.hpp"

// How a connection ends: closed, aborted or lost.

namespace verbline::detail {

void Connection::send_end(std::uint8_t flags) {
  if (!tx_queue().is_sealed()) {
    control(frame(FrameType::fin, received_, 0, flags));
    tx_queue().seal();
    received_at_end_ = received_;
  }
}

void Connection::on_fin(Fin fin) {
  if (has_ended()) {
    if (awaits_fin_ack_ && fin.received == sent_) {
      awaits_fin_ack_ = false;
      peer_holds_all_ = true;
      want_to_send();
    }
    return;
  }
  // What the peer has counted has left this process, whatever else waits for a flush.
  while (fin.received == sent_ && !unflushed_.empty()) {
    finish(*unflushed_.first());
  }
  if (!fin.graceful) {
    end(make_error(Errc::peer_lost, "it aborted the connection"), fin.received == sent_);
    disconnect();
    return;
  }
  const bool asked_here = state_ == State::closing;
  if (!asked_here) {
    stream_in_.on_closed();
  }
  send_end(flag::graceful);
  if (received_at_end_ != received_) {
    tx_queue().control_after_seal(frame(FrameType::fin_ack, received_));
  }
  awaits_fin_ack_ = fin.received != sent_;
  end(make_error(Errc::closed, "{} closed the connection", asked_here ? "this side" : "the peer"),
      !awaits_fin_ack_);
  want_to_send();
}

void Connection::on_broken(const Error& cause) {
  if (!has_ended()) {
    // The peer's last word may have come in the same batch.
    if (peer_fin_ && cause.code() != Errc::protocol_error) {
      on_fin(*peer_fin_);
    } else {
      peer_may_have_closed_ = tx_queue().is_sealed();
      end(cause, false);
    }
  }
  disconnect();
}

void Connection::abort(std::string_view why) noexcept {
  if (!has_ended()) {
    peer_may_have_closed_ = tx_queue().is_sealed();
    send_end(receiver_.has_unread() && !tables_->is_shut_down() ? flag::unread : 0);
    end(make_error(Errc::closed, "{}", why), false);
    disconnect();
  } else if (has_link()) {
    // The peer is closing, and may yet be waiting for this side's last frame.
    awaits_fin_ack_ = false;
    conclude_waits();
    want_to_send();
    give_up_after(tables_->keep_alive());
  }
  stream_in_.discard();
}

void Connection::disown() noexcept {
  abort("its endpoint was destroyed");
  if (tables_ != nullptr && !peer_may_have_closed_ && !(peer_fin_ && peer_fin_->graceful)) {
    discard_unread();
  }
}

void Connection::set_tombstone_cause(bool was_closed) {
  peer_fin_ = {.graceful = was_closed};
  peer_holds_all_ = was_closed;
  cause_ = was_closed ? make_error(Errc::closed, "the peer closed the connection")
                      : make_error(Errc::peer_lost, "it left before it was accepted");
  if (was_closed) {
    stream_in_.on_closed();
  }
}

/// Whether something is under way that will end without the peer's program.
bool Connection::is_moving_data() {
  bool is_accessing = false;
  unfinished_.for_each([&](Request& request) {
    is_accessing |= is_access(request) && !as_access(request).progress->has_moved;
  });
  return is_accessing || receiver_.is_busy() || rma_target_.is_busy() || has_unsent();
}

/// Two sides that both close, each with a send that the other never receives, would wait for ever.
/// So each says when it is idle. A side that hears that, and has been idle since it said so itself,
/// ends the connection, and those sends fail.
void Connection::on_closing() {
  if (received_at_closing_ == received_ && !is_moving_data()) {
    send_end(flag::graceful);
    receiver_.drop_unmatched();
  }
}

void Connection::end(const Error& cause, bool peer_holds_all) {
  loop().log().write(cause.code() == Errc::protocol_error ? LogLevel::warning : LogLevel::info,
                     "the connection to {} has ended: {}", name_, cause.what());
  state_ = State::ended;
  sends_at_once_ = false;
  cause_ = cause;
  silence_.reset();
  const bool was_stalled = is_stalled();
  silent_ticks_ = 0;
  tx_queue().seal();
  rx_state().discard_rest();
  tables_->tagged().forget_stalls();
  bulk_paths_.close();
  if (bulk_paths_.shared_keys() != nullptr && cause.code() != Errc::protocol_error) {
    rma_target_.collect_notices(std::nullopt);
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
  rma_initiator_.close();
  rma_target_.close();
  receiver_.drop_all(cause);
  stream_in_.on_connection_ended();
  if (was_stalled) {
    tables_->yield_stalled_receives();
  }
  if (tables_->paused_connection == this) {
    tables_->paused_connection = nullptr;
  }
  tables_->fail_source_matched(*this);
  tables_->note_ended(*this, cause.code() != Errc::closed);
  for (RxCredits& credits : rx_) {
    credits.close();
  }
  rndv_sender_.close();
  bulk_paths_ = {};
}

void Connection::disconnect() noexcept {
  if (!has_link()) {
    return;
  }
  hang_up();
  conclude_waits();
  review_departed();
}

void Connection::conclude_waits() {
  while (Request* request = until_disconnected_.pop_front()) {
    conclude_wait(*request);
  }
}

void Connection::conclude_wait(Request& request) {
  const bool may_be_dropped =
      request.kind == Request::Kind::close && peer_fin_ && peer_fin_->drops_unread;
  const bool succeeds = request.kind == Request::Kind::until_closed
                            ? peer_fin_ && peer_fin_->graceful
                            : peer_holds_all_ && !may_be_dropped;
  if (tables_ == nullptr) {
    succeeds ? request.finish() : refuse(request, cause());
  } else if (succeeds) {
    tables_->loop().finish(request);
  } else {
    tables_->loop().fail(request, describe(operation_name(request.kind), cause()));
  }
}

void Connection::detach() noexcept {
  disconnect();
  Hook<WorkerTables>::unlink();
  tables_ = nullptr;
  worker_lock_ = nullptr;
}

}  // namespace verbline::detail
