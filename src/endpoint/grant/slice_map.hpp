#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "util/recycler.hpp"

namespace verbline::detail {

/// The bytes from `start` in a grant or a lease, which are `size` bytes at `offset` in one of the
/// grant's regions.
struct Slice {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
};

/// Maps the offsets of a grant or a lease to its regions.
class SliceMap {
 public:
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] std::span<const Slice> slices() const noexcept { return slices_; }

  void reserve(std::size_t count) { slices_.reserve(count); }

  /// Adds bytes at the end, and joins them to the last slice if they continue it.
  void append(std::uint64_t region, std::uint64_t offset, std::uint64_t size) {
    if (!slices_.empty() && slices_.back().region == region &&
        slices_.back().offset + slices_.back().size == offset) {
      slices_.back().size += size;
    } else if (size != 0) {
      slices_.push_back({.start = size_, .size = size, .region = region, .offset = offset});
    }
    size_ += size;
  }

  /// Up to `limit` bytes from `start`, as far as they lie in one slice. `start` is less than
  /// `size()`.
  [[nodiscard, gnu::always_inline]] Slice at(std::uint64_t start,
                                             std::uint64_t limit) const noexcept {
    // Most accesses are in the slice of the last access, or in the next slice.
    if (!holds(last_, start)) {
      last_ = holds(last_ + 1, start) ? last_ + 1 : search(start);
    }
    const Slice& whole = slices_[last_];
    const std::uint64_t skipped = start - whole.start;
    return {.start = start,
            .size = std::min(limit, whole.size - skipped),
            .region = whole.region,
            .offset = whole.offset + skipped};
  }

 private:
  [[nodiscard, gnu::noinline]] std::size_t search(std::uint64_t start) const noexcept {
    return static_cast<std::size_t>(std::ranges::upper_bound(slices_, start, {}, &Slice::start) -
                                    slices_.begin() - 1);
  }

  [[nodiscard]] bool holds(std::size_t index, std::uint64_t start) const noexcept {
    return index < slices_.size() && start - slices_[index].start < slices_[index].size;
  }

  std::vector<Slice, RecyclingAllocator<Slice>> slices_;
  std::uint64_t size_ = 0;
  /// The index of the slice that `at` last found. The worker lock guards it.
  mutable std::size_t last_ = 0;
};

}  // namespace verbline::detail
