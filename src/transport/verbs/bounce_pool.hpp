#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "ib/registered_buffer.hpp"
#include "transport/verbs/provider.hpp"

namespace verbline::detail::verbs {

/// A registered buffer of `segment_size` bytes. It holds one segment, or a copy of unregistered
/// memory for a short RDMA read or write.
struct BounceBuffer {
  [[nodiscard]] Bytes bytes() const noexcept { return {data, size}; }
  [[nodiscard]] LocalBuffer sge(std::size_t length) const noexcept {
    return {address_of(data), static_cast<std::uint32_t>(length), lkey};
  }

  std::byte* data = nullptr;
  std::uint32_t lkey = 0;
  /// The bytes in use.
  std::uint32_t size = 0;
};

/// A pool of bounce buffers. It grows on request, and never shrinks.
class BouncePool : NonMovable {
 public:
  explicit BouncePool(const ib::Pd& pd) noexcept : pd_(&pd) {}

  [[nodiscard]] std::size_t size() const noexcept { return buffers_.size(); }
  [[nodiscard]] std::size_t free_count() const noexcept { return free_.size(); }

  void grow(std::size_t count);

  /// `free_count` must not be zero.
  BounceBuffer& take() noexcept {
    BounceBuffer& buffer = *free_.back();
    free_.pop_back();
    buffer.size = 0;
    return buffer;
  }
  void give(BounceBuffer& buffer) noexcept { free_.push_back(&buffer); }

 private:
  const ib::Pd* pd_;
  std::deque<ib::RegisteredBuffer> slabs_;
  std::deque<BounceBuffer> buffers_;
  std::vector<BounceBuffer*> free_;
};

}  // namespace verbline::detail::verbs
