#include "protocol/connection.hpp"

#include <chrono>
#include <utility>

#include "protocol/hub.hpp"

// A connection's frames. Its requests, its credit and its end have files of their own.

namespace verbline::detail {

Connection::Connection(Hub& hub, PeerId id, Wire wire, const Session& session)
    : Channel(hub.loop(), wire),
      hub_(&hub),
      baton_(&hub.loop()),
      id_(id),
      state_(State::open),
      sends_at_once_(session.may_send && !traits().buffered),
      session_(session),
      rx_(make_rx(hub.budget_for(traits().transport))),
      direct_(link().direct_access()),
      dma_(link().dma()),
      name_(id == PeerId::none ? wire.place
                               : fmt::format("peer {} ({}, {})", static_cast<std::uint64_t>(id),
                                             wire.place, to_string(traits().transport))),
      reason_(std::move(wire.reason)) {
  silence_.emplace(hub.loop(), *this);
}

Connection::Connection(Hub& hub, PeerId id)
    : Channel(hub.loop()),
      hub_(&hub),
      baton_(&hub.loop()),
      id_(id),
      rx_(make_rx(hub.budget_for(traits().transport))),
      cause_(make_error(Errc::closed, "the connection has ended, or never was")),
      name_(fmt::format("peer {}", static_cast<std::uint64_t>(id))) {}

void Connection::destroy() noexcept {
  // The last share in one that is private goes under the baton anyway, perhaps the agent's.
  const Entry entry(exposed_ ? baton_ : nullptr);
  if (hub_ != nullptr) {
    hub_->note_destroyed(*this);
  }
  delete this;
}

bool Connection::on_frame(const FrameHeader& header, Bytes payload) {
  if (header.type == static_cast<std::uint8_t>(FrameType::eager) && !farewell_) [[likely]] {
    return receiver_.on_eager(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::stream) && !farewell_) {
    return stream_in_.on_data(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::active) && !farewell_) {
    return receiver_.on_active(header, payload);
  }
  on_rare_frame(header, payload);
  return true;
}

[[gnu::noinline]] void Connection::on_rare_frame(const FrameHeader& header, Bytes payload) {
  if (farewell_ && header.type == static_cast<std::uint8_t>(FrameType::receipt) &&
      header.size == 0) {
    farewell_->received = header.word;
    return;
  }
  if (farewell_) {
    violation("it sent a frame after its last");
  }
  const std::uint64_t word = header.word;
  const auto has = [&](std::uint8_t flag) { return (header.flags & flag) != 0; };
  switch (static_cast<FrameType>(header.type)) {
    case FrameType::announce:
      receiver_.on_announce(header, body_of<Announce>(header, payload));
      break;
    case FrameType::active_announce:
      receiver_.on_active_announce(header, payload);
      break;
    case FrameType::data:
      receiver_.on_data(header, payload);
      break;
    case FrameType::help:
      sender_.on_help(word, body_of<Exposure>(header, payload));
      break;
    case FrameType::import:
      server_.on_import(word, body_of<Digest>(header, payload));
      break;
    case FrameType::imported:
      client_.on_imported(body_of<Imported>(header, payload), header.flags);
      break;
    case FrameType::put:
      server_.on_put(header, payload);
      break;
    case FrameType::read:
      server_.on_read(header, payload);
      break;
    case FrameType::atomic:
      server_.on_atomic(word, body_of<AtomicBody>(header, payload), has(flag::compare));
      break;
    case FrameType::vet:
      server_.on_vet(header, payload);
      break;
    case FrameType::piece:
      server_.on_piece(body_of<Range>(header, payload));
      break;
    case FrameType::got:
      client_.on_got(header, payload);
      break;
    case FrameType::notice:
      server_.on_notice(word, body_of<NoticeBody>(header, payload), header.flags);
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
    case FrameType::ready:
      sender_.on_ready(word);
      break;
    case FrameType::pause:
      sender_.on_pause(word);
      break;
    case FrameType::done:
      sender_.on_done(word);
      break;
    case FrameType::abandon:
      receiver_.on_abandon(word);
      break;
    case FrameType::stream_end:
      stream_in_.on_end(has(flag::aborted));
      break;
    case FrameType::closing:
      on_closing();
      break;
    case FrameType::target:
      server_.on_target(word);
      break;
    case FrameType::answer:
      client_.on_answer(word, header.flags);
      break;
    case FrameType::ping:
      pong_due_ = true;
      want_to_send();
      break;
    case FrameType::pong:
      on_pong(word);
      break;
    case FrameType::end:
      farewell_ = {
          .graceful = has(flag::graceful), .drops_unread = has(flag::unread), .received = word};
      break;
    default:
      violation("it sent a frame of the unknown type {}", header.type);
  }
}

void Connection::on_polled() {
  if (farewell_) [[unlikely]] {
    on_farewell(*farewell_);
    return;
  }
  receiver_.backlog().on_polled(loop().tick());
  stream_in_.on_pause();
  rx(CreditKind::messages).review();
  note_activity();
}

void Connection::produce() {
  if (has_ended()) {
    return;
  }
  if (pong_due_ && output().put(frame(FrameType::pong, received_))) {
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
        sender_.produce_messages();
        break;
      case 1:
        sender_.produce_data();
        break;
      case 2:
        server_.produce();
        break;
      case 3:
        stream_out_.produce();
        break;
      default:
        client_.produce();
    }
  }
  for (TxCredits& credits : tx_) {
    credits.produce();
  }
  pass_barriers();
}

void Connection::on_flushed(bool drained) {
  server_.on_flushed();
  if (!drained) {
    return;
  }
  frames_flushed_ = output().frames_sent();
  while (Request* request = unflushed_.first()) {
    finish(*request);
  }
  if (has_ended() && !awaits_receipt_) {
    disconnect();
  }
}

bool Connection::work() {
  stream_in_.on_pause();
  const bool pulled = receiver_.work();
  const bool pushed = sender_.work();
  const bool worked = client_.work() || pulled || pushed;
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
    hub_->tagged().forget_stalls();
    hub_->yield_stalled_receives();
  }
}

void Connection::on_silence() {
  const bool is_moving = state_ == State::closing && is_moving_data();
  if (rx(CreditKind::announcements).pending_request() != nullptr) {
    want_to_send();
  }
  const bool awaits_frames = receiver_.awaits_frames();
  if (output().is_sealed() || (!awaits_frames && state_ != State::closing)) {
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

void Connection::on_rested() noexcept {
  client_.shrink();
  server_.shrink();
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
