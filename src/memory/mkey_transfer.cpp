#include "memory/mkey_transfer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace verbline::detail {

MkeyTransfer::MkeyTransfer(std::shared_ptr<MkeyState> mkey, Way way, const Extent& extent)
    : mkey_(std::move(mkey)),
      settings_(mkey_->settings()),
      way_(way),
      cursor_(settings_->layout, extent.memory.offset),
      memory_left_(extent.memory.length),
      wire_left_(extent.wire.length) {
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
  return size.has_value();
}

bool MkeyTransfer::refill() noexcept {
  const Reach part = next(Pipeline::piece);
  std::size_t written = 0;
  if (!part || !transform(part.bytes, workshop_->output.data(), written)) {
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
      if (!part) {
        return false;
      }
      count = part.bytes.size();
      std::memmove(out.data(), part.bytes.data(), count);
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

MutableBytes MkeyTransfer::space() noexcept {
  if (workshop_ != nullptr) {
    return MutableBytes(workshop_->input).first(std::min(wire_left_, Pipeline::piece));
  }
  Reach part = next(UINT64_MAX);
  held_ = std::move(part.pin);
  return part.bytes;
}

bool MkeyTransfer::placed(std::size_t count) noexcept {
  wire_left_ -= count;
  if (workshop_ == nullptr) {
    held_ = Permit::Pin();
    advance(count);
    return true;
  }
  const Bytes in = Bytes(workshop_->input).first(count);
  const std::uint64_t most = std::min(memory_left_, Pipeline::most_output(count));
  std::size_t written = 0;
  const Reach part = next(most);
  if (!part) {
    return false;
  }
  // A peer may have the memory mapped, and must not watch the cipher at work.
  if (part.bytes.size() != most || settings_->recipe.cipher) {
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
    if (!part) {
      return false;
    }
    std::memcpy(part.bytes.data(), bytes.data(), part.bytes.size());
    advance(part.bytes.size());
    bytes = bytes.subspan(part.bytes.size());
  }
  return true;
}

}  // namespace verbline::detail
