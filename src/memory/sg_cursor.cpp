#include "memory/sg_cursor.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace verbline::detail {

SgCursor::SgCursor(const DomainKeys& keys, std::span<const LocalBuffer> buffers,
                   TransformDirection direction, std::uint64_t length) noexcept
    : keys_(&keys),
      buffers_(buffers),
      direction_(direction),
      wanted_(direction == TransformDirection::to_memory ? MemoryAccess::local_write
                                                         : MemoryAccess::none),
      left_(length) {}

SgCursor::SgCursor(const DomainKeys& keys, LocalBuffer range, TransformDirection direction,
                   MemoryAccess wanted) noexcept
    : keys_(&keys),
      only_(range),
      buffers_(&only_, 1),
      direction_(direction),
      wanted_(wanted),
      left_(range.length) {}

MkeyStatus SgCursor::mkey_status() const noexcept {
  std::uint64_t left = left_;
  for (std::size_t index = 0; left != 0; ++index) {
    const LocalBuffer& buffer = buffers_[index];
    const std::uint64_t used = std::min<std::uint64_t>(left, buffer.length);
    left -= used;
    // All of a buffer must be in its region or mkey, however little of it is used.
    const std::shared_ptr<MkeyState> mkey = keys_->find_mkey(buffer.key);
    if (mkey == nullptr) {
      if (!keys_->pin({buffer.key, buffer.address, buffer.length}, wanted_)) {
        return MkeyStatus::refused;
      }
      continue;
    }
    Extent extent;
    if (const MkeyStatus mkey_status =
            mkey->locate(direction_, {buffer.address, used}, wanted_, extent);
        mkey_status != MkeyStatus::none) {
      return mkey_status;
    }
    if (end_of(buffer.address, buffer.length) > mkey->settings()->wire_size()) {
      return MkeyStatus::out_of_bounds;
    }
  }
  return MkeyStatus::none;
}

std::size_t SgCursor::rest() const noexcept {
  return std::min<std::uint64_t>(left_, buffers_.front().length - offset_);
}

PinnedSpan SgCursor::region_part() const noexcept {
  const LocalBuffer& buffer = buffers_.front();
  return keys_->pin({buffer.key, buffer.address + offset_, rest()}, wanted_);
}

bool SgCursor::needs_check(const PinnedSpan& part) const noexcept {
  return keys_->needs_check(part, {.size = rest(),
                                   .writes = direction_ == TransformDirection::to_memory,
                                   .continues = offset_ != 0});
}

bool SgCursor::enter_buffer() {
  if (offset_ != 0 || transfer_) {
    return true;
  }
  std::shared_ptr<MkeyState> mkey = keys_->find_mkey(buffers_.front().key);
  if (mkey == nullptr) {
    return true;
  }
  Extent extent;
  if (mkey->locate(direction_, {buffers_.front().address, rest()}, wanted_, extent) !=
      MkeyStatus::none) {
    return false;
  }
  transfer_.emplace(std::move(mkey), direction_, extent, MkeyTransfer::OnBadSignature::record);
  return true;
}

void SgCursor::advance(std::size_t count) noexcept {
  has_signature_error_ |= transfer_ && transfer_->has_signature_error();
  left_ -= count;
  offset_ += static_cast<std::uint32_t>(count);
  if (offset_ == buffers_.front().length) {
    buffers_ = buffers_.subspan(1);
    offset_ = 0;
    transfer_.reset();
  }
}

bool SgCursor::read(MutableBytes out) {
  while (!out.empty()) {
    if (!enter_buffer()) {
      return false;
    }
    const MutableBytes part = out.first(std::min(out.size(), rest()));
    if (transfer_) {
      if (!transfer_->read(part)) {
        return false;
      }
    } else if (const PinnedSpan source = region_part(); !source) {
      return false;
    } else if (!needs_check(source)) {
      std::memmove(part.data(), source.bytes.data(), part.size());
    } else if (!checked_copy(part.data(), source.bytes.first(part.size()))) {
      failure_ = MkeyStatus::memory_fault;
      return false;
    }
    advance(part.size());
    out = out.subspan(part.size());
  }
  return true;
}

MutableBytes SgCursor::space() {
  if (left_ == 0 || !enter_buffer()) {
    return {};
  }
  if (transfer_) {
    return transfer_->space();
  }
  PinnedSpan target = region_part();
  const bool is_checked = needs_check(target);
  return writer_.space(std::move(target), is_checked);
}

bool SgCursor::placed(std::size_t count) noexcept {
  const bool taken = transfer_ ? transfer_->placed(count) : writer_.placed(count);
  if (taken) {
    advance(count);
  } else if (!transfer_) {
    failure_ = MkeyStatus::memory_fault;
  }
  return taken;
}

bool SgCursor::write(Bytes bytes) {
  while (!bytes.empty()) {
    const MutableBytes room = space();
    const std::size_t count = std::min(room.size(), bytes.size());
    if (count == 0) {
      return false;
    }
    std::memcpy(room.data(), bytes.data(), count);
    if (!placed(count)) {
      return false;
    }
    bytes = bytes.subspan(count);
  }
  return true;
}

}  // namespace verbline::detail
