#include "endpoint/connection.hpp"

#include <chrono>
#include <utility>

#include "endpoint/worker_tables.hpp"

// A connection's frames. Its requests, its credit and its end have files of their own.

namespace verbline::detail {

Connection::Connection(WorkerTables& tables, PeerId id, EstablishedLink established_link,
                       const Session& session)
    : LinkDriver(tables.loop(), established_link),
      tables_(&tables),
      worker_lock_(&tables.loop()),
      id_(id),
      state_(State::open),
      sends_at_once_(session.may_send && !traits().buffered),
      session_(session),
      rx_(make_rx(tables.budget_for(traits().transport))),
      bulk_paths_(link().make_bulk_paths()),
      name_(id == PeerId::none
                ? established_link.place
                : fmt::format("peer {} ({}, {})", static_cast<std::uint64_t>(id),
                              established_link.place, to_string(traits().transport))),
      reason_(std::move(established_link.reason)) {
  silence_.emplace(tables.loop(), *this);
}

Connection::Connection(WorkerTables& tables, PeerId id)
    : LinkDriver(tables.loop()),
      tables_(&tables),
      worker_lock_(&tables.loop()),
      id_(id),
      rx_(make_rx(tables.budget_for(traits().transport))),
      cause_(make_error(Errc::closed, "the connection has ended, or never was")),
      name_(fmt::format("peer {}", static_cast<std::uint64_t>(id))) {}

void Connection::destroy() noexcept {
  // The last share in one that is private goes under the worker lock anyway, perhaps the progress
  // thread's.
  const WorkerGuard locked(exposed_ ? worker_lock_ : nullptr);
  if (tables_ != nullptr) {
    tables_->note_destroyed(*this);
  }
  delete this;
}

bool Connection::on_frame(const FrameHeader& header, Bytes payload) {
  if (header.type == static_cast<std::uint8_t>(FrameType::eager) && !peer_fin_) [[likely]] {
    return receiver_.on_eager(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::stream) && !peer_fin_) {
    return stream_in_.on_data(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::active) && !peer_fin_) {
    return receiver_.on_active(header, payload);
  }
  on_rare_frame(header, payload);
  return true;
}

[[gnu::noinline]] void Connection::on_rare_frame(const FrameHeader& header, Bytes payload) {
  if (peer_fin_ && header.type == static_cast<std::uint8_t>(FrameType::fin_ack) &&
      header.size == 0) {
    peer_fin_->received = header.word;
    return;
  }
  if (peer_fin_) {
    violation("it sent a frame after its last");
  }
  const std::uint64_t word = header.word;
  const auto has = [&](std::uint8_t flag) { return (header.flags & flag) != 0; };
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::rts:
      receiver_.on_rts(header, body_of<Rts>(header, payload));
      break;
    case FrameType::am_rts:
      receiver_.on_am_rts(header, payload);
      break;
    case FrameType::data:
      receiver_.on_data(header, payload);
      break;
    case FrameType::put_assist:
      rndv_sender_.on_put_assist(word, body_of<RemoteKey>(header, payload));
      break;
    case FrameType::import:
      rma_target_.on_import(word, body_of<Digest>(header, payload));
      break;
    case FrameType::imported:
      rma_initiator_.on_imported(body_of<Imported>(header, payload), header.flags);
      break;
    case FrameType::put:
      rma_target_.on_put(header, payload);
      break;
    case FrameType::read:
      rma_target_.on_read(header, payload);
      break;
    case FrameType::atomic:
      rma_target_.on_atomic(word, body_of<AtomicBody>(header, payload), has(flag::compare));
      break;
    case FrameType::validate:
      rma_target_.on_validate(header, payload);
      break;
    case FrameType::segment_header:
      rma_target_.on_segment_header(body_of<Range>(header, payload));
      break;
    case FrameType::read_response:
      rma_initiator_.on_read_response(header, payload);
      break;
    case FrameType::notice:
      rma_target_.on_notice(word, body_of<NoticeBody>(header, payload), header.flags);
      break;
    case FrameType::credit:
    case FrameType::credit_request:
    case FrameType::reclaim:
    case FrameType::refund:
      on_credit_frame(header, payload);
      break;
    default:
      on_bare_frame(header);
  }
}

