#include "endpoint/rma/rma_target.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"
#include "memory/atomic.hpp"
#include "util/os/checked_copy.hpp"

namespace verbline::detail {

RmaTarget::RmaTarget(Connection& connection) noexcept
    : connection_(&connection), copy_policies_(connection.loop()) {}

RmaTarget::ImportedGrant* RmaTarget::find(std::uint64_t grant_id) {
  const auto found = imported_.find(grant_id);
  return found != imported_.end() ? &found->second : nullptr;
}

void RmaTarget::queue_response(Response response) {
  queued_weight_ += response.weight;
  if (queued_weight_ > request_window) {
    violation("it has more requests unanswered than the window of {} allows", request_window);
  }
  responses_.push_back(response);
  connection_->want_to_send();
}

void RmaTarget::on_target(std::uint64_t grant_id) {
  target_id_ = grant_id;
  target_grant_ = find(grant_id);
  target_ = target_grant_ != nullptr ? target_grant_->right : nullptr;
  sink_.stop();
}

inline Slice RmaTarget::take_slice() noexcept {
  const Slice slice = target_grant_->memory->map().at(frame_rest_.offset, frame_rest_.size);
  frame_rest_ = {.offset = frame_rest_.offset + slice.size, .size = frame_rest_.size - slice.size};
  return slice;
}

inline GrantScope RmaTarget::next_slice_scope(const Slice& slice) noexcept {
  return {.right = target_.get(),
          .region = &target_grant_->memory->region_of(slice),
          .policies = &copy_policies_,
          .wanted = MemoryAccess::remote_write,
          .has_earlier_frames = std::exchange(write_has_begun_, true),
          .has_later_frames = !is_last_frame_ || frame_rest_.size != 0};
}

inline AccessResult RmaTarget::write_frame(Bytes payload) noexcept {
  const AccessRight::Pin pin(*target_);
  if (!pin) {
    return AccessStatus::revoked;
  }
  while (!payload.empty()) {
    const Slice slice = take_slice();
    if (write_contiguous(next_slice_scope(slice), GrantScope::entry_for(slice),
                         payload.first(slice.size)) != MkeyStatus::none) {
      return AccessStatus::memory_fault;
    }
    payload = payload.subspan(slice.size);
  }
  return AccessStatus::allowed;
}

void RmaTarget::on_put(const FrameHeader& header, Bytes payload) {
  const Range range{.offset = header.word, .size = header.size};
  is_last_frame_ = (header.flags & flag::last) != 0;
  frame_size_ = range.size;
  frame_rest_ = {};
  if (result_) {
    result_ =
        target_ != nullptr && !target_->is_revoked()
            ? target_grant_->check(Access::write, range.offset, end_of(range.offset, range.size))
            : AccessStatus::revoked;
  }
  if (result_ && range.size != 0) {
    if (target_->mkey() != nullptr) [[unlikely]] {
      result_ = enter_segment(range);
    } else {
      frame_rest_ = range;
      if (payload.size() == range.size) {
        result_ = write_frame(payload);
        frame_ended();
        return;
      }
      sink_.stop();
    }
  }
  connection_->rx_state().begin(this, header.size, payload);
}

MutableBytes RmaTarget::space() {
  if (!result_) {
    return {};
  }
  AccessRight::Pin pin(*target_);
  if (!pin) {
    result_ = AccessStatus::revoked;
    return {};
  }
  if (sink_.remaining() == 0 && frame_rest_.size != 0) {
    const Slice slice = take_slice();
    sink_.start(next_slice_scope(slice), GrantScope::entry_for(slice));
  }
  const MutableBytes room = sink_.space();
  is_room_checked_ = sink_.is_room_checked();
  result_ = sink_.status();
  if (!room.empty()) {
    pin_ = std::move(pin);
  }
  return room;
}

void RmaTarget::placed(std::size_t count) {
  sink_.placed(count);
  result_ = sink_.status();
  pin_ = AccessRight::Pin();
}

bool RmaTarget::on_fault() {
  result_ = AccessStatus::memory_fault;
  return true;
}

void RmaTarget::frame_ended() {
  if (result_ && frame_size_ != 0) {
    target_grant_->memory->share().counters.served.bytes_written += frame_size_;
    connection_->stats().counts().served_bytes_written += frame_size_;
  }
  if (is_last_frame_) {
    sink_.stop();
    write_has_begun_ = false;
    last_write_failed_ = !result_;
    queue_response({.request_type = FrameType::put,
                    .result = std::exchange(result_, {}),
                    .grant_id = target_id_});
  }
}

std::uint32_t RmaTarget::range_count(const FrameHeader& header) {
  const std::uint32_t count = header.size / sizeof(Range);
  if (header.size % sizeof(Range) != 0 || count > max_ranges_per_read) {
    violation("it sent a list of ranges of {} bytes", header.size);
  }
  return count;
}

Range RmaTarget::range_at(Bytes payload, std::size_t index) noexcept {
  Range range;
  std::memcpy(&range, payload.data() + (index * sizeof range), sizeof range);
  return range;
}

void RmaTarget::on_read(const FrameHeader& header, Bytes payload) {
  const std::uint32_t count = range_count(header);
  std::uint64_t high = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Range range = range_at(payload, index);
    high = std::max(high, end_of(range.offset, range.size));
    ranges_.push_back(range);
  }
  const ImportedGrant* grant = find(header.word);
  queue_response(
      {.request_type = FrameType::read,
       .result = grant != nullptr ? grant->check(Access::read, 0, high) : AccessStatus::revoked,
       .weight = 1 + count,
       .ranges = count,
       .grant_id = header.word});
}

