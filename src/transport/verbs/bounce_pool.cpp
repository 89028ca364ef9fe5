#include "transport/verbs/bounce_pool.hpp"

namespace verbline::detail::verbs {

void BouncePool::grow(std::size_t count) {
  const ib::RegisteredBuffer& slab = slabs_.emplace_back(*pd_, count * segment_size);
  free_.reserve(size() + count);
  for (std::size_t index = 0; index < count; ++index) {
    buffers_.push_back(
        {.data = slab.bytes().data() + (index * segment_size), .lkey = slab.lkey(), .size = 0});
    give(buffers_.back());
  }
}

}  // namespace verbline::detail::verbs
