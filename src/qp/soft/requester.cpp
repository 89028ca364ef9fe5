#include "qp/soft/requester.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "qp/local_wqe.hpp"
#include "qp/soft/requester_state.hpp"

namespace verbline::detail {

using soft::FrameType;

namespace {

/// A shorter message is faster in frames, which do not wait for each other.
constexpr std::uint64_t min_direct = (64 * kib) + 1;

/// A responder that declines one direct request, say for an mkey, will probably decline the next.
constexpr std::uint32_t framed_after_decline = 16;

soft::RequestHead head_of(const Wqe& wqe) noexcept {
  return {.length = static_cast<std::uint32_t>(wqe.length),
          .key = wqe.remote.key,
          .immediate = wqe.immediate,
          .opcode = static_cast<std::uint8_t>(wqe.opcode),
          .solicited = static_cast<std::uint8_t>(wqe.options.solicited)};
}

/// Empty if the peer has given no reason that this release knows.
std::string describe_nak(const Wqe& wqe, Refusal refusal) {
  const MemoryAccess wanted = right_for(wqe.opcode);
  const std::string reason =
      explain(refusal, is_send(wqe.opcode) ? MemoryAccess::local_write : wanted);
  if (reason.empty()) {
    return {};
  }
  if (refusal == Refusal::memory_fault || refusal >= Refusal::queue_pair_forbids) {
    return "at the peer, " + reason;
  }
  if (is_send(wqe.opcode)) {
    return "the lkey of the peer's receive was refused: " + reason;
  }
  return "at the peer, " +
         describe_refusal(refusal, {wqe.remote.key, wqe.remote.address, wqe.length}, true, wanted);
}

}  // namespace

Requester::Requester(Loop& loop, EstablishedLink& established_link, RequesterState& state)
    : QpLink(loop, established_link), state_(&state) {
  control(frame(FrameType::hello, state.hello_word()));
}

void Requester::halt() noexcept {
  // An unsignalled WQE whose ACK has merely not been read yet must not be flushed.
  if (!acks_are_urgent_) {
    read_latest_ack();
  }
  halted_ = true;
  sending_ = nullptr;
  close_bulk_paths();
  rx_state().discard_rest();
}

void Requester::on_lost(const Error& cause) { state_->lose_requester(cause); }

void Requester::produce() {
  if (restart_due_ && !halted_) {
    restart_due_ = !tx_queue().put(frame(FrameType::restart));
  }
  if (send_short_messages()) {
    return;
  }
  set_acks_urgent(true);
  while (!halted_ && !awaits_resume_ && !restart_due_ && !probing_ &&
         (sending_ != nullptr ? send_data() : send_next_wqe())) {
  }
}

inline QpKeyScope Requester::scope_of(const Wqe& wqe) noexcept {
  return QpKeyScope::local(state_->owner().keys(), wqe, copy_policy_);
}

WcStatus Requester::local_failure(const Wqe& wqe, MkeyStatus status) {
  return {.status = local_status(status),
          .why = scope_of(wqe).diagnose(wqe.buffers(), status).text};
}

inline void Requester::report_signature_error(bool has_error) const noexcept {
  if (has_error) [[unlikely]] {
    state_->owner().note_signature_error();
  }
}

/// Sends nothing if anything is unusual or wrong. `send_next_wqe` then finds out what.
[[gnu::always_inline]] inline bool Requester::send_short_message(const Wqe& wqe) {
  if (!carries_data(wqe.opcode) || wqe.options.fence || wqe.buffer_count != 1 ||
      wqe.length > soft::max_short_message || !window_.allows(wqe)) {
    return false;
  }
  const QpKeyScope scope = scope_of(wqe);
  const PinnedSpan message = scope.pin(wqe.buffers().front());
  const std::size_t size = sizeof(soft::RequestHead) + wqe.length;
  std::byte* payload = message ? link().reserve(size) : nullptr;
  if (payload == nullptr || !copy_into_pinned(payload + sizeof(soft::RequestHead), message.bytes,
                                              scope.needs_check(message, {.size = wqe.length}))) {
    return false;
  }
  new (payload) soft::RequestHead(head_of(wqe));
  link().commit(frame(FrameType::request, wqe.remote.address, size));
  return true;
}

bool Requester::send_at_once() {
  // The requests that follow another are sent in groups, so that their slots are fetched together.
  // Outside a task, the caller flushes after each post anyway.
  constexpr std::uint32_t group_size = 16;
  const bool is_alone = std::exchange(sent_in_, loop().iterations()) != loop().iterations();
  if (!is_alone && loop().is_in_task() && ++held_back_ < group_size) {
    return false;
  }
  held_back_ = 0;
  if (!is_active() || !send_short_messages()) {
    return false;
  }
  if (is_alone) {
    state_->owner().on_lone_request();
  }
  return true;
}

bool Requester::send_short_messages() {
  if (traits().buffered || halted_ || awaits_resume_ || restart_due_ || probing_ ||
      sending_ != nullptr || tx_queue().has_control()) {
    return false;
  }
  WqeList& sends = state_->wqe_list();
  while (const Wqe* wqe = sends.next_to_send()) {
    if (!send_short_message(*wqe)) {
      return false;
    }
    if (wqe->is_awaited || wqe->options.signalled || state_->needs_every_ack()) {
      set_acks_urgent(true);
    }
    window_.on_sent(*wqe);
    sends.note_sent();
  }
  return true;
}

bool Requester::send_next_wqe() {
  WqeList& sends = state_->wqe_list();
  Wqe* wqe = sends.next_to_send();
  if (wqe == nullptr || is_local(wqe->opcode) ||
      (wqe->options.fence &&
       (sends.oldest_in_flight() != nullptr || state_->owner().stops_before(*wqe))) ||
      (wqe->fetches() && fetches_ == soft::max_fetches)) {
    return false;
  }
  if (!wqe->has_valid_length(max_message)) [[unlikely]] {
    return fail_in_order({.status = Status::local_length_error}, *wqe);
  }
  const bool may_send = window_.allows(*wqe);
  // As on a card, the buffers of a read or an atomic are checked only when its result arrives.
  if (carries_data(wqe->opcode)) {
    source_.start(scope_of(*wqe), wqe->buffers(), wqe->length);
    // The keys of a short message are checked while its one frame is filled.
    const bool is_one_frame = may_send && wqe->length <= soft::max_short_message;
    if (!is_one_frame && !source_.validate()) [[unlikely]] {
      return fail_in_order(local_failure(*wqe, source_.status()), *wqe);
    }
  }
  if (!may_send) [[unlikely]] {
    return send_probe(*wqe);
  }
  if (!send_head(*wqe)) {
    return false;
  }
  window_.on_sent(*wqe);
  direct_chooser_.on_sent(*wqe);
  fetches_ += wqe->fetches() && !wqe->is_direct ? 1U : 0U;
  sends.note_sent();
  return true;
}

bool Requester::fail_in_order(const WcStatus& wc_status, const Wqe& wqe) {
  // While earlier WQEs are in flight, do nothing: `produce` tries again after their responses.
  if (const Wqe* oldest = state_->wqe_list().oldest_in_flight();
      oldest == nullptr || oldest == &wqe) {
    state_->fail_request(wc_status);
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

RemoteKey Requester::key_for_direct(const Wqe& wqe) {
  if (wqe.length < min_direct || wqe.buffer_count != 1 || framed_left_ != 0 ||
      bulk_paths_.shared_keys() == nullptr) {
    return {};
  }
  const LocalBuffer& buffer = wqe.buffers().front();
  const PinnedSpan span = scope_of(wqe).pin(buffer);
  if (span.memory == nullptr) {
    return {};
  }
  const RemoteKey key{.address = address_of(span.bytes.data()),
                      .key = state_->owner().keys().table().expose(buffer.key, bulk_paths_).key};
  // If the kernel does not copy for this side, it will hardly do so for the peer.
  return direct_path(key) != nullptr ? key : RemoteKey();
}

bool Requester::send_head(Wqe& wqe) {
  const soft::RequestHead head = head_of(wqe);
  const RemoteKey key = key_for_direct(wqe);
  wqe.is_timed = key.key != 0;
  wqe.is_direct = wqe.is_timed && direct_chooser_.prefers_direct(wqe);
  if (wqe.is_direct) {
    // The result of a direct read must not overtake an earlier result that is in frames.
    if (wqe.fetches() && fetches_ != 0) {
      return false;
    }
    const std::array parts{bytes_of(head), bytes_of(key)};
    return tx_queue().gather(
        frame(FrameType::request, wqe.remote.address, sizeof head + sizeof key, soft::direct),
        parts);
  }
  const soft::Operands operands{.operand = wqe.operand, .expected = wqe.expected};
  const std::uint64_t length = carries_data(wqe.opcode) ? wqe.length : 0;
  const bool is_short = length <= soft::max_short_message;
  std::size_t size = sizeof head + (is_short ? length : 0);
  size += is_atomic(wqe.opcode) ? sizeof operands : 0;
  std::byte* payload = tx_queue().reserve(size);
  if (payload == nullptr) {
    return false;
  }
  copy_bytes(payload, bytes_of(head));
  payload += sizeof head;
  if (is_atomic(wqe.opcode)) {
    copy_bytes(payload, bytes_of(operands));
  }
  if (is_short && length != 0) {
    const bool is_filled = source_.read({payload, length});
    report_signature_error(source_.has_signature_error());
    if (!is_filled) [[unlikely]] {
      return fail_in_order(local_failure(wqe, source_.status()), wqe);
    }
  }
  tx_queue().commit(frame(FrameType::request, wqe.remote.address, size));
  framed_left_ -= framed_left_ != 0 && wqe.length >= min_direct ? 1U : 0U;
  if (!is_short) {
    sending_ = &wqe;
  }
  return true;
}

bool Requester::send_data() {
  const bool is_sent = source_.ok() && send_from<max_sge>(source_, FrameType::data, 0);
  report_signature_error(source_.has_signature_error());
  if (!source_.ok()) [[unlikely]] {
    return fail_in_order(local_failure(*sending_, source_.status()), *sending_);
  }
  if (source_.remaining() == 0) {
    sending_ = nullptr;
  }
  return is_sent;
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
    // A later response may have overtaken it.
    complete_before(std::max(header.word, oldest_));
  } else if (type == FrameType::nak) {
    on_nak(header.word, header.flags);
  } else if (type == FrameType::rnr_nak) {
    on_rnr_nak(header.word, static_cast<Status>(header.flags));
  } else if (type == FrameType::resume && awaits_resume_) {
    awaits_resume_ = false;
    restart_due_ = true;
    framed_left_ = (header.flags & soft::direct) != 0 ? framed_after_decline : framed_left_;
    window_.set_credits(header.word);
    state_->stop_retry_timer();
    if ((header.flags & soft::dropped) != 0) [[unlikely]] {
      complete_dropped();
    }
  } else if (type == FrameType::credit && probing_ && header.word != 0) {
    probing_ = false;
    window_.set_credits(header.word);
  } else {
    violation("it sent an answer of type {}, which fits nothing", header.type);
  }
  return true;
}

void Requester::on_polled() {
  if (!halted_ && state_->wqe_list().empty()) {
    set_acks_urgent(false);
  }
  if (!halted_) {
    state_->on_responses();
  }
  // This WQE may have failed, and have been waiting for the earlier WQEs to complete.
  if (sending_ != nullptr) {
    want_to_send();
  }
}

inline void Requester::complete_acked(const Wqe& oldest) {
  ++oldest_;
  window_.on_acked(oldest);
  direct_chooser_.on_acked(oldest);
  state_->complete_oldest();
}

void Requester::read_latest_ack() noexcept {
  const auto ack = has_link() && !halted_ ? link().latest() : std::nullopt;
  while (ack && oldest_ < ack->word) {
    // The result of a read or an atomic may still be in the link.
    const Wqe* wqe = state_->wqe_list().oldest_in_flight();
    if (wqe == nullptr || wqe == sending_ || wqe->fetches()) {
      return;
    }
    complete_acked(*wqe);
  }
}

void Requester::complete_before(std::uint64_t number) {
  while (oldest_ != number) {
    const Wqe* wqe = state_->wqe_list().oldest_in_flight();
    if (wqe == nullptr || wqe == sending_ || (wqe->fetches() && !wqe->is_direct)) {
      violation("it confirmed a request that it cannot have finished");
    }
    complete_acked(*wqe);
  }
}

Wqe& Requester::complete_before_in_flight(std::uint64_t number) {
  complete_before(number);
  Wqe* wqe = state_->wqe_list().oldest_in_flight();
  if (wqe == nullptr) {
    violation("it answered a request that was never made");
  }
  return *wqe;
}

void Requester::complete_before_nak(std::uint64_t number) {
  if (std::exchange(probing_, false)) {
    complete_before(number);
  } else {
    complete_before_in_flight(number);
  }
}

void Requester::on_nak(std::uint64_t number, std::uint8_t flags) {
  const auto status = static_cast<Status>(flags & 0xfU);
  if (status < Status::remote_invalid_request || status > Status::remote_operation_error) {
    violation("it failed a request with the status {}", static_cast<unsigned>(status));
  }
  complete_before_nak(number);
  const WqeList& sends = state_->wqe_list();
  const Wqe* failed = sends.oldest_in_flight();
  failed = failed != nullptr ? failed : sends.next_to_send();
  state_->fail_request(
      {.status = status, .why = describe_nak(*failed, static_cast<Refusal>(flags >> 4U))});
}

void Requester::on_rnr_nak(std::uint64_t number, Status status) {
  if (status != Status::retries_exceeded && status != Status::rnr_retries_exceeded) {
    violation("it sent an RNR NAK with the status {}", static_cast<unsigned>(status));
  }
  complete_before_nak(number);
  window_.on_rnr_nak(status == Status::rnr_retries_exceeded);
  direct_chooser_.on_rnr_nak();
  awaits_resume_ = true;
  sending_ = nullptr;
  fetches_ = 0;
  result_bytes_ = 0;
  state_->wqe_list().rewind();
  state_->start_retry_timer(status);
}

void Requester::complete_dropped() {
  WqeList& sends = state_->wqe_list();
  const Wqe* wqe = sends.next_to_send();
  if (!state_->owner().is_unreliable || wqe == nullptr || !takes_receive(wqe->opcode)) {
    violation("it dropped a request that may not be dropped");
  }
  sends.note_sent();
  state_->complete_oldest();
}

void Requester::on_result(const FrameHeader& header, Bytes payload) {
  const Wqe& wqe = complete_before_in_flight(header.word);
  if (!wqe.fetches() || wqe.is_direct || header.size == 0 ||
      header.size > wqe.length - result_bytes_) {
    violation("it sent bytes that no request asked for");
  }
  if (result_bytes_ == 0) {
    sink_.start(scope_of(wqe), wqe.buffers(), wqe.length);
    // If a key is refused, the sink discards this frame, and `frame_ended` fails the WQE.
    sink_.validate();
  }
  result_bytes_ += header.size;
  rx_state().begin(this, header.size, payload);
}

void Requester::frame_ended() {
  report_signature_error(sink_.has_signature_error());
  if (!sink_.ok()) [[unlikely]] {
    state_->fail_request(local_failure(*state_->wqe_list().oldest_in_flight(), sink_.status()));
  } else if (result_bytes_ == state_->wqe_list().oldest_in_flight()->length) {
    result_bytes_ = 0;
    --fetches_;
    complete_acked(*state_->wqe_list().oldest_in_flight());
  }
}

}  // namespace verbline::detail
