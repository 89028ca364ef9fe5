#include "engine/requester.hpp"

#include <algorithm>
#include <array>

#include "engine/linked_queue.hpp"

namespace verbline::detail {

using engine::FrameType;

Requester::Requester(Loop& loop, Wire& wire, LinkedQueue& queue) : Lane(loop, wire, queue) {
  control(frame(FrameType::hello, engine::identity(queue.number(), queue.psn())));
}

void Requester::halt() noexcept {
  halted_ = true;
  sending_ = nullptr;
  inflow().discard_rest();
}

void Requester::on_lost(const Error& cause) { queue().lose_requester(cause); }

void Requester::produce() {
  if (restart_due_ && !halted_) {
    restart_due_ = !output().put(frame(FrameType::restart));
  }
  while (!halted_ && !turned_away_ && !restart_due_ &&
         (sending_ != nullptr ? send_rest() : begin_next())) {
  }
}

bool Requester::begin_next() {
  SendQueue& sends = queue().sends();
  const Work* work = sends.next_to_send();
  if (work == nullptr || is_local(work->opcode) ||
      (work->options.fence && sends.oldest_out() != nullptr) ||
      (work->fetches() && fetches_ == engine::most_fetches)) {
    return false;
  }
  source_ = queue().walk(*work);
  Status fault = Status::success;
  if (!work->has_valid_length(longest_message)) {
    fault = Status::local_length_error;
  } else if (carries_data(work->opcode) && !source_.allows(work->length)) {
    // The buffers of a read or an atomic are checked when its result comes, as a card does.
    fault = Status::local_protection_error;
  }
  if (fault != Status::success) [[unlikely]] {
    return refuse(fault, *work);
  }
  if (!send_head(*work)) {
    return false;
  }
  fetches_ += work->fetches() ? 1U : 0U;
  sends.note_sent();
  return true;
}

bool Requester::refuse(Status fault, const Work& work) {
  // Those before it complete first, and then it gets another look.
  if (const Work* oldest = queue().sends().oldest_out(); oldest == nullptr || oldest == &work) {
    queue().fail_oldest(fault);
  }
  return false;
}

bool Requester::send_head(const Work& work) {
  const engine::RequestHead head{.length = static_cast<std::uint32_t>(work.length),
                                 .key = work.remote.key,
                                 .immediate = work.immediate,
                                 .opcode = static_cast<std::uint8_t>(work.opcode),
                                 .solicited = static_cast<std::uint8_t>(work.options.solicited)};
  const engine::Operands operands{.operand = work.operand, .expected = work.expected};
  const std::uint64_t length = carries_data(work.opcode) ? work.length : 0;
  const bool is_short = length <= engine::longest_short_message;
  std::size_t size = sizeof head + (is_short ? length : 0);
  size += is_atomic(work.opcode) ? sizeof operands : 0;
  std::byte* place = output().reserve(size);
  if (place == nullptr) {
    return false;
  }
  copy_bytes(place, bytes_of(head));
  place += sizeof head;
  if (is_atomic(work.opcode)) {
    copy_bytes(place, bytes_of(operands));
  }
  for (std::uint64_t left = is_short ? length : 0; left != 0;) {
    const Reach part = source_.next(left);
    if (!part) [[unlikely]] {
      return refuse(Status::local_protection_error, work);
    }
    copy_bytes(place, part.bytes);
    source_.advance(part.bytes.size());
    place += part.bytes.size();
    left -= part.bytes.size();
  }
  output().commit(frame(FrameType::request, work.remote.address, size));
  if (!is_short) {
    sending_ = &work;
    unsent_ = length;
  }
  return true;
}

bool Requester::send_rest() {
  std::array<Bytes, most_buffers> parts;
  std::size_t count = 0;
  std::size_t size = 0;
  Walk walk = source_;
  for (const std::uint64_t limit = std::min(unsent_, traits().largest_frame); size < limit;) {
    const Bytes part = lend(walk.next(limit - size));
    if (part.empty()) [[unlikely]] {
      return refuse(Status::local_protection_error, *sending_);
    }
    walk.advance(part.size());
    parts[count++] = part;
    size += part.size();
  }
  if (!output().gather(frame(FrameType::data, 0, size), {parts.data(), count})) {
    return false;
  }
  source_ = walk;
  unsent_ -= size;
  if (unsent_ == 0) {
    sending_ = nullptr;
  }
  return true;
}

bool Requester::on_frame(const FrameHeader& header, Bytes payload) {
  const auto type = static_cast<FrameType>(header.type);
  if (halted_) {
    inflow().begin(nullptr, header.size, payload);
  } else if (type == FrameType::result) {
    on_result(header, payload);
  } else if (header.size != 0) {
    violation("it sent an answer of type {} with {} bytes", header.type, header.size);
  } else if (type == FrameType::ack) {
    confirm(header.word);
  } else if (type == FrameType::nak) {
    on_nak(header.word, static_cast<Status>(header.flags));
  } else if (type == FrameType::again) {
    on_again(header.word, static_cast<Status>(header.flags));
  } else if (type == FrameType::resume && turned_away_) {
    turned_away_ = false;
    restart_due_ = true;
    queue().stop_waiting();
  } else {
    violation("it sent an answer of type {}, which fits nothing", header.type);
  }
  return true;
}

void Requester::on_polled() {
  if (!halted_) {
    queue().advance();
  }
  // It may have been refused while others were before it.
  if (sending_ != nullptr) {
    want_to_send();
  }
}

void Requester::confirm(std::uint64_t count) {
  for (; oldest_ != count; ++oldest_) {
    const Work* work = queue().sends().oldest_out();
    if (work == nullptr || work == sending_ || work->fetches()) {
      violation("it confirmed a request that it cannot have finished");
    }
    queue().confirm_oldest();
  }
}

Work& Requester::confirm_up_to(std::uint64_t number) {
  confirm(number);
  Work* work = queue().sends().oldest_out();
  if (work == nullptr) {
    violation("it answered a request that was never made");
  }
  return *work;
}

void Requester::on_nak(std::uint64_t number, Status status) {
  if (status < Status::remote_invalid_request || status > Status::remote_operation_error) {
    violation("it failed a request with the status {}", static_cast<unsigned>(status));
  }
  confirm_up_to(number);
  queue().fail_oldest(status);
}

void Requester::on_again(std::uint64_t number, Status status) {
  if (status != Status::retries_exceeded && status != Status::rnr_retries_exceeded) {
    violation("it turned a request away with the status {}", static_cast<unsigned>(status));
  }
  confirm_up_to(number);
  turned_away_ = true;
  sending_ = nullptr;
  fetches_ = 0;
  promised_ = 0;
  queue().sends().rewind();
  queue().wait_for_peer(status);
}

void Requester::on_result(const FrameHeader& header, Bytes payload) {
  const Work& work = confirm_up_to(header.word);
  if (!work.fetches() || header.size == 0 || header.size > work.length - promised_) {
    violation("it sent bytes that no request asked for");
  }
  if (promised_ == 0) {
    target_ = queue().walk(work);
    target_refused_ = !target_.allows(work.length);
  }
  promised_ += header.size;
  inflow().begin(this, header.size, payload);
}

MutableBytes Requester::space() {
  const MutableBytes room = target_refused_ ? MutableBytes() : hold(target_.next(longest_message));
  target_refused_ = room.empty();
  return room;
}

void Requester::placed(std::size_t count) {
  let_go();
  target_.advance(count);
}

void Requester::frame_ended() {
  if (target_refused_) {
    queue().fail_oldest(Status::local_protection_error);
  } else if (promised_ == queue().sends().oldest_out()->length) {
    promised_ = 0;
    --fetches_;
    ++oldest_;
    queue().confirm_oldest();
  }
}

}  // namespace verbline::detail
