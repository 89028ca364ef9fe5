#include "qp/soft/requester.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "qp/local_wqe.hpp"
#include "qp/soft/requester_state.hpp"

namespace verbline::detail {

using soft::FrameType;

namespace {

soft::RequestHead head_of(const Wqe& wqe) noexcept {
  return {.length = static_cast<std::uint32_t>(wqe.length),
          .key = wqe.remote.key,
          .immediate = wqe.immediate,
          .opcode = static_cast<std::uint8_t>(wqe.opcode),
          .solicited = static_cast<std::uint8_t>(wqe.options.solicited)};
}

}  // namespace

Requester::Requester(Loop& loop, EstablishedLink& established_link, RequesterState& state)
    : QpLink(loop, established_link), state_(&state) {
  control(frame(FrameType::hello, state.hello_word()));
}

void Requester::halt() noexcept {
  halted_ = true;
  sending_ = nullptr;
  rx_state().discard_rest();
}

void Requester::on_lost(const Error& cause) { state_->lose_requester(cause); }

void Requester::produce() {
  if (restart_due_ && !halted_) {
    restart_due_ = !tx_queue().put(frame(FrameType::restart));
  }
  while (!halted_ && !rnr_naked_ && !restart_due_ && !probing_ &&
         (sending_ != nullptr ? send_rest() : begin_next())) {
  }
}

MkeyStatus Requester::approach(const Wqe& wqe, TransformDirection direction,
                               RegionCursor& region_cursor,
                               std::unique_ptr<SgCursor>& cursor) const {
  const SoftQp& qp = state_->owner();
  region_cursor = qp.region_cursor(wqe);
  cursor.reset();
  if (region_cursor.allows(wqe.length)) [[likely]] {
    return MkeyStatus::none;
  }
  cursor = std::make_unique<SgCursor>(qp.domain_keys(), wqe.buffers(), direction, wqe.length);
  return cursor->mkey_status();
}

bool Requester::begin_next() {
  WqeList& sends = state_->wqe_list();
  const Wqe* wqe = sends.next_to_send();
  if (wqe == nullptr || is_local(wqe->opcode) ||
      (wqe->options.fence &&
       (sends.oldest_in_flight() != nullptr || state_->owner().stops_before(*wqe))) ||
      (wqe->fetches() && fetches_ == soft::max_fetches)) {
    return false;
  }
  if (!wqe->has_valid_length(max_message)) [[unlikely]] {
    return refuse({.status = Status::local_length_error}, *wqe);
  }
  // The buffers of a read or an atomic are checked when its result comes, as a card does.
  const bool may_send = window_.allows(*wqe);
  if (may_send && wqe->length <= soft::max_short_message) [[likely]] {
    // Its keys are checked as its bytes are gathered.
    source_ = state_->owner().region_cursor(*wqe);
    source_cursor_.reset();
  } else if (carries_data(wqe->opcode)) {
    if (const MkeyStatus mkey_status =
            approach(*wqe, TransformDirection::to_wire, source_, source_cursor_);
        mkey_status != MkeyStatus::none) [[unlikely]] {
      return refuse(status_for(mkey_status), *wqe);
    }
  }
  if (!may_send) [[unlikely]] {
    return send_probe(*wqe);
  }
  if (!send_head(*wqe)) {
    return false;
  }
  window_.on_sent(*wqe);
  fetches_ += wqe->fetches() ? 1U : 0U;
  sends.note_sent();
  return true;
}

bool Requester::refuse(const WcStatus& fault, const Wqe& wqe) {
  // Those before it complete first, and then it gets another look.
  if (const Wqe* oldest = state_->wqe_list().oldest_in_flight();
      oldest == nullptr || oldest == &wqe) {
    state_->fail_request(fault);
  }
  return false;
}

bool Requester::send_probe(const Wqe& wqe) {
  std::uint64_t wanted = 0;
  const Wqe* next = &wqe;
  for (std::uint32_t count = 0; next != nullptr && count < soft::max_probed_requests; ++count) {
    wanted += takes_receive(next->opcode) ? 1U : 0U;
    next = state_->wqe_list().after(*next);
  }
  const soft::RequestHead head = head_of(wqe);
  probing_ = tx_queue().put(frame(FrameType::probe, wanted, sizeof head), bytes_of(head));
  return false;
}

bool Requester::send_head(const Wqe& wqe) {
  const soft::RequestHead head = head_of(wqe);
  const soft::Operands operands{.operand = wqe.operand, .expected = wqe.expected};
  const std::uint64_t length = carries_data(wqe.opcode) ? wqe.length : 0;
  const bool is_short = length <= soft::max_short_message;
  std::size_t size = sizeof head + (is_short ? length : 0);
  size += is_atomic(wqe.opcode) ? sizeof operands : 0;
  std::byte* place = tx_queue().reserve(size);
  if (place == nullptr) {
    return false;
  }
  copy_bytes(place, bytes_of(head));
  place += sizeof head;
  if (is_atomic(wqe.opcode)) {
    copy_bytes(place, bytes_of(operands));
  }
  if (is_short && length != 0) {
    MkeyStatus mkey_status = gather({place, length}, length);
    if (mkey_status == MkeyStatus::refused) [[unlikely]] {
      // One of its keys may be an mkey's.
      mkey_status = approach(wqe, TransformDirection::to_wire, source_, source_cursor_);
      mkey_status = mkey_status == MkeyStatus::none ? gather({place, length}, length) : mkey_status;
    }
    if (mkey_status != MkeyStatus::none) [[unlikely]] {
      return refuse(status_for(mkey_status), wqe);
    }
  }
  tx_queue().commit(frame(FrameType::request, wqe.remote.address, size));
  if (!is_short) {
    sending_ = &wqe;
    unsent_ = length;
    source_status_ = MkeyStatus::none;
  }
  return true;
}

MkeyStatus Requester::gather(MutableBytes into, std::uint64_t unsent) {
  if (source_cursor_ != nullptr) [[unlikely]] {
    const bool gathered = source_cursor_->read(into);
    if (source_cursor_->has_signature_error()) {
      state_->owner().note_signature_error();
    }
    return gathered ? MkeyStatus::none : source_cursor_->failure();
  }
  while (!into.empty()) {
    const PinnedSpan part = source_.next(into.size());
    if (!part) [[unlikely]] {
      return MkeyStatus::refused;
    }
    if (!part.needs_check(copy_policy(), {.size = unsent, .continues = source_.is_within_buffer()}))
        [[likely]] {
      copy_bytes(into.data(), part.bytes);
    } else if (!checked_copy(into.data(), part.bytes)) {
      return MkeyStatus::memory_fault;
    }
    source_.advance(part.bytes.size());
    into = into.subspan(part.bytes.size());
  }
  return MkeyStatus::none;
}

bool Requester::send_copied() {
  const std::size_t size =
      std::min(unsent_, source_cursor_ != nullptr ? whole_frame_limit : traits().max_reserve);
  std::byte* place = tx_queue().reserve(size);
  if (place == nullptr) {
    return false;
  }
  source_status_ = gather({place, size}, unsent_);
  if (source_status_ != MkeyStatus::none) {
    return refuse(status_for(source_status_), *sending_);
  }
  tx_queue().commit(frame(FrameType::data, 0, size));
  unsent_ -= size;
  if (unsent_ == 0) {
    sending_ = nullptr;
  }
  return true;
}

bool Requester::send_rest() {
  if (source_status_ != MkeyStatus::none) [[unlikely]] {
    return refuse(status_for(source_status_), *sending_);
  }
  if (source_cursor_ != nullptr) {
    return send_copied();
  }
  std::array<Bytes, max_sge> parts;
  std::size_t count = 0;
  std::size_t size = 0;
  RegionCursor region_cursor = source_;
  for (const std::uint64_t limit = std::min(unsent_, traits().max_frame); size < limit;) {
    PinnedSpan next = region_cursor.next(limit - size);
    if (next.needs_check(copy_policy(),
                         {.size = unsent_, .continues = region_cursor.is_within_buffer()}))
        [[unlikely]] {
      return send_copied();
    }
    const Bytes part = lend(std::move(next));
    if (part.empty()) [[unlikely]] {
      return refuse(status_for(MkeyStatus::refused), *sending_);
    }
    region_cursor.advance(part.size());
    parts[count++] = part;
    size += part.size();
  }
  if (!tx_queue().gather(frame(FrameType::data, 0, size), {parts.data(), count})) {
    return false;
  }
  source_ = region_cursor;
  unsent_ -= size;
  if (unsent_ == 0) {
    sending_ = nullptr;
  }
  return true;
}

bool Requester::on_frame(const FrameHeader& header, Bytes payload) {
  const auto type = static_cast<FrameType>(header.type);
  if (halted_) {
    rx_state().begin(nullptr, header.size, payload);
  } else if (type == FrameType::result) {
    on_result(header, payload);
  } else if (header.size != 0) {
    violation("it sent an answer of type {} with {} bytes", header.type, header.size);
  } else if (type == FrameType::ack) {
    confirm(header.word);
  } else if (type == FrameType::nak) {
    on_nak(header.word, header.flags);
  } else if (type == FrameType::rnr_nak) {
    on_rnr_nak(header.word, static_cast<Status>(header.flags));
  } else if (type == FrameType::resume && rnr_naked_) {
    rnr_naked_ = false;
    restart_due_ = true;
    window_.set_credits(header.word);
    state_->stop_retry_timer();
  } else if (type == FrameType::credit && probing_ && header.word != 0) {
    probing_ = false;
    window_.set_credits(header.word);
  } else {
    violation("it sent an answer of type {}, which fits nothing", header.type);
  }
  return true;
}

void Requester::on_polled() {
  if (!halted_) {
    state_->on_responses();
  }
  // It may have been refused while others were before it.
  if (sending_ != nullptr) {
    want_to_send();
  }
}

void Requester::confirm(std::uint64_t count) {
  for (; oldest_ != count; ++oldest_) {
    const Wqe* wqe = state_->wqe_list().oldest_in_flight();
    if (wqe == nullptr || wqe == sending_ || wqe->fetches()) {
      violation("it confirmed a request that it cannot have finished");
    }
    window_.on_confirmed(*wqe);
    state_->confirm_oldest();
  }
}

Wqe& Requester::confirm_up_to(std::uint64_t number) {
  confirm(number);
  Wqe* wqe = state_->wqe_list().oldest_in_flight();
  if (wqe == nullptr) {
    violation("it answered a request that was never made");
  }
  return *wqe;
}

void Requester::confirm_before_refused(std::uint64_t number) {
  if (std::exchange(probing_, false)) {
    confirm(number);
  } else {
    confirm_up_to(number);
  }
}

void Requester::on_nak(std::uint64_t number, std::uint8_t flags) {
  const auto status = static_cast<Status>(flags & ~unsigned{soft::memory_fault});
  if (status < Status::remote_invalid_request || status > Status::remote_operation_error) {
    violation("it failed a request with the status {}", static_cast<unsigned>(status));
  }
  confirm_before_refused(number);
  state_->fail_request(
      {.status = status,
       .why = (flags & soft::memory_fault) != 0
                  ? fmt::format("at the peer, {}", explain(MkeyStatus::memory_fault))
                  : ""});
}

void Requester::on_rnr_nak(std::uint64_t number, Status status) {
  if (status != Status::retries_exceeded && status != Status::rnr_retries_exceeded) {
    violation("it turned a request away with the status {}", static_cast<unsigned>(status));
  }
  confirm_before_refused(number);
  window_.on_rnr_nak(status == Status::rnr_retries_exceeded);
  rnr_naked_ = true;
  sending_ = nullptr;
  fetches_ = 0;
  promised_ = 0;
  state_->wqe_list().rewind();
  state_->start_retry_timer(status);
}

void Requester::on_result(const FrameHeader& header, Bytes payload) {
  const Wqe& wqe = confirm_up_to(header.word);
  if (!wqe.fetches() || header.size == 0 || header.size > wqe.length - promised_) {
    violation("it sent bytes that no request asked for");
  }
  if (promised_ == 0) {
    target_status_ = approach(wqe, TransformDirection::to_memory, target_, target_cursor_);
  }
  promised_ += header.size;
  rx_state().begin(this, header.size, payload);
}

MutableBytes Requester::space() {
  if (target_status_ != MkeyStatus::none) [[unlikely]] {
    return {};
  }
  const MutableBytes room = target_cursor_ != nullptr
                                ? target_cursor_->space()
                                : hold(target_.next(max_message), target_.is_within_buffer());
  target_status_ = room.empty() ? MkeyStatus::refused : MkeyStatus::none;
  return room;
}

void Requester::placed(std::size_t count) {
  if (target_cursor_ == nullptr) [[likely]] {
    let_go();
    target_.advance(count);
  } else if (!target_cursor_->placed(count)) {
    target_status_ = target_cursor_->failure();
  } else if (target_cursor_->has_signature_error()) {
    state_->owner().note_signature_error();
  }
}

bool Requester::on_fault() {
  target_status_ = MkeyStatus::memory_fault;
  return true;
}

void Requester::frame_ended() {
  if (target_status_ != MkeyStatus::none) {
    state_->fail_request(status_for(target_status_));
  } else if (promised_ == state_->wqe_list().oldest_in_flight()->length) {
    promised_ = 0;
    --fetches_;
    ++oldest_;
    window_.on_confirmed(*state_->wqe_list().oldest_in_flight());
    state_->confirm_oldest();
  }
}

}  // namespace verbline::detail
