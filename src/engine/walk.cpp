#include "engine/walk.hpp"

#include <algorithm>

namespace verbline::detail {

bool Walk::allows(std::uint64_t length) const noexcept {
  for (Walk ahead = *this; length != 0;) {
    const Reach part = ahead.next(length);
    if (!part) {
      return false;
    }
    ahead.advance(part.bytes.size());
    length -= part.bytes.size();
  }
  return true;
}

Reach Walk::next(std::uint64_t limit) const noexcept {
  const LocalBuffer& buffer = work_->buffers()[index_];
  const auto length =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(limit, buffer.length - offset_));
  if (work_->options.inline_data) {
    return {.bytes = bytes_at(buffer.address + offset_, length), .pin = {}};
  }
  // All of the buffer must be in the region, however little of it is used.
  Reach whole =
      keys_->reach({buffer.key, buffer.address, buffer.length},
                   carries_data(work_->opcode) ? MemoryAccess::none : MemoryAccess::local_write);
  if (whole) {
    whole.bytes = whole.bytes.subspan(offset_, length);
  }
  return whole;
}

}  // namespace verbline::detail
