#include <endian.h>

#include <thread>
#include <utility>

#include "qp/hw/hw_qp.hpp"
#include "qp/local_wqe.hpp"

// How a card's completions and events end the requests of a queue pair.

namespace verbline::detail::hw {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t marker = UINT64_MAX >> 1U;

/// A card flushes within microseconds. This only bounds the wait for one that has failed.
constexpr auto max_flush = 1s;

Status to_status(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR:
      return Status::local_length_error;
    case IBV_WC_LOC_QP_OP_ERR:
      return Status::local_operation_error;
    case IBV_WC_LOC_PROT_ERR:
      return Status::local_protection_error;
    case IBV_WC_WR_FLUSH_ERR:
      return Status::flushed;
    case IBV_WC_MW_BIND_ERR:
      return Status::window_bind_error;
    case IBV_WC_LOC_ACCESS_ERR:
      return Status::local_access_error;
    case IBV_WC_REM_INV_REQ_ERR:
      return Status::remote_invalid_request;
    case IBV_WC_REM_ACCESS_ERR:
      return Status::remote_access_error;
    case IBV_WC_REM_OP_ERR:
      return Status::remote_operation_error;
    case IBV_WC_RETRY_EXC_ERR:
      return Status::retries_exceeded;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return Status::rnr_retries_exceeded;
    default:
      return Status::device_error;
  }
}

Completion arrival_of(const ibv_wc& completion, const Port& port) noexcept {
  // Soft-RoCE passes the kernel's flag on, which has another meaning here.
  const unsigned invalidated =
      port.is_soft_roce ? unsigned{IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK} : unsigned{IBV_WC_WITH_INV};
  Completion arrival{.opcode = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM
                                   ? Opcode::receive_write_with_immediate
                                   : Opcode::receive,
                     .length = completion.byte_len};
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    arrival.immediate = be32toh(completion.imm_data);
  } else if ((completion.wc_flags & invalidated) != 0) {
    arrival.invalidated_key = completion.invalidated_rkey;
  }
  return arrival;
}

}  // namespace

void HwQp::note_receive(const Wqe& receive) noexcept {
  receives_out_.add(receive);
  receive_poller_->outstanding.add(receive);
  receive_poller_->wake();
}

void HwQp::on_completion(const ibv_wc& completion) {
  if (flush_state_.halted) [[unlikely]] {
    return;
  }
  is_receive(completion) ? on_received(completion) : on_sent(completion);
  // A DC initiator also flushes the requests of one stream.
  if (completion.status == IBV_WC_WR_FLUSH_ERR && (!dc() || flush_state_.sends_flushed))
      [[unlikely]] {
    notice_error();
  }
}

void HwQp::note_ended(const Wqe& wqe) noexcept {
  ++oldest_;
  sends_out_.remove(wqe);
  send_poller_->outstanding.remove(wqe);
}

bool HwQp::complete_before(std::uint64_t number) {
  while (oldest_ < std::min(number, next_)) {
    const Wqe& wqe = *sends().oldest_in_flight();
    if (wqe.opcode == Opcode::bind_window) {
      keys_->on_bound(wqe.remote.key);
    } else if (wqe.opcode == Opcode::local_invalidate) {
      keys_->on_invalidated(wqe.remote.key);
    }
    note_ended(wqe);
    if (wqe.details != nullptr) [[unlikely]] {
      if (const WcStatus ending = conclude_offloads(wqe); ending.status != Status::success) {
        flush_state_.sends_flushed = true;
        fail_oldest(ending.status, ending.why);
        return false;
      }
    }
    complete_send(sends().take_oldest(), Status::success);
  }
  return true;
}

void HwQp::on_sent(const ibv_wc& completion) {
  const std::uint64_t number = send_number(completion);
  flush_state_.marker_seen |= number == marker;
  if (flush_state_.sends_flushed || number < oldest_) [[unlikely]] {
    return;
  }
  if (completion.status == IBV_WC_SUCCESS) [[likely]] {
    complete_before(number + 1);
    advance();
    return;
  }
  // A card reports each request that has not succeeded, so those before this one have.
  if (!complete_before(number) || fails_stream_alone(to_status(completion.status))) {
    return;
  }
  flush_state_.sends_flushed = true;
  if (completion.status != IBV_WC_WR_FLUSH_ERR && number != marker) {
    const Wqe& wqe = *sends().oldest_in_flight();
    const bool was_refused = refusal_ && refusal_->number == number;
    if (wqe.opcode == Opcode::bind_window && !was_refused) {
      keys_->on_bind_failed(wqe.remote.key);
    }
    note_ended(wqe);
    const WcStatus ending = was_refused ? refusal_->ending : WcStatus{to_status(completion.status)};
    fail_oldest(ending.status, ending.why);
  }
}

