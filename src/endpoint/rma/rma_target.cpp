#include "endpoint/rma/rma_target.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/rma/grant_state.hpp"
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

void RmaTarget::on_import(std::uint64_t grant_id, const Digest& proof) {
  GrantState* grant = connection_->tables().grants().find(grant_id);
  const bool is_proved =
      grant != nullptr &&
      same_digest(proof, import_proof(grant->data().secret, connection_->session().digest));
  if (is_proved) {
    if (imported_.size() >= prune_at_) {
      std::erase_if(imported_, [](const auto& each) {
        return each.second.right->is_revoked() && !each.second.importer.linked();
      });
      prune_at_ = (2 * imported_.size()) + 16;
    }
    if (ImportedGrant& imported = imported_[grant_id]; imported.right == nullptr) {
      imported.right = grant->right();
      imported.strict = grant->data().strict;
      if (connection_->bulk_paths().shared_keys() != nullptr) {
        grant->add(imported.importer, *connection_);
      }
    }
  }
  queue_response({.request_type = FrameType::import,
                  .result = is_proved ? AccessStatus::allowed : AccessStatus::revoked,
                  .weight = import_weight,
                  .grant_id = grant_id});
}

void RmaTarget::on_target(std::uint64_t grant_id) {
  target_grant_ = find(grant_id);
  target_ = target_grant_ != nullptr ? target_grant_->right : nullptr;
  sink_.stop();
}

inline GrantScope RmaTarget::next_frame_scope() noexcept {
  return {.right = target_.get(),
          .mapping_info = &target_grant_->mapping_info,
          .policies = &copy_policies_,
          .wanted = MemoryAccess::remote_write,
          .has_earlier_frames = std::exchange(write_has_begun_, true),
          .has_later_frames = !is_last_frame_};
}

inline AccessResult RmaTarget::write_frame(Range range, Bytes payload) noexcept {
  const AccessRight::Pin pin(*target_);
  if (!pin) {
    return AccessStatus::revoked;
  }
  const GrantScope scope = next_frame_scope();
  return write_contiguous(scope, scope.entry_for(range), payload) == MkeyStatus::none
             ? AccessStatus::allowed
             : AccessStatus::memory_fault;
}

