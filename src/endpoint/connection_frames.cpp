#include "endpoint/connection.hpp"

#include <chrono>
#include <utility>

#include "endpoint/worker_tables.hpp"

// How a connection dispatches the frames that arrive, and lets its protocols send theirs.

namespace verbline::detail {

bool Connection::on_frame(const FrameHeader& header, Bytes payload) {
  if (header.type == static_cast<std::uint8_t>(FrameType::eager) && !disconnect_.has_peer_fin())
      [[likely]] {
    return receiver_.on_eager(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::stream) && !disconnect_.has_peer_fin()) {
    return stream_in_.on_data(header, payload);
  }
  if (header.type == static_cast<std::uint8_t>(FrameType::active) && !disconnect_.has_peer_fin()) {
    return receiver_.on_active(header, payload);
  }
  on_rare_frame(header, payload);
  return true;
}

[[gnu::noinline]] void Connection::on_rare_frame(const FrameHeader& header, Bytes payload) {
  if (disconnect_.has_peer_fin() && header.type == static_cast<std::uint8_t>(FrameType::fin_ack) &&
      header.size == 0) {
    disconnect_.on_fin_ack(header.word);
    return;
  }
  if (disconnect_.has_peer_fin()) {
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
    case FrameType::region:
      message_regions_.on_region(word, body_of<std::uint64_t>(header, payload),
                                 has(flag::for_write));
      break;
    case FrameType::import:
      rma_target_.on_import(word, body_of<Digest>(header, payload));
      break;
    case FrameType::import_region:
      rma_target_.on_import_region(word, body_of<std::uint64_t>(header, payload));
      break;
    case FrameType::lease:
      rma_initiator_.on_lease(header, payload);
      break;
    case FrameType::usage:
      rma_target_.on_usage(word, body_of<AccessCounters>(header, payload));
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
      rma_target_.on_notice(header, payload);
      break;
    case FrameType::credit:
    case FrameType::credit_request:
    case FrameType::reclaim:
    case FrameType::refund:
      credits_.on_frame(header, payload);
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
    case FrameType::region_ack:
      message_regions_.on_region_ack(word);
      break;
    case FrameType::region_drop:
      message_regions_.on_region_drop(word, has(flag::for_write));
      break;
    case FrameType::stream_end:
      stream_in_.on_end(has(flag::aborted));
      break;
    case FrameType::closing:
      disconnect_.on_closing();
      break;
    case FrameType::target:
      rma_target_.on_target(word);
      break;
    case FrameType::lease_end:
      rma_initiator_.on_lease_end(word);
      break;
    case FrameType::rma_ack:
      rma_initiator_.on_rma_ack(word, header.flags);
      break;
    case FrameType::ping:
      requests_.on_ping();
      break;
    case FrameType::pong:
      requests_.on_pong(word);
      break;
    case FrameType::fin:
      disconnect_.on_fin(
          {.graceful = has(flag::graceful), .drops_unread = has(flag::unread), .received = word});
      break;
    default:
      violation("it sent a frame of the unknown type {}", header.type);
  }
}

void Connection::on_polled() {
  rma_initiator_.confirmer().review();
  if (disconnect_.has_peer_fin()) [[unlikely]] {
    tables_->forbid_taking_from(*this);
    disconnect_.handle_peer_fin();
    return;
  }
  if (recv_in_place_.has_matched() && !receiver_.is_busy() && !has_ended()) {
    tables_->replying_connection = this;
  }
  recv_in_place_.on_polled(loop().tick());
  stream_in_.on_pause();
  credits_.rx(CreditKind::messages).review();
  stall_detector_.note_activity();
}

void Connection::produce() {
  if (has_ended()) {
    return;
  }
  requests_.produce_pong();
  rma_target_.produce_leases();
  message_regions_.produce();
  receiver_.fetch_overflow();
  credits_.produce_credit();
  // The protocols take turns to go first, since the first may use all the room in the link.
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
  credits_.produce_refunds();
  requests_.pass_barriers();
}

void Connection::on_flushed(bool drained) {
  rma_target_.on_flushed();
  if (!drained) {
    return;
  }
  requests_.on_link_drained();
  if (has_ended() && !disconnect_.awaits_fin_ack()) {
    drop_link();
  }
}

void Connection::on_acknowledged(std::uint64_t number) noexcept {
  requests_.on_acknowledged(number);
}

bool Connection::work() {
  stream_in_.on_pause();
  const bool got = receiver_.work();
  const bool put = rndv_sender_.work();
  const bool worked = rma_initiator_.work() || got || put;
  if (worked) {
    stall_detector_.note_activity();
  }
  return worked;
}

void Connection::on_trimmed() noexcept {
  rma_initiator_.trim();
  rma_target_.trim();
}

}  // namespace verbline::detail
