#include "endpoint/grant/grant_memory.hpp"

#include <algorithm>
#include <utility>

#include "util/iovec.hpp"

namespace verbline::detail {

GrantMemory::GrantMemory(GrantShare share)
    : share_(std::make_shared<GrantShare>(std::move(share))) {
  map_.reserve(share_->regions.size());
  for (std::size_t index = 0; index < share_->regions.size(); ++index) {
    map_.append(index, 0, share_->regions[index].size);
  }
}

GrantMemory::GrantMemory(const GrantMemory& whole, std::span<const ByteRange> ranges)
    : share_(whole.share_) {
  map_.reserve(ranges.size());
  for (const ByteRange& range : ranges) {
    for (std::uint64_t done = 0; done != range.size;) {
      const Slice slice = whole.map_.at(range.offset + done, range.size - done);
      map_.append(slice.region, slice.offset, slice.size);
      done += slice.size;
    }
  }
}

bool GrantMemory::is_all_allocated() const noexcept {
  return std::ranges::all_of(share_->regions, [](const GrantedRegion& region) {
    return static_cast<bool>(region.state->file());
  });
}

void GrantMemory::sort_by_address() {
  std::vector<ByteRange> all;
  all.reserve(map_.slices().size());
  for (const Slice& slice : map_.slices()) {
    all.push_back({address_of(region_of(slice).bytes().data()) + slice.offset, slice.size});
  }
  std::ranges::sort(all, {}, &ByteRange::offset);
  for (const ByteRange& range : all) {
    if (by_address_.empty() || range.offset > by_address_.back().offset + by_address_.back().size) {
      by_address_.push_back(range);
    } else {
      ByteRange& last = by_address_.back();
      last.size = std::max(last.size, range.offset + range.size - last.offset);
    }
  }
}

bool GrantMemory::contains(std::uint64_t address, std::uint64_t size) noexcept {
  if (by_address_.empty()) {
    sort_by_address();
  }
  const auto next = std::ranges::upper_bound(by_address_, address, {}, &ByteRange::offset);
  return next != by_address_.begin() && end_of(address, size) <= next[-1].offset + next[-1].size;
}

}  // namespace verbline::detail
