#include <endian.h>

#include "qp/hw/hw_qp.hpp"
#include "qp/local_wqe.hpp"
#include "util/copy.hpp"
#include "util/errors.hpp"

// How the requests of a queue pair become a card's.

namespace verbline::detail::hw {
namespace {

ibv_wr_opcode to_verbs(Opcode opcode) noexcept {
  constexpr std::array opcodes{IBV_WR_SEND,
                               IBV_WR_SEND_WITH_IMM,
                               IBV_WR_SEND_WITH_INV,
                               IBV_WR_RDMA_WRITE,
                               IBV_WR_RDMA_WRITE_WITH_IMM,
                               IBV_WR_RDMA_READ,
                               IBV_WR_ATOMIC_CMP_AND_SWP,
                               IBV_WR_ATOMIC_FETCH_AND_ADD,
                               IBV_WR_BIND_MW,
                               IBV_WR_LOCAL_INV};
  return opcodes[static_cast<std::size_t>(opcode)];
}

void fill_operands(const Wqe& wqe, ibv_send_wr& request) noexcept {
  if (wqe.opcode == Opcode::send_with_invalidate || wqe.opcode == Opcode::local_invalidate) {
    request.invalidate_rkey = wqe.remote.key;
  } else if (is_atomic(wqe.opcode)) {
    const bool compares = wqe.opcode == Opcode::compare_swap;
    request.wr.atomic = {.remote_addr = wqe.remote.address,
                         .compare_add = compares ? wqe.expected : wqe.operand,
                         .swap = compares ? wqe.operand : 0,
                         .rkey = wqe.remote.key};
  } else {
    request.imm_data = htobe32(wqe.immediate);
    request.wr.rdma = {.remote_addr = wqe.remote.address, .rkey = wqe.remote.key};
  }
}

}  // namespace

void HwQp::advance() {
  while (state_ == QueuePairState::ready_to_send && !refusal_ &&
         sends().next_to_send() != nullptr && next_ - oldest_ < depth_) {
    const std::uint64_t before = next_;
    if (const Wqe& wqe = *sends().next_to_send(); is_for_processor(wqe)) [[unlikely]] {
      if (!run_on_processor(wqe)) {
        return;
      }
      continue;
    }
    WcStatus fault = post_some();
    send_poller_->wake();
    // With offloads every request is signalled, so a faulty one can wait here for its turn.
    if (fault.status != Status::success && (oldest_ == next_ || !options().offloads)) [[unlikely]] {
      refuse_next(std::move(fault));
    } else if (next_ == before) {
      return;
    }
  }
}

/// Posts one list. Returns the fault of the request that is next then, if it has one.
WcStatus HwQp::post_some() {
  SendList list;
  WcStatus fault;
  std::unique_lock<std::recursive_mutex> keys_held;
  for (Wqe* wqe = sends().next_to_send();
       wqe != nullptr && next_ + list.size() - oldest_ < depth_ &&
       list.has_room(wqe->buffer_count) && !is_for_processor(*wqe) &&
       !waits_here(*wqe, next_ + list.size());
       wqe = sends().after(*wqe)) {
    // The driver may refuse a configuration, and then takes nothing of its list. Besides, later
    // requests may have to find it out.
    const bool goes_alone = change_of(*wqe) != nullptr;
    if (goes_alone && list.size() != 0) {
      break;
    }
    if (wqe->opcode == Opcode::bind_window) {
      // A bind names its window by the key of the bind before, so a list holds only one.
      if (keys_held) {
        break;
      }
      keys_held = keys_->hold();
    }
    fault = translate(*wqe, list);
    if (fault.status != Status::success || goes_alone) {
      break;
    }
  }
  const Posted posted = mlx5_ != nullptr ? mlx5_->post(list, sends()) : pair_->post(list);
  for (const ibv_send_wr& request : list.requests().first(posted.count)) {
    if (request.opcode == IBV_WR_BIND_MW) {
      request.bind_mw.mw->rkey = request.bind_mw.rkey;
    } else if (request.opcode == IBV_WR_LOCAL_INV) {
      keys_->on_invalidate_posted(request.invalidate_rkey, number());
    }
    sends_out_.add(*sends().next_to_send());
    send_poller_->outstanding.add(*sends().next_to_send());
    sends().note_sent();
  }
  next_ += posted.count;
  if (posted.error != 0) {
    return {.status = Status::local_operation_error,
            .why = "the driver refused it, as it does if one of its keys is wrong: " +
                   errno_text(posted.error)};
  }
  return fault;
}

WcStatus HwQp::translate(Wqe& wqe, SendList& list) {
  const Port& port = card().port();
  const std::uint64_t place = next_ + list.size();
  if (MkeyChange* change = change_of(wqe)) [[unlikely]] {
    if (WcStatus fault = status_of(*change, &MkeyChange::rebase); fault.status != Status::success) {
      return fault;
    }
  }
  if (wqe.opcode >= Opcode::configure_mkey || passes_through(wqe)) [[unlikely]] {
    ibv_send_wr& request = list.add(send_id(place), {});
    request.opcode = IBV_WR_DRIVER1;
    request.send_flags = flags_for(wqe, place, false);
    return {};
  }
  ibv_send_wr bind{};
  if (wqe.opcode == Opcode::bind_window && !keys_->prepare_bind(wqe, number(), bind)) {
    return {.status = Status::window_bind_error};
  }
  if (!is_local(wqe.opcode) &&
      !wqe.has_valid_length(std::min<std::uint64_t>(max_message, port.max_message))) {
    return {.status = Status::local_length_error};
  }
  std::span<const LocalBuffer> buffers =
      is_local(wqe.opcode) ? std::span<const LocalBuffer>() : wqe.buffers();
  const bool is_inline = wqe.options.inline_data && wqe.length <= port.max_inline;
  LocalBuffer staged(0, 0, 0);
  if (wqe.options.inline_data && !is_inline) {
    try {
      staged = stage(wqe, place);
    } catch (const Error& error) {
      loop().log().write(LogLevel::warning, "an inline request fails: {}", error.what());
      return {.status = Status::local_operation_error};
    }
    buffers = {&staged, 1};
  } else if (!buffers.empty() && Staged::is_needed(*keys_, wqe)) [[unlikely]] {
    if (WcStatus fault = stage_mkeys(wqe); fault.status != Status::success) {
      return fault;
    }
    staged = Staged::of(wqe)->buffer();
    buffers = {&staged, 1};
  }

  ibv_send_wr& request = list.add(send_id(place), buffers);
  request.opcode = to_verbs(wqe.opcode);
  request.bind_mw = bind.bind_mw;
  fill_operands(wqe, request);
  request.send_flags = flags_for(wqe, place, is_inline);
  return {};
}

unsigned HwQp::flags_for(const Wqe& wqe, std::uint64_t number, bool is_inline) {
  // The processor may have to finish a read, or to wait for its bytes before it stages others.
  const bool is_watched = wqe.fetches() && keys_->has_emulated_mkeys();
  fence_until_ = is_watched ? number + 1 : fence_until_;
  // Only a completion frees the card's places, and tells what has become of a window.
  const bool signalled = wqe.options.signalled || wqe.is_awaited || options().signal_all ||
                         options().offloads || is_watched || is_local(wqe.opcode) ||
                         number - last_signalled_ >= depth_ - 1;
  last_signalled_ = signalled ? number : last_signalled_;
  return (signalled ? unsigned{IBV_SEND_SIGNALED} : 0U) |
         (is_inline ? unsigned{IBV_SEND_INLINE} : 0U) |
         (wqe.options.fence ? unsigned{IBV_SEND_FENCE} : 0U) |
         (wqe.options.solicited ? unsigned{IBV_SEND_SOLICITED} : 0U);
}

LocalBuffer HwQp::stage(const Wqe& wqe, std::uint64_t number) {
  const std::size_t room = options().max_inline;
  if (!staging_key_) {
    staging_ = Mapping::anonymous(depth_ * room);
    staging_key_ =
        card().ibv()->register_memory(keys_->domain(), {staging_.data(), staging_.size()}, 0);
  }
  const LocalBuffer source = wqe.buffers().front();
  std::byte* place = staging_.data() + (number % depth_ * room);
  copy_bytes(place, bytes_at(source.address, source.length));
  Counters::add(card().ibv()->counters().copied_bytes, source.length);
  return {address_of(place), source.length, staging_key_->lkey};
}

void HwQp::refuse_next(WcStatus ending) {
  if (sends().oldest_in_flight() == nullptr) {
    fail_oldest(ending.status, ending.why);
    return;
  }
  // Those before it may be unsignalled, so only the card knows when its turn has come. It takes a
  // send from the address zero in its place, which fails without a packet.
  const LocalBuffer nowhere(0, 1, 0);
  SendList list;
  ibv_send_wr& request = list.add(send_id(next_), {&nowhere, 1});
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
  if (const int error = pair_->post(list).error; error != 0) {
    enter_error("the device refused a request: " + errno_text(error));
    return;
  }
  refusal_ = {.number = next_++, .ending = std::move(ending)};
  sends_out_.add(*sends().next_to_send());
  send_poller_->outstanding.add(*sends().next_to_send());
  sends().note_sent();
}

}  // namespace verbline::detail::hw
