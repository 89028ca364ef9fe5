#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "memory/sg_list.hpp"
#include "transport/bulk_path.hpp"

namespace verbline::detail {

/// Moves a range of a long message, which is contiguous at the peer, to or from a list of
/// local buffers.
class MessageTransfer : public Transfer {
 public:
  /// The first byte of `buffers` belongs at the offset `begin` of a message of `length` bytes.
  MessageTransfer(Direction transfer_direction, RemoteKey key,
                  std::span<const MutableBytes> buffers, std::uint64_t begin,
                  std::uint64_t length) noexcept
      : Transfer(transfer_direction, key, length),
        buffers_(buffers),
        offset_(begin),
        end_(length) {}

  /// The offset in the message that the bulk path has reached.
  [[nodiscard]] std::uint64_t offset() const noexcept { return offset_; }
  void set_end(std::uint64_t end) noexcept { end_ = end; }

  Piece peek(std::size_t limit) final {
    const MutableBytes room = next_span(buffers_, cursor_);
    return {.offset = offset_, .data = room.first(std::min({room.size(), limit, end_ - offset_}))};
  }

  void advance(std::size_t count) override {
    cursor_.offset += count;
    offset_ += count;
  }

 private:
  std::span<const MutableBytes> buffers_;
  Cursor cursor_;
  std::uint64_t offset_;
  std::uint64_t end_;
};

}  // namespace verbline::detail
