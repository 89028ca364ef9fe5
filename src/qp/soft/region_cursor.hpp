#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "qp/soft/key_table.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// A walk through a request's buffers. Each step checks its key anew, since that may have gone.
/// It refuses mkeys, for which there is the slower `SgCursor`.
class RegionCursor {
 public:
  RegionCursor() = default;
  RegionCursor(const SoftKeys& keys, const Wqe& wqe) noexcept : keys_(&keys), wqe_(&wqe) {}

  /// Whether the keys allow the first `length` bytes, which the buffers hold.
  [[nodiscard]] bool allows(std::uint64_t length) const noexcept {
    for (RegionCursor ahead(*keys_, *wqe_); length != 0;) {
      const std::size_t size = ahead.next(length).bytes.size();
      if (size == 0) {
        return false;
      }
      ahead.advance(size);
      length -= size;
    }
    return true;
  }

  /// The next bytes of one buffer, of which there are some; nothing if its key refuses.
  [[nodiscard, gnu::always_inline]] PinnedSpan next(std::uint64_t limit) const noexcept {
    const LocalBuffer& buffer = wqe_->buffers()[index_];
    const std::size_t length = std::min<std::uint64_t>(limit, buffer.length - offset_);
    if (wqe_->options.inline_data) {
      return {.bytes = bytes_at(buffer.address + offset_, length), .pin = {}};
    }
    // All of the buffer must be in the region, however little of it is used.
    PinnedSpan whole =
        keys_->pin({buffer.key, buffer.address, buffer.length},
                   carries_data(wqe_->opcode) ? MemoryAccess::none : MemoryAccess::local_write);
    if (!whole) {
      return {};
    }
    return {.bytes = {whole.bytes.data() + offset_, length},
            .pin = std::move(whole.pin),
            .memory = whole.memory};
  }

  [[nodiscard]] bool is_within_buffer() const noexcept { return offset_ != 0; }

  /// Moves on within what `next` gave.
  void advance(std::size_t count) noexcept {
    offset_ += static_cast<std::uint32_t>(count);
    if (offset_ == wqe_->buffers()[index_].length) {
      ++index_;
      offset_ = 0;
    }
  }

 private:
  const SoftKeys* keys_ = nullptr;
  const Wqe* wqe_ = nullptr;
  std::uint32_t index_ = 0;
  std::uint32_t offset_ = 0;
};

}  // namespace verbline::detail