void RmaTarget::on_atomic(std::uint64_t grant_id, const AtomicBody& body, bool compare) {
  if (!is_word_aligned(body.offset)) {
    violation("it asked for an atomic operation at the offset {}", body.offset);
  }
  Response response{
      .request_type = FrameType::atomic, .result = AccessStatus::revoked, .grant_id = grant_id};
  ImportedGrant* grant = find(grant_id);
  if (const AccessRight::Pin pin =
          grant != nullptr ? AccessRight::Pin(*grant->right) : AccessRight::Pin()) {
    response.result = execute_atomic(*grant, body, compare, response.value);
  }
  if (response.result) {
    ++grant->memory->share().counters.served.atomics;
    ++connection_->stats().counts().served_atomics;
  }
  queue_response(response);
}

AccessResult RmaTarget::execute_atomic(ImportedGrant& grant, const AtomicBody& body, bool compare,
                                       std::uint64_t& old) noexcept {
  const AccessStatus status =
      grant.check(Access::atomic, body.offset, end_of(body.offset, sizeof old));
  if (status != AccessStatus::allowed) {
    return status;
  }
  const MkeyState* mkey = grant.right->mkey().get();
  GrantScope scope = scope_of(grant, MemoryAccess::remote_atomic);
  GrantScope::Entry entry = scope.entry_for(Range{.offset = body.offset, .size = sizeof old});
  if (mkey == nullptr) {
    // The right `atomic` is given only where no word lies in two slices.
    const Slice slice = grant.memory->map().at(body.offset, sizeof old);
    scope.region = &grant.memory->region_of(slice);
    entry = GrantScope::entry_for(slice);
  }
  const PinnedSpan word = mkey != nullptr ? mkey->word_at(entry.address) : scope.pin(entry);
  if (!word || !is_word_aligned(address_of(word.bytes.data()))) {
    return MkeyStatus::no_word;
  }
  const CopyStep step{.size = sizeof old, .writes = true};
  const std::optional<std::uint64_t> found = try_atomic(
      word.bytes.data(), mkey != nullptr ? mkey->needs_check(word, step) : scope.needs_check(step),
      body.operand, compare ? std::optional(body.expected) : std::nullopt);
  old = found.value_or(0);
  return found ? AccessStatus::allowed : AccessStatus::memory_fault;
}

void RmaTarget::produce() {
  while (!responses_.empty() && send(responses_.front())) {
    const Response response = responses_.pop_front();
    queued_weight_ -= response.weight;
    if (!response.result) [[unlikely]] {
      count_refusal(response.grant_id);
    }
    source_.stop();
    for (std::uint32_t left = response.ranges; left > 0; --left) {
      ranges_.pop_front();
    }
  }
}

void RmaTarget::count_refusal(std::uint64_t grant_id) noexcept {
  ++connection_->stats().counts().peer_accesses_denied;
  const ImportedGrant* imported = find(block_of(grant_id));
  if (const GrantState* grant = connection_->tables().grants().find(grant_id);
      imported != nullptr || grant != nullptr) {
    ++(imported != nullptr ? imported->memory : grant->memory())->share().counters.served.refusals;
  }
  connection_->loop().log().write(LogLevel::debug, "a request of {} was refused",
                                  connection_->name());
}

void RmaTarget::on_usage(std::uint64_t grant_id, const AccessCounters& usage) noexcept {
  connection_->stats().counts() += {.reported_bytes_read = usage.bytes_read,
                                    .reported_bytes_written = usage.bytes_written,
                                    .reported_atomics = usage.atomics,
                                    .reported_refusals = usage.refusals};
  if (const ImportedGrant* grant = find(grant_id)) {
    grant->memory->share().counters.reported += usage;
  }
}