void Connection::on_bare_frame(const FrameHeader& header) {
  const std::uint64_t word = header.word;
  const auto has = [&](std::uint8_t flag) { return (header.flags & flag) != 0; };
  if (header.size != 0) {
    violation("it sent a frame of type {} with {} bytes", header.type, header.size);
  }
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::cts:
      rndv_sender_.on_cts(word);
      break;
    case FrameType::pause:
      rndv_sender_.on_pause(word);
      break;
    case FrameType::ats:
      rndv_sender_.on_ats(word);
      break;
    case FrameType::cancel:
      receiver_.on_cancel(word);
      break;
    case FrameType::stream_end:
      stream_in_.on_end(has(flag::aborted));
      break;
    case FrameType::closing:
      on_closing();
      break;
    case FrameType::target:
      rma_target_.on_target(word);
      break;
    case FrameType::rma_ack:
      rma_initiator_.on_rma_ack(word, header.flags);
      break;
    case FrameType::ping:
      pong_due_ = true;
      want_to_send();
      break;
    case FrameType::pong:
      on_pong(word);
      break;
    case FrameType::fin:
      peer_fin_ = {
          .graceful = has(flag::graceful), .drops_unread = has(flag::unread), .received = word};
      break;
    default:
      violation("it sent a frame of the unknown type {}", header.type);
  }
}

void Connection::on_polled() {
  if (peer_fin_) [[unlikely]] {
    on_fin(*peer_fin_);
    return;
  }
  receiver_.recv_in_place().on_polled(loop().tick());
  stream_in_.on_pause();
  rx(CreditKind::messages).review();
  note_activity();
}

void Connection::produce() {
  if (has_ended()) {
    return;
  }
  if (pong_due_ && tx_queue().put(frame(FrameType::pong, received_))) {
    pong_due_ = false;
  }
  receiver_.fetch_overflow();
  produce_credits();
  // Each takes its turn at going first, since the first may use all the room that there is.
  constexpr unsigned producers = 5;
  ++rounds_;
  for (unsigned turn = 0; turn < producers; ++turn) {
    switch ((rounds_ + turn) % producers) {
      case 0:
        sender_.produce();
        break;
      case 1:
        rndv_sender_.produce();
        break;
      case 2:
        rma_target_.produce();
        break;
      case 3:
        stream_out_.produce();
        break;
      default:
        rma_initiator_.produce();
    }
  }
  for (TxCredits& credits : tx_) {
    credits.produce();
  }
  pass_barriers();
}

void Connection::on_flushed(bool drained) {
  rma_target_.on_flushed();
  if (!drained) {
    return;
  }
  frames_flushed_ = tx_queue().frames_sent();
  while (Request* request = unflushed_.first()) {
    finish(*request);
  }
  if (has_ended() && !awaits_fin_ack_) {
    disconnect();
  }
}

bool Connection::work() {
  stream_in_.on_pause();
  const bool pulled = receiver_.work();
  const bool pushed = rndv_sender_.work();
  const bool worked = rma_initiator_.work() || pulled || pushed;
  if (worked) {
    note_activity();
  }
  return worked;
}

void Connection::watch_silence() {
  constexpr std::chrono::milliseconds tick(250);
  if (silence_ && !is_stalled() && !is_foreign()) {
    silence_->start(tick);
  }
}

void Connection::end_silence() {
  const bool was_stalled = is_stalled();
  silent_ticks_ = 0;
  watch_silence();
  if (was_stalled) {
    tables_->tagged().forget_stalls();
    tables_->yield_stalled_receives();
  }
}

void Connection::on_silence() {
  const bool is_moving = state_ == State::closing && is_moving_data();
  if (rx(CreditKind::rndv).pending_request() != nullptr) {
    want_to_send();
  }
  const bool awaits_frames = receiver_.awaits_frames();
  if (tx_queue().is_sealed() || (!awaits_frames && state_ != State::closing)) {
    silent_ticks_ = 0;
    return;
  }
  ++silent_ticks_;
  watch_silence();
  if (is_stalled() && awaits_frames) {
    // Its answer shows when the peer is back, even if nothing else is due by then.
    control(frame(FrameType::ping));
    receiver_.yield_receives();
  } else if (is_stalled() && is_moving) {
    end_silence();
  } else if (is_stalled()) {
    received_at_closing_ = received_;
    control(frame(FrameType::closing));
  }
}

void Connection::on_trimmed() noexcept {
  rma_initiator_.trim();
  rma_target_.trim();
}

void Connection::count_moved(AccessPath path, std::uint64_t bytes) noexcept {
  switch (path) {
    case AccessPath::mapped:
      counts_.mapped_bytes += bytes;
      break;
    case AccessPath::kernel:
      counts_.kernel_bytes += bytes;
      break;
    case AccessPath::device:
      counts_.device_bytes += bytes;
      break;
    default:
      counts_.framed_bytes += bytes;
  }
}

EndpointCounters Connection::counters() const noexcept {
  EndpointCounters counters = counts_;
  counters.messages_sent += sent_ - others_sent_;
  counters.messages_received += received_ - others_received_;
  counters.unmatched_bytes = held();
  for (const TxCredits& credits : tx_) {
    counters.credit_stalls += credits.stalls();
  }
  counters.link_stalls = stalls();
  return counters;
}

Error Connection::describe(std::string_view operation, const Error& cause) const {
  return in_context(fmt::format("{} {}", operation, name_), cause, id_);
}

}  // namespace verbline::detail
