#include "endpoint/connection.hpp"

#include <utility>

#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/worker_tables.hpp"

// The life of a connection, from its start to its destruction.

namespace verbline::detail {

Connection::Connection(WorkerTables& tables, PeerId id, EstablishedLink established,
                       const Session& session)
    : LinkDriver(tables.loop(), established),
      tables_(&tables),
      worker_lock_(&tables.loop()),
      id_(id),
      state_(State::open),
      sends_at_once_(session.may_send && !traits().buffered),
      session_(session),
      credits_(*this, tables.budget_for(session.peer)),
      bulk_paths_(link().make_bulk_paths()),
      name_(id == PeerId::none ? established.peer_name
                               : fmt::format("peer {} ({}, {})", static_cast<std::uint64_t>(id),
                                             established.peer_name, to_string(traits().transport))),
      reason_(std::move(established.reason)),
      private_data_(std::move(established.private_data)) {
  if (session.peer.flow_control) {
    stall_detector_.enable();
  }
}

Connection::Connection(WorkerTables& tables, PeerId id)
    : LinkDriver(tables.loop()),
      tables_(&tables),
      worker_lock_(&tables.loop()),
      id_(id),
      credits_(*this, tables.budget()),
      cause_(make_error(Errc::closed, "the connection has ended, or never was")),
      name_(fmt::format("peer {}", static_cast<std::uint64_t>(id))) {}

void Connection::destroy() noexcept {
  // A connection that was never given to the program is always released with the worker lock held,
  // perhaps by the progress thread, so do not lock again.
  const WorkerGuard locked(is_public_ ? worker_lock_ : nullptr);
  if (tables_ != nullptr) {
    tables_->endpoints().note_destroyed(*this);
  }
  delete this;
}

Error Connection::describe(std::string_view operation, const Error& cause) const {
  return in_context(fmt::format("{} {}", operation, name_), cause, id_);
}

Error Connection::cause() const {
  return cause_ ? *cause_ : make_error(Errc::closed, "the endpoint is being closed");
}

EndpointCounters Connection::counters() const noexcept {
  EndpointCounters counters = stats_.totals();
  counters.unmatched_bytes = credits_.held();
  counters.credit_stalls = credits_.stalls();
  counters.link_stalls = stalls();
  return counters;
}

void Connection::withdraw(Request& request) {
  using Kind = Request::Kind;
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

void Connection::begin_close() {
  state_ = State::closing;
  sends_at_once_ = false;
  stall_detector_.watch();
}

bool Connection::end(const Error& cause) {
  loop().log().write(cause.code() == Errc::protocol_error ? LogLevel::warning : LogLevel::info,
                     "the connection to {} has ended: {}", name_, cause.what());
  state_ = State::ended;
  sends_at_once_ = false;
  cause_ = cause;
  const bool was_stalled = is_stalled();
  stall_detector_.disable();
  tx_queue().seal();
  rx_state().discard_rest();
  TagMatcher& tags = tables_->tags();
  tags.unexpected().forget_stalls();

  // From here on, the peer cannot touch any buffer of this side.
  bulk_paths_.close();
  if (bulk_paths_.shared_keys() != nullptr && cause.code() != Errc::protocol_error) {
    rma_target_.collect_notices(std::nullopt);
  }

  const bool all_finished = requests_.fail_all(cause);
  calls_.fail_all(cause);
  rma_initiator_.close();
  rma_target_.close();
  receiver_.drop_all(cause);
  stream_in_.on_connection_ended();
  if (was_stalled) {
    tags.yield_stalled_receives();
  }
  tables_->forbid_taking_from(*this);
  tables_->am().fail_source_matched(*this);
  tags.fail_source_matched(*this);
  tables_->endpoints().note_ended(*this, cause.code() != Errc::closed);
  credits_.close();
  rndv_sender_.close();
  message_regions_.close();
  bulk_paths_ = {};
  return all_finished;
}

void Connection::drop_link() noexcept {
  if (!has_link()) {
    return;
  }
  hang_up();
  disconnect_.finish_waits();
  credits_.review_departed();
}

void Connection::on_broken(const Error& cause) {
  if (!has_ended()) {
    disconnect_.on_link_broken(cause);
  }
  drop_link();
}

void Connection::abort(std::string_view why) noexcept {
  if (!has_ended()) {
    disconnect_.abort(why, receiver_.has_unread() && !tables_->is_shut_down());
    drop_link();
  } else if (has_link()) {
    // The peer is closing, and may still be waiting for this side's `fin`.
    disconnect_.stop_waiting();
    want_to_send();
    break_after(tables_->keep_alive());
  }
  stream_in_.discard();
}

void Connection::disown() noexcept {
  abort("its endpoint was destroyed");
  if (tables_ != nullptr && !disconnect_.peer_may_have_closed()) {
    discard_unread();
  }
}

void Connection::discard_unread() {
  keeps_unread_ = false;
  receiver_.discard_unread();
}

void Connection::set_tombstone_cause(bool was_closed) {
  disconnect_.set_outcome(was_closed);
  cause_ = was_closed ? make_error(Errc::closed, "the peer closed the connection")
                      : make_error(Errc::peer_lost, "it left before it was accepted");
  if (was_closed) {
    stream_in_.on_closed();
  }
}

void Connection::detach() noexcept {
  drop_link();
  Hook<EndpointTable>::unlink();
  tables_ = nullptr;
  worker_lock_ = nullptr;
}

}  // namespace verbline::detail
