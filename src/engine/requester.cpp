#include "engine/requester.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/sender.hpp"
#include "queues/local_work.hpp"

namespace verbline::detail {

using engine::FrameType;

namespace {

engine::RequestHead head_of(const Work& work) noexcept {
  return {.length = static_cast<std::uint32_t>(work.length),
          .key = work.remote.key,
          .immediate = work.immediate,
          .opcode = static_cast<std::uint8_t>(work.opcode),
          .solicited = static_cast<std::uint8_t>(work.options.solicited)};
}

}  // namespace

Requester::Requester(Loop& loop, Wire& wire, Sender& sender) : Lane(loop, wire), sender_(&sender) {
  control(frame(FrameType::hello, sender.greeting()));
}

void Requester::halt() noexcept {
  halted_ = true;
  sending_ = nullptr;
  inflow().discard_rest();
}

void Requester::on_lost(const Error& cause) { sender_->lose_requester(cause); }

void Requester::produce() {
  if (restart_due_ && !halted_) {
    restart_due_ = !output().put(frame(FrameType::restart));
  }
  while (!halted_ && !turned_away_ && !restart_due_ && !probing_ &&
         (sending_ != nullptr ? send_rest() : begin_next())) {
  }
}

Obstacle Requester::approach(const Work& work, Way way, Walk& walk,
                             std::unique_ptr<Passage>& passage) const {
  const SoftQueue& queue = sender_->owner();
  walk = queue.walk(work);
  passage.reset();
  if (walk.allows(work.length)) [[likely]] {
    return Obstacle::none;
  }
  passage = std::make_unique<Passage>(queue.domain_keys(), work.buffers(), way, work.length);
  return passage->obstacle();
}

bool Requester::begin_next() {
  WorkLine& sends = sender_->line();
  const Work* work = sends.next_to_send();
  if (work == nullptr || is_local(work->opcode) ||
      (work->options.fence &&
       (sends.oldest_out() != nullptr || sender_->owner().stops_before(*work))) ||
      (work->fetches() && fetches_ == engine::most_fetches)) {
    return false;
  }
  if (!work->has_valid_length(longest_message)) [[unlikely]] {
    return refuse({.status = Status::local_length_error}, *work);
  }
  // The buffers of a read or an atomic are checked when its result comes, as a card does.
  const bool may_send = window_.allows(*work);
  if (may_send && work->length <= engine::longest_short_message) [[likely]] {
    // Its keys are checked as its bytes are gathered.
    source_ = sender_->owner().walk(*work);
    source_passage_.reset();
  } else if (carries_data(work->opcode)) {
    if (const Obstacle obstacle = approach(*work, Way::to_wire, source_, source_passage_);
        obstacle != Obstacle::none) [[unlikely]] {
      return refuse(ending_for(obstacle), *work);
    }
  }
  if (!may_send) [[unlikely]] {
    return send_probe(*work);
  }
  if (!send_head(*work)) {
    return false;
  }
  window_.on_sent(*work);
  fetches_ += work->fetches() ? 1U : 0U;
  sends.note_sent();
  return true;
}

bool Requester::refuse(const Ending& fault, const Work& work) {
  // Those before it complete first, and then it gets another look.
  if (const Work* oldest = sender_->line().oldest_out(); oldest == nullptr || oldest == &work) {
    sender_->give_up(fault);
  }
  return false;
}

bool Requester::send_probe(const Work& work) {
  std::uint64_t wanted = 0;
  const Work* next = &work;
  for (std::uint32_t count = 0; next != nullptr && count < engine::max_probed_requests; ++count) {
    wanted += takes_receive(next->opcode) ? 1U : 0U;
    next = sender_->line().after(*next);
  }
  const engine::RequestHead head = head_of(work);
  probing_ = output().put(frame(FrameType::probe, wanted, sizeof head), bytes_of(head));
  return false;
}

bool Requester::send_head(const Work& work) {
  const engine::RequestHead head = head_of(work);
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
  if (is_short && length != 0) {
    Obstacle obstacle = gather({place, length}, length);
    if (obstacle == Obstacle::refused) [[unlikely]] {
      // One of its keys may be an mkey's.
      obstacle = approach(work, Way::to_wire, source_, source_passage_);
      obstacle = obstacle == Obstacle::none ? gather({place, length}, length) : obstacle;
    }
    if (obstacle != Obstacle::none) [[unlikely]] {
      return refuse(ending_for(obstacle), work);
    }
  }
  output().commit(frame(FrameType::request, work.remote.address, size));
  if (!is_short) {
    sending_ = &work;
    unsent_ = length;
    source_obstacle_ = Obstacle::none;
  }
  return true;
}

Obstacle Requester::gather(MutableBytes into, std::uint64_t unsent) {
  if (source_passage_ != nullptr) [[unlikely]] {
    const bool gathered = source_passage_->read(into);
    if (source_passage_->has_signature_error()) {
      sender_->owner().note_signature_error();
    }
    return gathered ? Obstacle::none : source_passage_->failure();
  }
  while (!into.empty()) {
    const Reach part = source_.next(into.size());
    if (!part) [[unlikely]] {
      return Obstacle::refused;
    }
    if (!part.needs_check(copy_policy(), {.size = unsent, .continues = source_.is_within_buffer()}))
        [[likely]] {
      copy_bytes(into.data(), part.bytes);
    } else if (!checked_copy(into.data(), part.bytes)) {
      return Obstacle::memory_fault;
    }
    source_.advance(part.bytes.size());
    into = into.subspan(part.bytes.size());
  }
  return Obstacle::none;
}

bool Requester::send_copied() {
  const std::size_t size =
      std::min(unsent_, source_passage_ != nullptr ? whole_frame_limit : traits().max_reserve());
  std::byte* place = output().reserve(size);
  if (place == nullptr) {
    return false;
  }
  source_obstacle_ = gather({place, size}, unsent_);
  if (source_obstacle_ != Obstacle::none) {
    return refuse(ending_for(source_obstacle_), *sending_);
  }
  output().commit(frame(FrameType::data, 0, size));
  unsent_ -= size;
  if (unsent_ == 0) {
    sending_ = nullptr;
  }
  return true;
}

bool Requester::send_rest() {
  if (source_obstacle_ != Obstacle::none) [[unlikely]] {
    return refuse(ending_for(source_obstacle_), *sending_);
  }
  if (source_passage_ != nullptr) {
    return send_copied();
  }
  std::array<Bytes, most_buffers> parts;
  std::size_t count = 0;
  std::size_t size = 0;
  Walk walk = source_;
  for (const std::uint64_t limit = std::min(unsent_, traits().largest_frame); size < limit;) {
    Reach next = walk.next(limit - size);
    if (next.needs_check(copy_policy(), {.size = unsent_, .continues = walk.is_within_buffer()}))
        [[unlikely]] {
      return send_copied();
    }
    const Bytes part = lend(std::move(next));
    if (part.empty()) [[unlikely]] {
      return refuse(ending_for(Obstacle::refused), *sending_);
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
    on_nak(header.word, header.flags);
  } else if (type == FrameType::again) {
    on_again(header.word, static_cast<Status>(header.flags));
  } else if (type == FrameType::resume && turned_away_) {
    turned_away_ = false;
    restart_due_ = true;
    window_.set_credits(header.word);
    sender_->stop_waiting();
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
    sender_->go_on();
  }
  // It may have been refused while others were before it.
  if (sending_ != nullptr) {
    want_to_send();
  }
}

void Requester::confirm(std::uint64_t count) {
  for (; oldest_ != count; ++oldest_) {
    const Work* work = sender_->line().oldest_out();
    if (work == nullptr || work == sending_ || work->fetches()) {
      violation("it confirmed a request that it cannot have finished");
    }
    window_.on_confirmed(*work);
    sender_->confirm_oldest();
  }
}

Work& Requester::confirm_up_to(std::uint64_t number) {
  confirm(number);
  Work* work = sender_->line().oldest_out();
  if (work == nullptr) {
    violation("it answered a request that was never made");
  }
  return *work;
}

void Requester::confirm_before_refused(std::uint64_t number) {
  if (std::exchange(probing_, false)) {
    confirm(number);
  } else {
    confirm_up_to(number);
  }
}

void Requester::on_nak(std::uint64_t number, std::uint8_t flags) {
  const auto status = static_cast<Status>(flags & ~unsigned{engine::memory_fault});
  if (status < Status::remote_invalid_request || status > Status::remote_operation_error) {
    violation("it failed a request with the status {}", static_cast<unsigned>(status));
  }
  confirm_before_refused(number);
  sender_->give_up({.status = status,
                    .why = (flags & engine::memory_fault) != 0
                               ? fmt::format("at the peer, {}", explain(Obstacle::memory_fault))
                               : ""});
}

void Requester::on_again(std::uint64_t number, Status status) {
  if (status != Status::retries_exceeded && status != Status::rnr_retries_exceeded) {
    violation("it turned a request away with the status {}", static_cast<unsigned>(status));
  }
  confirm_before_refused(number);
  window_.on_turned_away(status == Status::rnr_retries_exceeded);
  turned_away_ = true;
  sending_ = nullptr;
  fetches_ = 0;
  promised_ = 0;
  sender_->line().rewind();
  sender_->wait_for_peer(status);
}

void Requester::on_result(const FrameHeader& header, Bytes payload) {
  const Work& work = confirm_up_to(header.word);
  if (!work.fetches() || header.size == 0 || header.size > work.length - promised_) {
    violation("it sent bytes that no request asked for");
  }
  if (promised_ == 0) {
    target_obstacle_ = approach(work, Way::to_memory, target_, target_passage_);
  }
  promised_ += header.size;
  inflow().begin(this, header.size, payload);
}

MutableBytes Requester::space() {
  if (target_obstacle_ != Obstacle::none) [[unlikely]] {
    return {};
  }
  const MutableBytes room = target_passage_ != nullptr
                                ? target_passage_->space()
                                : hold(target_.next(longest_message), target_.is_within_buffer());
  target_obstacle_ = room.empty() ? Obstacle::refused : Obstacle::none;
  return room;
}

void Requester::placed(std::size_t count) {
  if (target_passage_ == nullptr) [[likely]] {
    let_go();
    target_.advance(count);
  } else if (!target_passage_->placed(count)) {
    target_obstacle_ = target_passage_->failure();
  } else if (target_passage_->has_signature_error()) {
    sender_->owner().note_signature_error();
  }
}

bool Requester::on_fault() {
  target_obstacle_ = Obstacle::memory_fault;
  return true;
}

void Requester::frame_ended() {
  if (target_obstacle_ != Obstacle::none) {
    sender_->give_up(ending_for(target_obstacle_));
  } else if (promised_ == sender_->line().oldest_out()->length) {
    promised_ = 0;
    --fetches_;
    ++oldest_;
    window_.on_confirmed(*sender_->line().oldest_out());
    sender_->confirm_oldest();
  }
}

}  // namespace verbline::detail
