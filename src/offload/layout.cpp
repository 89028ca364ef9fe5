#include "offload/layout.hpp"

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

std::uint64_t stride_of(const InterleavedEntry& entry) noexcept {
  return std::uint64_t{entry.first.length} + entry.skip;
}

}  // namespace

Layout::Layout(std::span<const LocalBuffer> list) {
  for (const LocalBuffer& buffer : list) {
    add({.first = buffer});
  }
}

Layout::Layout(std::span<const InterleavedEntry> entries, std::uint32_t rounds)
    : rounds_(rounds), interleaved_(true) {
  if (rounds == 0) {
    throw Error(Errc::invalid_argument, "repeat_count is zero");
  }
  for (const InterleavedEntry& entry : entries) {
    // A card has 16 bits for the stride, and its driver silently truncates a larger value.
    if (stride_of(entry) > UINT16_MAX) {
      throw make_error(Errc::invalid_argument,
                       "interleaved[{}] has the length {} and the skip {}, and the most for both "
                       "together is 65535",
                       entries_.size(), entry.first.length, entry.skip);
    }
    add(entry);
  }
}

void Layout::add(const InterleavedEntry& entry) {
  if (entry.first.length == 0) {
    throw make_error(Errc::invalid_argument, "{}[{}] has the length zero", name(), entries_.size());
  }
  entries_.push_back(entry);
  round_size_ += entry.first.length;
}

Layout::Run Layout::extent_of(const InterleavedEntry& entry) const noexcept {
  return {.key = entry.first.key,
          .address = entry.first.address,
          .length = (rounds_ * stride_of(entry)) - entry.skip};
}

Layout::Cursor::Cursor(const Layout& layout, std::uint64_t offset) noexcept
    : layout_(&layout), round_(offset / layout.round_size_), offset_(offset % layout.round_size_) {
  while (offset_ >= layout.entries_[index_].first.length) {
    offset_ -= layout.entries_[index_++].first.length;
  }
}

Layout::Run Layout::Cursor::run() const noexcept {
  const LocalBuffer& first = entry().first;
  return {.key = first.key,
          .address = first.address + (round_ * stride_of(entry())) + offset_,
          .length = first.length - offset_};
}

void Layout::Cursor::advance(std::uint64_t count) noexcept {
  offset_ += count;
  if (offset_ < entry().first.length) {
    return;
  }
  offset_ = 0;
  if (++index_ == layout_->entries_.size()) {
    index_ = 0;
    ++round_;
  }
}

}  // namespace verbline::detail
