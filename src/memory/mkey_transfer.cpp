#include "memory/mkey_transfer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace verbline::detail {

MkeyTransfer::MkeyTransfer(std::shared_ptr<MkeyState> mkey, Way way, const Extent& extent,
                           OnBadSignature on_bad_signature)
    : mkey_(std::move(mkey)),
      settings_(mkey_->settings()),
      way_(way),
      cursor_(settings_->layout, extent.memory.offset),
      memory_left_(extent.memory.length),
      wire_left_(extent.wire.length),
      on_bad_signature_(on_bad_signature) {
  if (!settings_->recipe.is_plain()) {
    workshop_ = std::make_unique<Workshop>(settings_->recipe, way, extent);
  }
}

Reach MkeyTransfer::next(std::uint64_t limit) const noexcept {
  if (mkey_->settings() != settings_) {
    return {};
  }
  Layout::Run run = cursor_.run();
  run.length = std::min({run.length, memory_left_, limit});
  return mkey_->reach(run, way_);
}

bool MkeyTransfer::needs_check(const Reach& part) noexcept {
  const bool continues = part.memory == recent_[0] || part.memory == recent_[1];
  if (!continues) {
    recent_ = {part.memory, recent_[0]};
  }
  return mkey_->needs_check(
      part, {.size = memory_left_, .writes = way_ == Way::to_memory, .continues = continues});
}

bool MkeyTransfer::copy(const Reach& part, std::byte* to, Bytes from) noexcept {
  if (needs_check(part)) {
    return checked_copy(to, from) || fail(Obstacle::memory_fault);
  }
  std::memmove(to, from.data(), from.size());
  return true;
}

bool MkeyTransfer::fail(Obstacle why) noexcept {
  failure_ = why;
  return false;
}

void MkeyTransfer::advance(std::size_t count) noexcept {
  cursor_.advance(count);
  memory_left_ -= count;
}

bool MkeyTransfer::transform(Bytes in, std::byte* out, std::size_t& written) noexcept {
  const std::optional<std::size_t> size = workshop_->pipeline.run(in, out);
  written = size.value_or(0);
  if (const auto error = workshop_->pipeline.error();
      error && !std::exchange(has_signature_error_, true)) {
    mkey_->note(*error);
  }
  if (has_signature_error_ && on_bad_signature_ == OnBadSignature::fail) {
    return fail(Obstacle::bad_signature);
  }
  return size.has_value();
}

bool MkeyTransfer::refill() noexcept {
  const Reach part = next(Pipeline::piece);
  if (!part) {
    return false;
  }
  Bytes in = part.bytes;
  if (needs_check(part)) {
    if (!checked_copy(workshop_->input.data(), in)) {
      return fail(Obstacle::memory_fault);
    }
    in = Bytes(workshop_->input).first(in.size());
  }
  std::size_t written = 0;
  if (!transform(in, workshop_->output.data(), written)) {
    return false;
  }
  advance(part.bytes.size());
  unread_ = {workshop_->output.data(), written};
  return true;
}

bool MkeyTransfer::read(MutableBytes out) noexcept {
  while (!out.empty()) {
    std::size_t count = 0;
    if (workshop_ == nullptr) {
      const Reach part = next(out.size());
      if (!part || !copy(part, out.data(), part.bytes)) {
        return false;
      }
      count = part.bytes.size();
      advance(count);
    } else {
      if (unread_.empty() ? !refill() : mkey_->settings() != settings_) {
        return false;
      }
      count = std::min(out.size(), unread_.size());
      std::memcpy(out.data(), unread_.data(), count);
      unread_ = unread_.subspan(count);
    }
    out = out.subspan(count);
  }
  return true;
}

MutableBytes MkeyTransfer::space() {
  if (workshop_ != nullptr) {
    return MutableBytes(workshop_->input).first(std::min(wire_left_, Pipeline::piece));
  }
  Reach part = next(UINT64_MAX);
  const bool is_checked = part && needs_check(part);
  return writer_.space(std::move(part), is_checked);
}

bool MkeyTransfer::placed(std::size_t count) noexcept {
  wire_left_ -= count;
  if (workshop_ == nullptr) {
    advance(count);
    return writer_.placed(count) || fail(Obstacle::memory_fault);
  }
  const Bytes in = Bytes(workshop_->input).first(count);
  const std::uint64_t most = std::min(memory_left_, Pipeline::most_output(count));
  std::size_t written = 0;
  const Reach part = next(most);
  if (!part) {
    return false;
  }
  // A peer may have the memory mapped, and must not watch the cipher at work. And a damaged block
  // that fails its transfer must not be stored with a field that is right.
  const Recipe& recipe = settings_->recipe;
  const bool may_fail =
      on_bad_signature_ == OnBadSignature::fail && recipe.signature && recipe.signature->wire;
  if (part.bytes.size() != most || recipe.cipher || may_fail || needs_check(part)) {
    return transform(in, workshop_->output.data(), written) &&
           scatter({workshop_->output.data(), written});
  }
  const bool transformed = transform(in, part.bytes.data(), written);
  advance(written);
  return transformed;
}

bool MkeyTransfer::scatter(Bytes bytes) noexcept {
  while (!bytes.empty()) {
    const Reach part = next(bytes.size());
    if (!part || !copy(part, part.bytes.data(), bytes.first(part.bytes.size()))) {
      return false;
    }
    advance(part.bytes.size());
    bytes = bytes.subspan(part.bytes.size());
  }
  return true;
}

}  // namespace verbline::detail
