#include "queues/passage.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace verbline::detail {

Passage::Passage(const DomainKeys& keys, std::span<const LocalBuffer> buffers, Way way,
                 std::uint64_t length) noexcept
    : keys_(&keys),
      buffers_(buffers),
      way_(way),
      wanted_(way == Way::to_memory ? MemoryAccess::local_write : MemoryAccess::none),
      left_(length) {}

Passage::Passage(const DomainKeys& keys, LocalBuffer range, Way way, MemoryAccess wanted) noexcept
    : keys_(&keys),
      only_(range),
      buffers_(&only_, 1),
      way_(way),
      wanted_(wanted),
      left_(range.length) {}

Obstacle Passage::obstacle() const noexcept {
  std::uint64_t left = left_;
  for (std::size_t index = 0; left != 0; ++index) {
    const LocalBuffer& buffer = buffers_[index];
    const std::uint64_t used = std::min<std::uint64_t>(left, buffer.length);
    left -= used;
    // All of a buffer must be in its region or mkey, however little of it is used.
    const std::shared_ptr<MkeyState> mkey = keys_->find_mkey(buffer.key);
    if (mkey == nullptr) {
      if (!keys_->reach({buffer.key, buffer.address, buffer.length}, wanted_)) {
        return Obstacle::refused;
      }
      continue;
    }
    Extent extent;
    if (const Obstacle obstacle = mkey->locate(way_, {buffer.address, used}, wanted_, extent);
        obstacle != Obstacle::none) {
      return obstacle;
    }
    if (end_of(buffer.address, buffer.length) > mkey->settings()->wire_size()) {
      return Obstacle::out_of_bounds;
    }
  }
  return Obstacle::none;
}

std::size_t Passage::rest() const noexcept {
  return std::min<std::uint64_t>(left_, buffers_.front().length - offset_);
}

Reach Passage::region_part() const noexcept {
  const LocalBuffer& buffer = buffers_.front();
  return keys_->reach({buffer.key, buffer.address + offset_, rest()}, wanted_);
}

bool Passage::needs_check(const Reach& part) const noexcept {
  return keys_->needs_check(
      part, {.size = rest(), .writes = way_ == Way::to_memory, .continues = offset_ != 0});
}

bool Passage::enter_buffer() {
  if (offset_ != 0 || transfer_) {
    return true;
  }
  std::shared_ptr<MkeyState> mkey = keys_->find_mkey(buffers_.front().key);
  if (mkey == nullptr) {
    return true;
  }
  Extent extent;
  if (mkey->locate(way_, {buffers_.front().address, rest()}, wanted_, extent) != Obstacle::none) {
    return false;
  }
  transfer_.emplace(std::move(mkey), way_, extent, MkeyTransfer::OnBadSignature::record);
  return true;
}

void Passage::advance(std::size_t count) noexcept {
  has_signature_error_ |= transfer_ && transfer_->has_signature_error();
  left_ -= count;
  offset_ += static_cast<std::uint32_t>(count);
  if (offset_ == buffers_.front().length) {
    buffers_ = buffers_.subspan(1);
    offset_ = 0;
    transfer_.reset();
  }
}

bool Passage::read(MutableBytes out) {
  while (!out.empty()) {
    if (!enter_buffer()) {
      return false;
    }
    const MutableBytes part = out.first(std::min(out.size(), rest()));
    if (transfer_) {
      if (!transfer_->read(part)) {
        return false;
      }
    } else if (const Reach source = region_part(); !source) {
      return false;
    } else if (!needs_check(source)) {
      std::memmove(part.data(), source.bytes.data(), part.size());
    } else if (!checked_copy(part.data(), source.bytes.first(part.size()))) {
      failure_ = Obstacle::memory_fault;
      return false;
    }
    advance(part.size());
    out = out.subspan(part.size());
  }
  return true;
}

MutableBytes Passage::space() {
  if (left_ == 0 || !enter_buffer()) {
    return {};
  }
  if (transfer_) {
    return transfer_->space();
  }
  Reach target = region_part();
  const bool is_checked = needs_check(target);
  return writer_.space(std::move(target), is_checked);
}

bool Passage::placed(std::size_t count) noexcept {
  const bool taken = transfer_ ? transfer_->placed(count) : writer_.placed(count);
  if (taken) {
    advance(count);
  } else if (!transfer_) {
    failure_ = Obstacle::memory_fault;
  }
  return taken;
}

bool Passage::write(Bytes bytes) {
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
