#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "endpoint/frames.hpp"
#include "memory/mkey_transfer.hpp"

namespace verbline::detail {

/// A peer's reads, or its writes, through grants of mkeys. Each range is one transfer, which its
/// mkey takes whole or not at all.
class MkeyAccess : NonMovable {
 public:
  explicit MkeyAccess(TransformDirection direction) noexcept : direction_(direction) {}

  /// What the mkey of `right` has against a range that lies within that.
  [[nodiscard]] MkeyStatus validate(const AccessRight& right, Range range) const noexcept {
    Extent extent;
    return locate(right, range, extent);
  }

  /// Begins with such a range, unless something is in the way.
  MkeyStatus open(const AccessRight& right, Range range) {
    close();
    Extent extent;
    const MkeyStatus mkey_status = locate(right, range, extent);
    if (mkey_status == MkeyStatus::none && range.size != 0) {
      transfer_.emplace(right.mkey(), direction_, extent, MkeyTransfer::OnBadSignature::fail);
      rest_ = range;
    }
    return mkey_status;
  }

  void close() noexcept {
    transfer_.reset();
    rest_ = {};
  }

  /// Whether these are the next bytes of the range that it has begun with.
  [[nodiscard]] bool goes_on_with(Range part) const noexcept {
    return transfer_ && part.offset == rest_.offset && part.size <= rest_.size;
  }

  /// As in `MkeyTransfer`, but these give the reason for a failure.
  MkeyStatus read(MutableBytes out) noexcept { return moved(transfer_->read(out), out.size()); }
  MutableBytes space() { return transfer_->space(); }
  [[nodiscard]] bool is_room_checked() const noexcept { return transfer_->is_room_checked(); }
  MkeyStatus placed(std::size_t count) noexcept { return moved(transfer_->placed(count), count); }

 private:
  MkeyStatus locate(const AccessRight& right, Range range, Extent& extent) const noexcept {
    if (range.size == 0) {
      return MkeyStatus::none;
    }
    return right.mkey()->locate(direction_, {right.offset() + range.offset, range.size},
                                direction_ == TransformDirection::to_wire
                                    ? MemoryAccess::remote_read
                                    : MemoryAccess::remote_write,
                                extent);
  }

  MkeyStatus moved(bool succeeded, std::size_t count) noexcept {
    const MkeyStatus mkey_status = succeeded ? MkeyStatus::none : transfer_->failure();
    rest_ = {.offset = rest_.offset + count, .size = rest_.size - count};
    if (!succeeded || rest_.size == 0) {
      close();
    }
    return mkey_status;
  }

  TransformDirection direction_;
  std::optional<MkeyTransfer> transfer_;
  Range rest_;
};

}  // namespace verbline::detail
