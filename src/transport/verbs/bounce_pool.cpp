#include "transport/verbs/bounce_pool.hpp"

#include <utility>

namespace verbline::detail::verbs {

void BouncePool::grow(std::size_t count) {
  Slab slab{.memory = Mapping::anonymous(count * segment_size), .key = nullptr};
  std::byte* start = slab.memory.data();
  slab.key = ibv_->register_memory(*domain_, {start, slab.memory.size()}, IBV_ACCESS_LOCAL_WRITE);
  const std::uint32_t key = slab.key->lkey;
  slabs_.push_back(std::move(slab));
  free_.reserve(size() + count);
  for (std::size_t index = 0; index < count; ++index) {
    segments_.push_back({.data = start + (index * segment_size), .key = key, .size = 0});
    give(segments_.back());
  }
}

}  // namespace verbline::detail::verbs
