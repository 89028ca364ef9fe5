#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "ib/mr_table.hpp"
#include "memory/region_index.hpp"
#include "transport/verbs/provider.hpp"

namespace verbline::detail::verbs {

/// Caches an MR for each of the context's `Region`s that a transfer has used. A region is
/// registered when a buffer in it is first used, and deregistered by the thread that destroys the
/// region. No other memory is cached, so no lkey can go stale.
class RegionMrCache : NonMovable {
 public:
  RegionMrCache(std::shared_ptr<const ib::Pd> pd, std::shared_ptr<RegionIndex> regions)
      : mrs_(std::make_shared<ib::MrTable>(std::move(pd))), regions_(std::move(regions)) {}
  ~RegionMrCache() { clear(); }

  /// The lkey for `buffer`. Nothing if `buffer` is in no region, or in a region that cannot be
  /// registered. The call in which the registration fails throws the reason instead.
  std::optional<std::uint32_t> find(Bytes buffer, bool writable);

  void clear() noexcept;

 private:
  struct Entry {
    Bytes bytes;
    /// Destroying the region revokes this, which deregisters the MR.
    std::shared_ptr<AccessRight> right;
    std::optional<std::uint32_t> lkey;
  };

  std::optional<std::uint32_t> add(const std::shared_ptr<RegionState>& region);

  std::shared_ptr<ib::MrTable> mrs_;
  std::shared_ptr<RegionIndex> regions_;
  std::multimap<const std::byte*, Entry> entries_;
};

}  // namespace verbline::detail::verbs
