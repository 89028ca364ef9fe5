#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "memory/mkey_transfer.hpp"
#include "protocol/frames.hpp"

namespace verbline::detail {

/// A peer's reads, or its writes, through grants of mkeys. Each range is one transfer, which its
/// mkey takes whole or not at all.
class MkeyAccess : Pinned {
 public:
  explicit MkeyAccess(Way way) noexcept : way_(way) {}

  /// What the mkey of `permit` has against a range that lies within that.
  [[nodiscard]] Obstacle vet(const Permit& permit, Range range) const noexcept {
    Extent extent;
    return locate(permit, range, extent);
  }

  /// Begins with such a range, unless something is in the way.
  Obstacle open(const Permit& permit, Range range) {
    close();
    Extent extent;
    const Obstacle obstacle = locate(permit, range, extent);
    if (obstacle == Obstacle::none && range.size != 0) {
      transfer_.emplace(permit.mkey(), way_, extent, MkeyTransfer::OnBadSignature::fail);
      rest_ = range;
    }
    return obstacle;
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
  Obstacle read(MutableBytes out) noexcept { return moved(transfer_->read(out), out.size()); }
  MutableBytes space() { return transfer_->space(); }
  Obstacle placed(std::size_t count) noexcept { return moved(transfer_->placed(count), count); }

 private:
  Obstacle locate(const Permit& permit, Range range, Extent& extent) const noexcept {
    if (range.size == 0) {
      return Obstacle::none;
    }
    return permit.mkey()->locate(
        way_, {permit.offset() + range.offset, range.size},
        way_ == Way::to_wire ? MemoryAccess::remote_read : MemoryAccess::remote_write, extent);
  }

  Obstacle moved(bool succeeded, std::size_t count) noexcept {
    const Obstacle obstacle = succeeded ? Obstacle::none : transfer_->failure();
    rest_ = {.offset = rest_.offset + count, .size = rest_.size - count};
    if (!succeeded || rest_.size == 0) {
      close();
    }
    return obstacle;
  }

  Way way_;
  std::optional<MkeyTransfer> transfer_;
  Range rest_;
};

}  // namespace verbline::detail