void RmaTarget::on_put(const FrameHeader& header, Bytes payload) {
  const Range range{.offset = header.word, .size = header.size};
  is_last_frame_ = (header.flags & flag::last) != 0;
  if (result_) {
    result_ = target_ != nullptr
                  ? target_->check(Access::write, range.offset, end_of(range.offset, range.size))
                  : AccessStatus::revoked;
  }
  if (result_ && range.size != 0) {
    if (target_->mkey() != nullptr) [[unlikely]] {
      result_ = enter_segment(range);
    } else if (payload.size() == range.size) {
      result_ = write_frame(range, payload);
      frame_ended();
      return;
    } else {
      const GrantScope scope = next_frame_scope();
      sink_.start(scope, scope.entry_for(range));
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
  if (is_last_frame_) {
    sink_.stop();
    write_has_begun_ = false;
    last_write_failed_ = !result_;
    queue_response({.request_type = FrameType::put, .result = std::exchange(result_, {})});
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
  queue_response({.request_type = FrameType::read,
                  .result = grant != nullptr ? grant->right->check(Access::read, 0, high)
                                             : AccessStatus::revoked,
                  .weight = 1 + count,
                  .ranges = count,
                  .grant_id = header.word});
}

void RmaTarget::on_atomic(std::uint64_t grant_id, const AtomicBody& body, bool compare) {
  if (!is_word_aligned(body.offset)) {
    violation("it asked for an atomic operation at the offset {}", body.offset);
  }
  Response response{.request_type = FrameType::atomic, .result = AccessStatus::revoked};
  ImportedGrant* grant = find(grant_id);
  if (const AccessRight::Pin pin =
          grant != nullptr ? AccessRight::Pin(*grant->right) : AccessRight::Pin()) {
    response.result = execute_atomic(*grant, body, compare, response.old);
  }
  queue_response(response);
}

AccessResult RmaTarget::execute_atomic(ImportedGrant& grant, const AtomicBody& body, bool compare,
                                       std::uint64_t& old) noexcept {
  const AccessRight& right = *grant.right;
  const AccessStatus status =
      right.check(Access::atomic, body.offset, end_of(body.offset, sizeof old));
  if (status != AccessStatus::allowed) {
    return status;
  }
  const GrantScope scope = scope_of(grant, MemoryAccess::remote_atomic);
  const GrantScope::Entry entry = scope.entry_for({.offset = body.offset, .size = sizeof old});
  const MkeyState* mkey = right.mkey().get();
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
      ++connection_->stats().counts().peer_accesses_denied;
      connection_->loop().log().write(LogLevel::debug, "a request of {} was refused",
                                      connection_->name());
    }
    source_.stop();
    for (std::uint32_t left = response.ranges; left > 0; --left) {
      ranges_.pop_front();
    }
  }
}

bool RmaTarget::send(Response& response) {
  if (!connection_->tx_queue().is_open()) {
    return false;
  }
  if (response.request_type == FrameType::atomic && response.result) {
    return connection_->tx_queue().put(frame(FrameType::read_response, 0, sizeof response.old),
                                       bytes_of(response.old));
  }
  if (response.request_type != FrameType::put && response.result) {
    ImportedGrant* grant = find(response.grant_id);
    if (AccessRight::Pin pin =
            grant != nullptr ? AccessRight::Pin(*grant->right) : AccessRight::Pin()) {
      tx_pins_.push_back(std::move(pin));
      if (response.request_type == FrameType::import) {
        return send_imported(*grant);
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

void RmaTarget::expose(ImportedGrant& grant) {
  AccessRight& right = *grant.right;
  const auto [path, key] = connection_->bulk_paths().expose(right.buffer(), right.bounds().rights);
  if (path != nullptr) {
    right.track_key(*path, key.key);
    grant.memory = key;
    grant.can_be_mapped = (*path)->access_path() == AccessPath::mapped;
  }
}

bool RmaTarget::send_imported(ImportedGrant& grant) {
  Connection& connection = *connection_;
  std::byte* space = connection.tx_queue().reserve(sizeof(Imported));
  if (space == nullptr) {
    return false;
  }
  AccessRight& right = *grant.right;
  Imported body;
  body.size = right.bounds().size;
  body.rights = static_cast<std::uint64_t>(right.bounds().rights);
  if (!grant.strict && grant.memory.key == 0) {
    expose(grant);
  }
  body.memory = grant.memory;
  std::uint8_t flags = right.mkey() != nullptr ? flag::of_mkey : 0;
  if (grant.can_be_mapped) {
    body.file_offset = right.offset();
    flags =
        send_memfd(connection.link(), right.region(), !allows(Access::read, right.bounds().rights))
            ? flag::has_file
            : 0;
  }
  copy_bytes(space, bytes_of(body));
  connection.tx_queue().commit(frame(FrameType::imported, 0, sizeof body, flags));
  return true;
}

bool RmaTarget::send_read(Response& response, ImportedGrant& grant) {
  static_assert(max_ranges_per_read <= max_checked_parts);
  const AccessRight& right = *grant.right;
  TxQueue& tx_queue = connection_->tx_queue();
  const bool is_checked =
      response.ranges != 0 &&
      scope_of(grant, MemoryAccess::remote_read)
          .needs_check({.size = response.ranges == 1 ? ranges_.front().size : UINT64_MAX,
                        .continues = std::exchange(response.has_begun, true)});
  const LinkTraits& traits = connection_->traits();
  const std::size_t limit = is_checked ? traits.max_reserve : traits.max_frame;
  std::array<Bytes, max_ranges_per_read> parts;
  do {
    std::size_t count = 0;
    std::size_t size = 0;
    for (; count < response.ranges && size < limit; ++count) {
      const Range& range = ranges_[count];
      parts[count] = {right.data() + range.offset, std::min(range.size, limit - size)};
      size += parts[count].size();
    }
    const FrameHeader header = frame(FrameType::read_response, 0, size);
    if (!is_checked) {
      if (!tx_queue.gather(header, {parts.data(), count})) {
        return false;
      }
    } else if (std::byte* payload = tx_queue.reserve(size); payload == nullptr) {
      return false;
    } else if (checked_copy(payload, std::span<const Bytes>(parts.data(), count))) {
      tx_queue.commit(header);
    } else {
      response.result = AccessStatus::memory_fault;
      return send(response);
    }
    for (const Bytes part : std::span(parts).first(count)) {
      Range& range = ranges_.front();
      range = {.offset = range.offset + part.size(), .size = range.size - part.size()};
      if (range.size == 0) {
        ranges_.pop_front();
        --response.ranges;
      }
    }
  } while (response.ranges != 0);
  return true;
}

void RmaTarget::close() noexcept {
  pin_ = AccessRight::Pin();
  tx_pins_.clear();
  target_.reset();
  source_.stop();
  sink_.stop();
  for (const auto& [id, grant] : imported_) {
    if (grant.memory.key != 0) {
      grant.right->forget_defunct_keys();
    }
  }
  imported_ = IdMap<ImportedGrant>();
  responses_.clear();
  ranges_.clear();
  trim();
}

}  // namespace verbline::detail
