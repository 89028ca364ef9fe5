#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "ib/ibv_context.hpp"
#include "transport/verbs/provider.hpp"

namespace verbline::detail::verbs {

/// The local keys of a context's regions. A region is registered when a buffer in it is first used,
/// and deregistered when it is destroyed, on whichever thread. No other memory is remembered, so no
/// key can go stale.
class RegionKeys : NonMovable {
 public:
  RegionKeys(const IbvContext& ibv, const Pd& domain, std::shared_ptr<RegionIndex> regions) noexcept
      : ibv_(&ibv), domain_(&domain), regions_(std::move(regions)) {}
  ~RegionKeys() { clear(); }

  /// Nothing if `buffer` is in no region, or that cannot be registered. The first time that it
  /// cannot, this throws the reason.
  std::optional<std::uint32_t> find(Bytes buffer, bool writable);

  void clear() noexcept;

 private:
  struct Known {
    Bytes bytes;
    std::shared_ptr<AccessRight> right;
    std::optional<std::uint32_t> key;
  };

  std::optional<std::uint32_t> add(const std::shared_ptr<RegionState>& region);

  const IbvContext* ibv_;
  const Pd* domain_;
  std::shared_ptr<RegionIndex> regions_;
  std::multimap<const std::byte*, Known> known_;
  ForkGeneration generation_;
};

}  // namespace verbline::detail::verbs
