#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "backends/verbs/rc_pair.hpp"
#include "base/mapping.hpp"

namespace verbline::detail::verbs {

/// A registered buffer of `segment_size` bytes.
struct Segment {
  [[nodiscard]] Bytes bytes() const noexcept { return {data, size}; }
  [[nodiscard]] LocalBuffer buffer(std::size_t length) const noexcept {
    return {address_of(data), static_cast<std::uint32_t>(length), key};
  }

  std::byte* data = nullptr;
  std::uint32_t key = 0;
  /// How many bytes it holds.
  std::uint32_t size = 0;
};

/// Segments for one purpose. It grows on request, and never shrinks.
class SegmentPool : Pinned {
 public:
  SegmentPool(const Adapter& adapter, const Pd& domain) noexcept
      : adapter_(&adapter), domain_(&domain) {}

  [[nodiscard]] std::size_t size() const noexcept { return segments_.size(); }
  [[nodiscard]] std::size_t free_count() const noexcept { return free_.size(); }

  void grow(std::size_t count);

  /// One is free.
  Segment& take() noexcept {
    Segment& segment = *free_.back();
    free_.pop_back();
    segment.size = 0;
    return segment;
  }
  void give(Segment& segment) noexcept { free_.push_back(&segment); }

 private:
  struct Slab {
    Mapping memory;
    Mr key;
  };

  const Adapter* adapter_;
  const Pd* domain_;
  std::vector<Slab> slabs_;
  std::deque<Segment> segments_;
  std::vector<Segment*> free_;
};

}  // namespace verbline::detail::verbs
