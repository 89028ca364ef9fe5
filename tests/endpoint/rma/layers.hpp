#pragma once

#include <algorithm>
#include <deque>
#include <span>
#include <vector>

#include "support/fixture.hpp"

namespace verbline::test {

/// One grant of the route's backing, over regions that start out blank.
struct Layers {
  Layers(Worker& owner, const Route& route, const std::vector<std::size_t>& sizes,
         Access access = Access::read | Access::write) {
    for (const std::size_t each : sizes) {
      regions.push_back(route.backing == Backing::registered
                            ? owner.context().register_memory(own.emplace_back(each))
                            : owner.context().allocate(each));
      fill_blank(regions.back().bytes());
      size += each;
    }
    grant = owner.grant(regions, access, {.strict = route.backing == Backing::strict});
  }

  /// A copy of the regions, one after the other.
  [[nodiscard]] Buffer contents() const {
    Buffer all;
    for (const Region& region : regions) {
      all.insert(all.end(), region.bytes().begin(), region.bytes().end());
    }
    return all;
  }

  void fill(Bytes all) const {
    for (const Region& region : regions) {
      std::ranges::copy(all.first(region.size()), region.data());
      all = all.subspan(region.size());
    }
  }

  std::deque<Buffer> own;
  std::vector<Region> regions;
  std::size_t size = 0;
  Grant grant;
};

/// What `size` blank bytes hold after `data` has been written to `ranges`, in order.
inline Buffer scattered(std::size_t size, std::span<const ByteRange> ranges, Bytes data) {
  Buffer all = blank(size);
  for (const ByteRange& range : ranges) {
    std::ranges::copy(data.first(range.size), all.data() + range.offset);
    data = data.subspan(range.size);
  }
  return all;
}

}  // namespace verbline::test
