#include "memory/mkey_transfer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "util/os/checked_copy.hpp"

namespace verbline::detail {

MkeyTransfer::MkeyTransfer(std::shared_ptr<MkeyState> mkey, TransformDirection direction,
                           const Extent& extent, OnBadSignature on_bad_signature)
    : mkey_(std::move(mkey)),
      settings_(mkey_->settings()),
      direction_(direction),
      cursor_(settings_->layout, extent.memory.offset),
      memory_left_(extent.memory.length),
      wire_left_(extent.wire.length),
      on_bad_signature_(on_bad_signature) {
  if (!settings_->attrs.is_plain()) {
    scratch_ = std::make_unique<Scratch>(settings_->attrs, direction, extent);
  }
}

PinnedSpan MkeyTransfer::pin_next(std::uint64_t limit) const noexcept {
  if (mkey_->settings() != settings_) {
    return {};
  }
  Layout::Run run = cursor_.run();
  run.length = std::min({run.length, memory_left_, limit});
  return mkey_->pin(run, direction_);
}

bool MkeyTransfer::needs_check(const PinnedSpan& part) noexcept {
  const bool continues = part.memory == recent_regions_[0] || part.memory == recent_regions_[1];
  if (!continues) {
    recent_regions_ = {part.memory, recent_regions_[0]};
  }
  return mkey_->needs_check(part, {.size = memory_left_,
                                   .writes = direction_ == TransformDirection::to_memory,
                                   .continues = continues});
}

bool MkeyTransfer::copy(const PinnedSpan& part, std::byte* to, Bytes from) noexcept {
  if (needs_check(part)) {
    return checked_copy(to, from) || fail(MkeyStatus::memory_fault);
  }
  std::memmove(to, from.data(), from.size());
  return true;
}

bool MkeyTransfer::fail(MkeyStatus status) noexcept {
  failure_ = status;
  return false;
}

void MkeyTransfer::advance(std::size_t count) noexcept {
  cursor_.advance(count);
  memory_left_ -= count;
}

bool MkeyTransfer::transform(Bytes in, std::byte* out, std::size_t& written) noexcept {
  const std::optional<std::size_t> size = scratch_->pipeline.run(in, out);
  written = size.value_or(0);
  if (const auto error = scratch_->pipeline.error();
      error && !std::exchange(has_signature_error_, true)) {
    mkey_->record_error(*error);
  }
  if (has_signature_error_ && on_bad_signature_ == OnBadSignature::fail) {
    return fail(MkeyStatus::bad_signature);
  }
  return size.has_value();
}

bool MkeyTransfer::refill() noexcept {
  const PinnedSpan part = pin_next(Pipeline::piece);
  if (!part) {
    return false;
  }
  Bytes in = part.bytes;
  if (needs_check(part)) {
    if (!checked_copy(scratch_->input.data(), in)) {
      return fail(MkeyStatus::memory_fault);
    }
    in = Bytes(scratch_->input).first(in.size());
  }
  std::size_t written = 0;
  if (!transform(in, scratch_->output.data(), written)) {
    return false;
  }
  advance(part.bytes.size());
  pending_output_ = {scratch_->output.data(), written};
  return true;
}

bool MkeyTransfer::read(MutableBytes out) noexcept {
  while (!out.empty()) {
    std::size_t count = 0;
    if (scratch_ == nullptr) {
      const PinnedSpan part = pin_next(out.size());
      if (!part || !copy(part, out.data(), part.bytes)) {
        return false;
      }
      count = part.bytes.size();
      advance(count);
    } else {
      if (pending_output_.empty() ? !refill() : mkey_->settings() != settings_) {
        return false;
      }
      count = std::min(out.size(), pending_output_.size());
      std::memcpy(out.data(), pending_output_.data(), count);
      pending_output_ = pending_output_.subspan(count);
    }
    out = out.subspan(count);
  }
  return true;
}

MutableBytes MkeyTransfer::space() noexcept {
  if (scratch_ != nullptr) {
    return MutableBytes(scratch_->input).first(std::min(wire_left_, Pipeline::piece));
  }
  PinnedSpan part = pin_next(UINT64_MAX);
  is_room_checked_ = part && needs_check(part);
  room_pin_ = std::move(part.pin);
  return part.bytes;
}

bool MkeyTransfer::placed(std::size_t count) noexcept {
  wire_left_ -= count;
  if (scratch_ == nullptr) {
    room_pin_ = AccessRight::Pin();
    advance(count);
    return true;
  }
  const Bytes in = Bytes(scratch_->input).first(count);
  const std::uint64_t max_output_size = std::min(memory_left_, Pipeline::max_output(count));
  std::size_t written = 0;
  const PinnedSpan part = pin_next(max_output_size);
  if (!part) {
    return false;
  }
  // Transform straight into the region only where that is safe. A peer may have the memory mapped,
  // and must not see the cipher's intermediate values. And a damaged block that fails the transfer
  // must not be stored with a valid signature field.
  const TransformAttrs& attrs = settings_->attrs;
  const bool may_fail =
      on_bad_signature_ == OnBadSignature::fail && attrs.signature && attrs.signature->wire;
  if (part.bytes.size() != max_output_size || attrs.cipher || may_fail || needs_check(part)) {
    return transform(in, scratch_->output.data(), written) &&
           scatter({scratch_->output.data(), written});
  }
  const bool transformed = transform(in, part.bytes.data(), written);
  advance(written);
  return transformed;
}

bool MkeyTransfer::scatter(Bytes bytes) noexcept {
  while (!bytes.empty()) {
    const PinnedSpan part = pin_next(bytes.size());
    if (!part || !copy(part, part.bytes.data(), bytes.first(part.bytes.size()))) {
      return false;
    }
    advance(part.bytes.size());
    bytes = bytes.subspan(part.bytes.size());
  }
  return true;
}

}  // namespace verbline::detail
