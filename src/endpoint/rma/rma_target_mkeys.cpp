#include <algorithm>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/rma/rma_target.hpp"

// The part of `RmaTarget` that serves grants of mkeys.

namespace verbline::detail {

void RmaTarget::on_validate(const FrameHeader& header, Bytes payload) {
  const bool writes = (header.flags & flag::for_write) != 0;
  ImportedGrant* grant = find(header.word);
  AccessResult result(grant != nullptr ? AccessStatus::allowed : AccessStatus::revoked);
  for (std::size_t index = 0, count = range_count(header); index < count && result; ++index) {
    result = check_access(*grant, writes, range_at(payload, index));
  }
  queue_response({.request_type = FrameType::put, .result = result, .grant_id = header.word});
}

AccessResult RmaTarget::check_access(ImportedGrant& grant, bool writes, Range range) noexcept {
  const AccessStatus status = grant.right->check(writes ? Access::write : Access::read,
                                                 range.offset, end_of(range.offset, range.size));
  if (status != AccessStatus::allowed || grant.right->mkey() == nullptr) {
    return status;
  }
  const GrantScope scope =
      scope_of(grant, writes ? MemoryAccess::remote_write : MemoryAccess::remote_read);
  const GrantScope::Entry entry = scope.entry_for(range);
  return check_entries(scope, {&entry, 1},
                       writes ? TransformDirection::to_memory : TransformDirection::to_wire,
                       range.size);
}

AccessResult RmaTarget::enter_segment(Range range) {
  const GrantScope scope = scope_of(*target_grant_, MemoryAccess::remote_write);
  if (const std::optional<Range> segment = std::exchange(segment_, std::nullopt)) {
    const AccessStatus status =
        target_->check(Access::write, segment->offset, end_of(segment->offset, segment->size));
    if (status != AccessStatus::allowed) {
      return status;
    }
    sink_.start(scope, scope.entry_for(*segment));
    if (segment->size != 0 && !sink_.open_mkey()) {
      return sink_.status();
    }
  }
  return sink_.continues_with(scope.entry_for(range)) ? MkeyStatus::none : MkeyStatus::misaligned;
}

bool RmaTarget::send_mkey_read(Response& response, ImportedGrant& grant) {
  const GrantScope scope = scope_of(grant, MemoryAccess::remote_read);
  TxQueue& tx_queue = connection_->tx_queue();
  while (response.ranges != 0) {
    const Range range = ranges_.front();
    const std::size_t size = std::min(range.size, whole_frame_limit);
    std::byte* payload = tx_queue.reserve(size);
    if (payload == nullptr) {
      return false;
    }
    if (source_.remaining() == 0) {
      source_.start(scope, scope.entry_for(range));
    }
    if (!source_.read({payload, size})) {
      response.result = source_.status();
      return send(response);
    }
    tx_queue.commit(frame(FrameType::read_response, 0, size));
    note_read(response, grant, size);
  }
  return true;
}

}  // namespace verbline::detail
