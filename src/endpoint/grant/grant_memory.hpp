#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>
#include <verbline/counters.hpp>

#include "endpoint/grant/slice_map.hpp"
#include "memory/access_right.hpp"
#include "memory/copy_policy.hpp"

namespace verbline::detail {

/// The part of one region that a grant covers.
struct GrantedRegion {
  /// Access the memory only while the right of the grant, or of a lease, is pinned.
  [[nodiscard]] MutableBytes bytes() const noexcept { return state->bytes().subspan(offset, size); }
  [[nodiscard]] Buffer buffer() const noexcept {
    return {bytes().data(), size, state->file() ? MemoryKind::memfd : MemoryKind::host, true};
  }

  std::shared_ptr<RegionState> state;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  MappingInfo mapping_info{};
};

/// What a grant shares with its leases.
struct GrantShare {
  /// Empty for a grant of an mkey.
  std::vector<GrantedRegion> regions;
  Access rights = Access::none;
  /// Whether peers may access the memory only in frames.
  bool is_strict = false;
  GrantCounters counters{};
};

/// Where the bytes of a grant or of a lease are. It needs the worker lock.
class GrantMemory final : public ScatteredMemory, NonMovable {
 public:
  /// All of the regions of `share`.
  explicit GrantMemory(GrantShare share);

  /// `ranges` of `whole`, which has them all.
  GrantMemory(const GrantMemory& whole, std::span<const ByteRange> ranges);

  [[nodiscard]] GrantShare& share() const noexcept { return *share_; }
  [[nodiscard]] const SliceMap& map() const noexcept { return map_; }
  [[nodiscard]] GrantedRegion& region_of(const Slice& slice) const noexcept {
    return share_->regions[slice.region];
  }

  /// Whether every region has a memfd. The grant must be pinned.
  [[nodiscard]] bool is_all_allocated() const noexcept;

  [[nodiscard]] bool contains(std::uint64_t address, std::uint64_t size) noexcept override;

 private:
  void sort_by_address();

  std::shared_ptr<GrantShare> share_;
  SliceMap map_;
  /// The ranges of addresses, in order and with gaps between them. It is filled on first use.
  std::vector<ByteRange> by_address_;
};

}  // namespace verbline::detail