void HwQp::on_received(const ibv_wc& completion) {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed && !shares_receives()) [[unlikely]] {
    ++flush_state_.receives_flushed;
    return;
  }
  Wqe::Owner receive = inbox().take_back(entry_of<Wqe>(completion.wr_id));
  if (!shares_receives()) {
    receives_out_.remove(*receive);
    receive_poller_->outstanding.remove(*receive);
  }
  if (completion.status == IBV_WC_SUCCESS) [[likely]] {
    on_arrival(std::move(receive), arrival_of(completion, card().port()));
    inbox().hand_over();
  } else if (flushed && is_dropping()) {
    inbox().put_back(std::move(receive), RecvQueue::Position::last);
  } else if (flushed) {
    complete_receive(std::move(receive), {.status = Status::flushed, .opcode = Opcode::receive},
                     false);
  } else {
    refuse_receive(std::move(receive), {.status = to_status(completion.status)});
  }
}

void HwQp::on_arrival(Wqe::Owner receive, const Completion& arrival) {
  if (arrival.invalidated_key) {
    keys_->on_invalidated(*arrival.invalidated_key);
    if (keys_->mlx5_mkey(*arrival.invalidated_key) != nullptr) {
      keys_->find_mkey(*arrival.invalidated_key)->invalidate();
    }
  }
  Staged* staged = arrival.opcode == Opcode::receive ? Staged::of(*receive) : nullptr;
  const MkeyStatus mkey_status =
      staged != nullptr ? staged->transfer(*receive, TransformDirection::to_memory, arrival.length)
                        : MkeyStatus::none;
  mkey_status == MkeyStatus::none ? complete_receive(std::move(receive), arrival, false)
                                  : refuse_receive(std::move(receive), status_for(mkey_status));
}

void HwQp::refuse_receive(Wqe::Owner receive, const WcStatus& ending) {
  if (is_target()) {
    complete_receive(std::move(receive), {.status = ending.status, .opcode = Opcode::receive},
                     false);
  } else {
    fail_receive(std::move(receive), ending.status, ending.why);
  }
}

void HwQp::on_async_event(ibv_event_type event) {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) {
    flush_state_.last_receive_seen = true;
  } else if (event == IBV_EVENT_QP_ACCESS_ERR) {
    device().report(AsyncEvent::Kind::access_error, number());
  } else if (event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_DEVICE_FATAL) {
    device().report(AsyncEvent::Kind::queue_pair_fatal, number());
  } else if (event == IBV_EVENT_SQ_DRAINED && state_ == QueuePairState::ready_to_send) {
    // The signature error comes among the completions.
    drain();
    flush_state_.device_is_drained = true;
    note_drained();
  }
  // An event may be from before a reset, or of another's queue.
  if (state_ == QueuePairState::error || !pair_->is_in_error()) {
    return;
  }
  if (event == IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_QP_REQ_ERR) {
    enter_error(
        fmt::format("it refused the peer's request with {}",
                    to_string(event == IBV_EVENT_QP_ACCESS_ERR ? Status::remote_access_error
                                                               : Status::remote_invalid_request)));
  } else {
    notice_error();
  }
}

void HwQp::drain() {
  send_poller_->drain();
  receive_poller_->drain();
}

void HwQp::notice_error() {
  if (state_ == QueuePairState::error || std::exchange(flush_state_.noticing_error, true)) {
    return;
  }
  // The cause may be in the other queue, or an event.
  drain();
  card().demux().read_async_events();
  enter_error("the device put it into error, as it does when it refuses the peer's request");
}

void HwQp::refresh() {
  if (state_ == QueuePairState::ready_to_send) {
    drain();
  }
  if (options().signature_pipelining) {
    card().demux().read_async_events();
  }
  if (state_ == QueuePairState::ready_to_send && pair_->is_in_error()) {
    notice_error();
  }
}

void HwQp::halt() {
  if (is_target()) {
    // It has no state in which it refuses all.
    drain();
    pair_.reset();
  } else {
    if (flush_state_.connected && !pair_->is_inherited()) {
      pair_->set_error();
      await_flushes();
    }
    pair_->stop();
  }
  drain();
  flush_state_.halted = true;
  send_poller_->outstanding.remove(std::exchange(sends_out_, {}));
  receive_poller_->outstanding.remove(std::exchange(receives_out_, {}));
  last_signalled_ = oldest_ = next_;
  refusal_.reset();
  keys_->on_halted(number());
  if (!shares_receives()) {
    inbox().serve(nullptr);
  }
}

void HwQp::await_flushes() {
  // Unsignalled requests that have succeeded give no completion, so a marker shows the end.
  const bool marked = !options().offloads && oldest_ != next_ && !flush_state_.sends_flushed &&
                      pair_->post_empty_write(send_id(marker));
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < max_flush; waited = Clock::now() - start) {
    if (shares_receives()) {
      card().demux().read_async_events();
    }
    drain();
    const bool receives_done = shares_receives()
                                   ? flush_state_.last_receive_seen || waited > max_release
                                   : flush_state_.receives_flushed >= inbox().handed();
    const bool sends_done = options().offloads ? oldest_ == next_ || flush_state_.sends_flushed
                                               : !marked || flush_state_.marker_seen;
    if (receives_done && sends_done) {
      return;
    }
    std::this_thread::yield();
  }
}

}  // namespace verbline::detail::hw
