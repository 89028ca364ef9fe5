#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "ib/ibv_qp.hpp"
#include "transport/verbs/provider.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail::verbs {

/// A registered buffer of `segment_size` bytes.
struct BounceBuffer {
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
class BouncePool : NonMovable {
 public:
  BouncePool(const IbvContext& ibv, const Pd& domain) noexcept : ibv_(&ibv), domain_(&domain) {}

  [[nodiscard]] std::size_t size() const noexcept { return segments_.size(); }
  [[nodiscard]] std::size_t free_count() const noexcept { return free_.size(); }

  void grow(std::size_t count);

  /// One is free.
  BounceBuffer& take() noexcept {
    BounceBuffer& segment = *free_.back();
    free_.pop_back();
    segment.size = 0;
    return segment;
  }
  void give(BounceBuffer& segment) noexcept { free_.push_back(&segment); }

 private:
  struct Slab {
    Mapping memory;
    Mr key;
  };

  const IbvContext* ibv_;
  const Pd* domain_;
  std::vector<Slab> slabs_;
  std::deque<BounceBuffer> segments_;
  std::vector<BounceBuffer*> free_;
};

}  // namespace verbline::detail::verbs
