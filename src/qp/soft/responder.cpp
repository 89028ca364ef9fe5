#include "qp/soft/responder.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "memory/atomic.hpp"
#include "qp/soft/soft_qp.hpp"

namespace verbline::detail {

using soft::FrameType;

namespace {

MemoryAccess right_for(Opcode opcode) noexcept {
  if (is_send(opcode)) {
    return MemoryAccess::none;
  }
  if (is_atomic(opcode)) {
    return MemoryAccess::remote_atomic;
  }
  return opcode == Opcode::read ? MemoryAccess::remote_read : MemoryAccess::remote_write;
}

/// Whether a request is one that a requester could have made, if `size` bytes follow its head.
bool is_well_formed(const soft::RequestHead& head, std::size_t size) noexcept {
  const auto opcode = static_cast<Opcode>(head.opcode);
  if (is_atomic(opcode)) {
    return head.length == sizeof(std::uint64_t) && size == sizeof(soft::Operands);
  }
  const bool is_short = carries_data(opcode) && head.length <= soft::max_short_message;
  return !is_local(opcode) && head.length <= max_message && size == (is_short ? head.length : 0);
}

/// Copies a short message into `target`, which holds all of the message. So its key is checked
/// once.
[[gnu::always_inline]] inline MkeyStatus place_whole(Bytes message, const PinnedSpan& target,
                                                     CopyPolicy& policy) noexcept {
  if (target.needs_check(policy, {.size = message.size(), .writes = true})) [[unlikely]] {
    return checked_copy(target.bytes.data(), message) ? MkeyStatus::none : MkeyStatus::memory_fault;
  }
  copy_bytes(target.bytes.data(), message);
  return MkeyStatus::none;
}

}  // namespace

Responder::Responder(Loop& loop, EstablishedLink& established_link, SoftQp& qp)
    : QpLink(loop, established_link), qp_(&qp), is_fresh_(qp.dc().has_value()) {}

bool Responder::on_frame(const FrameHeader& header, Bytes payload) {
  const auto type = static_cast<FrameType>(header.type);
  if (type == FrameType::request && state_ == State::serving) [[likely]] {
    return on_request(header, payload);
  }
  if (type == FrameType::data && state_ == State::serving) {
    on_data(header, payload);
  } else if (type == FrameType::probe && state_ == State::serving) {
    return on_probe(header, payload);
  } else if (type == FrameType::request || type == FrameType::data || type == FrameType::probe) {
    rx_state().begin(nullptr, header.size, payload);
  } else if (type == FrameType::hello && header.size == 0 && peer_identity_ == 0) {
    peer_identity_ = header.word;
  } else if (type == FrameType::restart && header.size == 0 && state_ == State::resumed &&
             !resume_due_) {
    state_ = State::serving;
  } else {
    violation("it sent a frame of type {} with {} bytes out of turn", header.type, header.size);
  }
  return true;
}

inline bool Responder::accept_requests() {
  if (!is_fresh_ || !qp().accept_requests(*this)) [[unlikely]] {
    rnr_nak(Status::retries_exceeded);
    if (qp().is_acceptable(*this)) {
      resume();
    }
  } else if (qp().dc() && qp().dc()->key != peer_identity_) [[unlikely]] {
    refuse(Status::remote_access_error);
  } else if (!allows(qp().options().remote_access, right_for(opcode()))) [[unlikely]] {
    refuse(Status::remote_invalid_request);
  } else {
    return true;
  }
  return false;
}

bool Responder::await_receives(std::uint32_t wanted) {
  // The program has just been given receives back, and will likely post more.
  if (has_received_) {
    return false;
  }
  rnr_nak(Status::rnr_retries_exceeded);
  qp().recv_queue().await_receives(credits_, wanted);
  return true;
}

bool Responder::on_probe(const FrameHeader& header, Bytes payload) {
  const auto head = body_of<soft::RequestHead>(header, payload);
  if (unplaced_ != 0 || credit_due_ || header.word == 0 ||
      header.word > soft::max_probed_requests || !takes_receive(static_cast<Opcode>(head.opcode))) {
    violation("it sent a malformed probe, or one out of turn");
  }
  head_ = head;
  if (!accept_requests()) {
    return true;
  }
  const auto wanted = static_cast<std::uint32_t>(header.word);
  if (!qp().recv_queue().grant(credits_, wanted)) {
    return await_receives(wanted);
  }
  credit_due_ = true;
  want_to_send();
  return true;
}

bool Responder::on_request(const FrameHeader& header, Bytes payload) {
  if (unplaced_ != 0 || credit_due_ || header.size < sizeof head_ ||
      header.size > whole_frame_limit) {
    violation("it sent a request of {} bytes, or within another", header.size);
  }
  std::memcpy(&head_, payload.data(), sizeof head_);
  payload = payload.subspan(sizeof head_);
  if (!is_well_formed(head_, payload.size())) {
    violation("it sent a malformed request with the opcode {}", head_.opcode);
  }
  place_ = {header.word, head_.key};

  if (!accept_requests()) [[unlikely]] {
    return true;
  }
  if (takes_receive(opcode()) && !qp().recv_queue().claim(credits_)) {
    return await_receives(1);
  }
  if (is_send(opcode())) {
    begin_send(payload);
  } else if (carries_data(opcode())) {
    begin_write(payload);
  } else if (opcode() == Opcode::read) {
    serve_read();
  } else {
    soft::Operands operands;
    std::memcpy(&operands, payload.data(), sizeof operands);
    serve_atomic(operands);
  }
  return true;
}

std::unique_ptr<SgCursor> Responder::through_mkey(RemoteAddress start, std::uint32_t length,
                                                  TransformDirection direction) const {
  const DomainKeys& keys = qp().domain_keys();
  if (keys.find_mkey(start.key) == nullptr) {
    return nullptr;
  }
  auto cursor = std::make_unique<SgCursor>(
      keys, LocalBuffer(start.address, length, start.key), direction,
      direction == TransformDirection::to_memory ? MemoryAccess::remote_write
                                                 : MemoryAccess::remote_read);
  return cursor->mkey_status() == MkeyStatus::none ? std::move(cursor) : nullptr;
}

void Responder::begin_send(Bytes start) {
  SoftRecvQueue& receives = qp().recv_queue();
  receive_ = receives.take();
  target_ = RegionCursor(receives.keys(), *receive_);
  target_cursor_.reset();
  if (!start.empty() && start.size() <= receive_->length) [[likely]] {
    if (const PinnedSpan target = target_.next(start.size()); target.bytes.size() == start.size()) {
      target_status_ = place_whole(start, target, copy_policy());
      frame_ended();
      return;
    }
  }
  Status fault = head_.length > receive_->length ? Status::local_length_error : Status::success;
  if (fault == Status::success && !target_.allows(head_.length)) [[unlikely]] {
    target_cursor_ = std::make_unique<SgCursor>(receives.keys(), receive_->buffers(),
                                                TransformDirection::to_memory, head_.length);
    fault = local_status(target_cursor_->mkey_status());
  }
  if (fault == Status::success) [[likely]] {
    begin_message(start);
  } else if (fault == Status::local_length_error) {
    refuse(Status::remote_invalid_request, fault);
  } else {
    refuse_message();
  }
}

void Responder::begin_write(Bytes start) {
  if (takes_receive(opcode())) {
    receive_ = qp().recv_queue().take();
  }
  target_cursor_.reset();
  const PinnedSpan target =
      head_.length != 0 ? qp().pin(place_, head_.length, MemoryAccess::remote_write) : PinnedSpan();
  if (target && !start.empty()) [[likely]] {
    target_status_ = place_whole(start, target, copy_policy());
    frame_ended();
    return;
  }
  if (head_.length != 0 && !target) {
    target_cursor_ = through_mkey(place_, head_.length, TransformDirection::to_memory);
    if (target_cursor_ == nullptr) {
      refuse_message();
      return;
    }
  }
  begin_message(start);
}

void Responder::begin_message(Bytes start) {
  unplaced_ = head_.length;
  unannounced_ = head_.length - start.size();
  target_status_ = MkeyStatus::none;
  if (unannounced_ == 0) {
    rx_state().begin(this, start.size(), start);
  }
}

void Responder::on_data(const FrameHeader& header, Bytes payload) {
  if (header.size == 0 || header.size > unannounced_) {
    violation("it sent bytes that are of no request");
  }
  unannounced_ -= header.size;
  credits_.note_progress();
  rx_state().begin(this, header.size, payload);
}

MutableBytes Responder::space() {
  if (target_status_ != MkeyStatus::none) {
    return {};
  }
  MutableBytes room;
  if (target_cursor_ != nullptr) [[unlikely]] {
    room = target_cursor_->space();
  } else if (is_send(opcode())) {
    room = hold(target_.next(unplaced_), target_.is_within_buffer());
  } else {
    room = hold(qp().pin(place_, unplaced_, MemoryAccess::remote_write), unplaced_ != head_.length);
  }
  target_status_ = room.empty() ? MkeyStatus::refused : MkeyStatus::none;
  return room;
}

void Responder::placed(std::size_t count) {
  let_go();
  unplaced_ -= count;
  place_.address += count;
  if (target_cursor_ != nullptr) [[unlikely]] {
    target_status_ = target_cursor_->placed(count) ? MkeyStatus::none : target_cursor_->failure();
  } else if (is_send(opcode())) {
    target_.advance(count);
  }
}

bool Responder::on_fault() {
  target_status_ = MkeyStatus::memory_fault;
  return true;
}

void Responder::frame_ended() {
  if (target_status_ != MkeyStatus::none) [[unlikely]] {
    refuse_message(target_status_);
  } else if (unplaced_ == 0) {
    finish_message();
  }
}

void Responder::finish_message() {
  target_cursor_.reset();
  if (receive_ != nullptr) {
    Completion completion{
        .opcode = is_send(opcode()) ? Opcode::receive : Opcode::receive_write_with_immediate,
        .length = head_.length};
    if (opcode() == Opcode::send_with_invalidate) {
      if (!qp().invalidate_for_peer(head_.key)) {
        // A card sends no answer to this, so the requester finds out as it does of any error here.
        rnr_nak(Status::retries_exceeded);
        state_ = State::failed;
        qp().recv_queue().release(credits_);
        qp().on_request_refused(Status::retries_exceeded, std::move(receive_),
                                Status::window_bind_error, {});
        return;
      }
      completion.invalidated_key = head_.key;
    } else if (opcode() != Opcode::send) {
      completion.immediate = head_.immediate;
    }
    has_received_ = true;
    qp().complete_receive(std::move(receive_), completion, head_.solicited != 0);
  }
  ++done_;
  want_to_send();
}

void Responder::serve_read() {
  if (head_.length == 0) {
    finish_message();
    return;
  }
  const bool is_of_mkey = !qp().pin(place_, head_.length, MemoryAccess::remote_read);
  if (is_of_mkey && through_mkey(place_, head_.length, TransformDirection::to_wire) == nullptr) {
    refuse_access();
  } else {
    queue_result({.request = done_,
                  .from = place_,
                  .left = head_.length,
                  .old = std::nullopt,
                  .is_of_mkey = is_of_mkey});
  }
}

void Responder::serve_atomic(const soft::Operands& operands) {
  PinnedSpan word = qp().pin(place_, sizeof(std::uint64_t), MemoryAccess::remote_atomic);
  if (const auto mkey = word ? nullptr : qp().domain_keys().find_mkey(place_.key)) {
    word = mkey->word_at(place_.address);
  }
  // Behind a zero-based window or an mkey, an aligned address may still lead to a word that is not.
  if (!is_word_aligned(place_.address) || !is_word_aligned(address_of(word.bytes.data()))) {
    refuse(Status::remote_invalid_request);
  } else if (!word) {
    refuse_access();
  } else if (word.needs_check(copy_policy(), {.size = word.bytes.size(), .writes = true}) &&
             !is_word_writable(word.bytes.data())) {
    refuse_access(MkeyStatus::memory_fault);
  } else {
    const bool compares = opcode() == Opcode::compare_swap;
    queue_result({.request = done_,
                  .old = apply_atomic(word.bytes.data(), operands.operand,
                                      compares ? std::optional(operands.expected) : std::nullopt)});
  }
}

void Responder::queue_result(const Result& result) {
  if (results_.size() == soft::max_fetches) {
    violation("it has more than {} reads and atomics unanswered", soft::max_fetches);
  }
  results_.push_back(result);
  ++done_;
  want_to_send();
}

void Responder::produce() {
  while (!results_.empty()) {
    if (!send(results_.front())) {
      return;
    }
  }
  if (nak_) {
    if (!tx_queue().put(*nak_)) {
      return;
    }
    nak_.reset();
    confirmed_ = done_;
  }
  if (confirmed_ != done_ && tx_queue().put(frame(FrameType::ack, done_))) {
    confirmed_ = done_;
  }
  if ((resume_due_ || credit_due_) &&
      tx_queue().put(
          frame(resume_due_ ? FrameType::resume : FrameType::credit, credits_.count()))) {
    resume_due_ = credit_due_ = false;
    credits_.stop_waiting();
  }
}

bool Responder::send(Result& result) {
  if (result.is_of_mkey) [[unlikely]] {
    return send_transformed(result);
  }
  const std::uint64_t size = std::min(result.left, traits().max_frame);
  PinnedSpan source =
      result.old ? PinnedSpan() : qp().pin(result.from, size, MemoryAccess::remote_read);
  if (source.needs_check(copy_policy(), {.size = result.left,
                                         .continues = std::exchange(result.has_begun, true)})) {
    return send_checked(result, source.bytes.first(std::min(size, traits().max_reserve)));
  }
  const Bytes bytes = result.old ? bytes_of(*result.old) : lend(std::move(source));
  if (bytes.empty()) [[unlikely]] {
    refuse_result(result, MkeyStatus::refused);
    return true;
  }
  if (!tx_queue().put(frame(FrameType::result, result.request, bytes.size()), bytes)) {
    return false;
  }
  note_sent(result, size);
  return true;
}

bool Responder::send_checked(Result& result, Bytes bytes) {
  std::byte* place = tx_queue().reserve(bytes.size());
  if (place == nullptr) {
    return false;
  }
  if (checked_copy(place, bytes)) {
    tx_queue().commit(frame(FrameType::result, result.request, bytes.size()));
    note_sent(result, bytes.size());
  } else {
    refuse_result(result, MkeyStatus::memory_fault);
  }
  return true;
}

bool Responder::send_transformed(Result& result) {
  const std::size_t size = std::min(result.left, whole_frame_limit);
  std::byte* place = tx_queue().reserve(size);
  if (place == nullptr) {
    return false;
  }
  if (source_cursor_ == nullptr) {
    source_cursor_ = through_mkey(result.from, static_cast<std::uint32_t>(result.left),
                                  TransformDirection::to_wire);
  }
  if (source_cursor_ == nullptr || !source_cursor_->read({place, size})) {
    refuse_result(result,
                  source_cursor_ != nullptr ? source_cursor_->failure() : MkeyStatus::refused);
    return true;
  }
  tx_queue().commit(frame(FrameType::result, result.request, size));
  note_sent(result, size);
  return true;
}

void Responder::note_sent(Result& result, std::uint64_t size) noexcept {
  result.from.address += size;
  result.left -= size;
  if (result.left == 0) {
    confirmed_ = results_.pop_front().request + 1;
    source_cursor_.reset();
  }
}

void Responder::refuse_result(const Result& result, MkeyStatus mkey_status) {
  done_ = result.request;
  results_.clear();
  source_cursor_.reset();
  // A receive that a later request has taken is flushed with the rest.
  if (Wqe::Owner receive = abandon()) {
    qp().recv_queue().put_back(std::move(receive));
  }
  refuse_access(mkey_status);
}

void Responder::rnr_nak(Status status) noexcept {
  state_ = State::discarding;
  resume_due_ = credit_due_ = false;
  nak_ = frame(FrameType::rnr_nak, done_, 0, static_cast<std::uint8_t>(status));
  want_to_send();
}

void Responder::resume() noexcept {
  if (state_ == State::discarding) {
    state_ = State::resumed;
    resume_due_ = is_fresh_ = true;
    want_to_send();
  }
}

void Responder::refuse(Status status, Status receive_status, MkeyStatus mkey_status) {
  const bool is_fault = mkey_status == MkeyStatus::memory_fault;
  state_ = State::failed;
  resume_due_ = credit_due_ = false;
  nak_ = frame(FrameType::nak, done_, 0, static_cast<std::uint8_t>(status));
  if (is_fault) {
    nak_->flags |= soft::memory_fault;
  }
  want_to_send();
  qp().recv_queue().release(credits_);
  qp().on_request_refused(status, std::move(receive_), receive_status,
                          is_fault ? explain(mkey_status) : "");
}

void Responder::refuse_access(MkeyStatus mkey_status) {
  qp().device().report(AsyncEvent::Kind::access_error, qp().number());
  refuse(Status::remote_access_error, Status::success, mkey_status);
}

void Responder::refuse_message(MkeyStatus mkey_status) {
  if (is_send(opcode())) {
    refuse(Status::remote_operation_error, Status::local_protection_error, mkey_status);
  } else if (receive_ != nullptr) {
    refuse(Status::remote_access_error, Status::local_access_error, mkey_status);
  } else {
    refuse_access(mkey_status);
  }
}

Wqe::Owner Responder::abandon() noexcept {
  rx_state().discard_rest();
  const bool was_waiting = credits_.is_waiting();
  qp().recv_queue().release(credits_);
  if (state_ != State::failed && (unplaced_ != 0 || !results_.empty() || credit_due_)) {
    // After a fault of the peer's, the requests before it are still answered. Here they are not.
    done_ = results_.empty() ? done_ : results_.front().request;
    results_.clear();
    source_cursor_.reset();
    rnr_nak(Status::retries_exceeded);
  } else if (was_waiting) {
    // Or it would wait for a receive for ever.
    resume();
  }
  unplaced_ = unannounced_ = 0;
  return std::move(receive_);
}

void Responder::on_lost(const Error& /*cause*/) { qp().on_responder_lost(*this); }

}  // namespace verbline::detail