bool RmaTarget::send(Response& response) {
  if (!connection_->tx_queue().is_open()) {
    return false;
  }
  if (response.request_type == FrameType::atomic && response.result) {
    return connection_->tx_queue().put(frame(FrameType::read_response, 0, sizeof response.value),
                                       bytes_of(response.value));
  }
  if (response.request_type != FrameType::put && response.result) {
    ImportedGrant* grant = find(response.grant_id);
    if (AccessRight::Pin pin =
            grant != nullptr ? AccessRight::Pin(*grant->right) : AccessRight::Pin()) {
      tx_pins_.push_back(std::move(pin));
      if (response.request_type == FrameType::import) {
        return send_imported(*grant, response.value);
      }
      return grant->right->mkey() != nullptr && response.ranges != 0
                 ? send_mkey_read(response, *grant)
                 : send_read(response, *grant);
    }
    response.result = AccessStatus::revoked;
  }
  return connection_->tx_queue().put(frame(FrameType::rma_ack,
                                           static_cast<std::uint64_t>(response.result.status), 0,
                                           static_cast<std::uint8_t>(response.result.mkey_status)));
}

bool RmaTarget::send_read(Response& response, ImportedGrant& grant) {
  static_assert(max_ranges_per_read <= max_checked_parts);
  const GrantMemory& memory = *grant.memory;
  const GrantedRegion* decided_for = nullptr;
  bool decision = false;
  const auto needs_check = [&](GrantedRegion& region) {
    if (std::exchange(decided_for, &region) != &region) {
      decision = scope_of(grant, MemoryAccess::remote_read, &region)
                     .needs_check({.size = response.ranges == 1 ? ranges_.front().size : UINT64_MAX,
                                   .continues = std::exchange(response.has_begun, true)});
    }
    return decision;
  };
  const LinkTraits& traits = connection_->traits();
  std::array<Bytes, max_ranges_per_read> parts;
  do {
    std::size_t count = 0;
    std::size_t size = 0;
    std::size_t limit = traits.max_frame;
    bool is_checked = false;
    for (Cursor next; next.index < response.ranges && count < parts.size() && size < limit;) {
      const Range range = ranges_[next.index];
      if (next.offset == range.size) {
        next = {.index = next.index + 1};
        continue;
      }
      const Slice slice = memory.map().at(range.offset + next.offset, range.size - next.offset);
      GrantedRegion& region = memory.region_of(slice);
      if (needs_check(region) && !is_checked) {
        if (size != 0) {
          break;
        }
        is_checked = true;
        limit = traits.max_reserve;
      }
      parts[count] = region.bytes().subspan(slice.offset, std::min(slice.size, limit - size));
      size += parts[count].size();
      next.offset += parts[count++].size();
    }
    if (!send_parts(response, {parts.data(), count}, size, is_checked)) {
      return false;
    }
    if (!response.result) {
      return send(response);
    }
    note_read(response, grant, size);
  } while (response.ranges != 0);
  return true;
}

bool RmaTarget::send_parts(Response& response, std::span<const Bytes> parts, std::size_t size,
                           bool is_checked) {
  TxQueue& tx_queue = connection_->tx_queue();
  const FrameHeader header = frame(FrameType::read_response, 0, size);
  if (!is_checked) {
    return tx_queue.gather(header, parts);
  }
  std::byte* payload = tx_queue.reserve(size);
  if (payload == nullptr) {
    return false;
  }
  if (checked_copy(payload, parts)) {
    tx_queue.commit(header);
  } else {
    response.result = AccessStatus::memory_fault;
  }
  return true;
}

void RmaTarget::note_read(Response& response, const ImportedGrant& grant,
                          std::uint64_t size) noexcept {
  grant.memory->share().counters.served.bytes_read += size;
  connection_->stats().counts().served_bytes_read += size;
  for (; response.ranges != 0 && ranges_.front().size <= size; --response.ranges) {
    size -= ranges_.pop_front().size;
  }
  if (size != 0) {
    Range& range = ranges_.front();
    range = {.offset = range.offset + size, .size = range.size - size};
  }
}

void RmaTarget::close() noexcept {
  pin_ = AccessRight::Pin();
  tx_pins_.clear();
  target_.reset();
  end_leases();
  source_.stop();
  sink_.stop();
  for (const auto& [id, grant] : imported_) {
    if (grant.key.key != 0 || !grant.keys.empty()) {
      grant.right->forget_defunct_keys();
    }
  }
  imported_ = IdMap<ImportedGrant>();
  last_lease_ids_ = {};
  responses_.clear();
  ranges_.clear();
  trim();
}

}  // namespace verbline::detail
