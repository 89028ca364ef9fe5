#include <algorithm>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/rma/rma_target.hpp"
#include "memory/atomic.hpp"

// How the owner serves a grant of an mkey.

namespace verbline::detail {

void RmaTarget::on_validate(const FrameHeader& header, Bytes payload) {
  const bool writes = (header.flags & flag::for_write) != 0;
  const Opened* grant = find(header.word);
  AccessResult result(grant != nullptr ? AccessStatus::allowed : AccessStatus::revoked);
  for (std::size_t index = 0, count = range_count(header); index < count && result; ++index) {
    result = check_access(*grant->right, writes ? Access::write : Access::read,
                          range_at(payload, index));
  }
  queue_response({.asked = FrameType::put, .result = result});
}

AccessResult RmaTarget::check_access(const AccessRight& right, Access wanted,
                                     Range range) const noexcept {
  const AccessStatus status = right.check(wanted, range.offset, end_of(range.offset, range.size));
  if (status != AccessStatus::allowed || right.mkey() == nullptr) {
    return status;
  }
  return (wanted == Access::write ? mkey_write_ : mkey_read_).validate(right, range);
}

AccessResult RmaTarget::enter_segment() {
  if (const std::optional<Range> piece = std::exchange(segment_, std::nullopt)) {
    if (const AccessResult result = check_access(*target_, Access::write, *piece); !result) {
      return result;
    }
    mkey_write_.open(*target_, *piece);
  }
  return mkey_write_.goes_on_with(rest_) ? MkeyStatus::none : MkeyStatus::misaligned;
}

bool RmaTarget::send_transformed(Response& answer, const AccessRight& right) {
  TxQueue& tx_queue = connection_->tx_queue();
  while (answer.ranges != 0) {
    Range& range = ranges_.front();
    const std::size_t size = std::min(range.size, whole_frame_limit);
    std::byte* place = tx_queue.reserve(size);
    if (place == nullptr) {
      return false;
    }
    if (size != 0) {
      answer.result =
          mkey_read_.goes_on_with(range) ? MkeyStatus::none : mkey_read_.open(right, range);
      if (answer.result) {
        answer.result = mkey_read_.read({place, size});
      }
      if (!answer.result) {
        return send(answer);
      }
    }
    tx_queue.commit(frame(FrameType::read_response, 0, size));
    range = {.offset = range.offset + size, .size = range.size - size};
    if (range.size == 0) {
      ranges_.pop_front();
      --answer.ranges;
    }
  }
  return true;
}

}  // namespace verbline::detail
