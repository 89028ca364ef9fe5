#include "memory/region_index.hpp"

#include <algorithm>

#include "memory/region_state.hpp"
#include "util/os/fork_gate.hpp"

namespace verbline::detail {

class RegionIndex::Lock {
 public:
  explicit Lock(std::mutex& mutex) : lock_(mutex) {}

 private:
  NoFork no_fork_{NoFork::During::resource_change};
  std::lock_guard<std::mutex> lock_;
};

void RegionIndex::add(const std::shared_ptr<RegionState>& region) {
  const Lock lock(mutex_);
  regions_.emplace(region->bytes().data(), region);
}

void RegionIndex::remove(const RegionState& region) noexcept {
  const Lock lock(mutex_);
  const auto [first, last] = regions_.equal_range(region.bytes().data());
  const auto position =
      std::find_if(first, last, [&](const auto& each) { return each.second.get() == &region; });
  if (position != last) {
    regions_.erase(position);
  }
}

std::shared_ptr<RegionState> RegionIndex::find(Bytes buffer, bool writable) const {
  const Lock lock(mutex_);
  const auto* found = find_enclosing(regions_, buffer.data(), [&](const auto& region) {
    return encloses(region->bytes(), buffer) && !(writable && region->is_read_only());
  });
  return found != nullptr ? *found : nullptr;
}

std::shared_ptr<RegionState> RegionIndex::find_shareable(Bytes buffer) const {
  const Lock lock(mutex_);
  const auto* found = find_enclosing(regions_, buffer.data(), [&](const auto& region) {
    return encloses(region->bytes(), buffer) && region->file();
  });
  return found != nullptr ? *found : nullptr;
}

}  // namespace verbline::detail
