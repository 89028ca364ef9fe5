#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <verbline/bytes.hpp>

namespace verbline::detail {

class RegionState;

/// Searches the last few entries of `by_start` that start at or before `address`, and returns the
/// first value for which `holds` is true, or null. Regions may overlap, so the nearest entry is not
/// always the right one.
template <class Map, class Holds>
const typename Map::mapped_type* find_enclosing(const Map& by_start, const std::byte* address,
                                                const Holds& holds) {
  constexpr int max_candidates = 8;
  auto position = by_start.upper_bound(address);
  for (int tried = 0; tried < max_candidates && position != by_start.begin(); ++tried) {
    if (holds((--position)->second)) {
      return &position->second;
    }
  }
  return nullptr;
}

inline bool encloses(Bytes whole, Bytes part) noexcept {
  const auto offset = reinterpret_cast<std::uintptr_t>(part.data()) -
                      reinterpret_cast<std::uintptr_t>(whole.data());
  return offset <= whole.size() && part.size() <= whole.size() - offset;
}

/// Finds a context's regions by address. A region is removed before its memory can be freed, so the
/// index is never stale. Safe to use from any thread.
class RegionIndex {
 public:
  void add(const std::shared_ptr<RegionState>& region);
  void remove(const RegionState& region) noexcept;

  /// A region that contains all of `buffer` and, with `writable`, is not read-only. Null if there
  /// is no such region.
  [[nodiscard]] std::shared_ptr<RegionState> find(Bytes buffer, bool writable) const;

  /// A region that contains all of `buffer` and has a memfd, or null.
  [[nodiscard]] std::shared_ptr<RegionState> find_shareable(Bytes buffer) const;

 private:
  /// Holds the mutex, and keeps a forked child from inheriting it locked.
  class Lock;

  mutable std::mutex mutex_;
  std::multimap<const std::byte*, std::shared_ptr<RegionState>> regions_;
};

}  // namespace verbline::detail
