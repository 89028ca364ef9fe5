#include "endpoint/grant/grant_table.hpp"

#include <algorithm>

#include "endpoint/frames.hpp"
#include "endpoint/grant/grant_state.hpp"

namespace verbline::detail {

std::uint64_t GrantTable::next_lease_block() noexcept {
  return first_lease_block | (++lease_blocks_ * leases_per_block);
}

void GrantTable::attach(GrantBase& grant) noexcept { attached_.push_back(grant); }

void GrantTable::add(GrantState& grant) {
  const std::lock_guard lock(mutex_);
  by_id_.emplace(grant.id(), &grant);
}

void GrantTable::remove(std::uint64_t id) noexcept {
  const std::lock_guard lock(mutex_);
  by_id_.erase(id);
}

GrantState* GrantTable::find(std::uint64_t id) const noexcept {
  const auto found = by_id_.find(id);
  return found != by_id_.end() && !found->second->right()->is_revoked() ? found->second : nullptr;
}

std::optional<GrantCredentials> GrantTable::credentials_for(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const GrantState* grant = find(id);
  if (grant == nullptr) {
    return std::nullopt;
  }
  return GrantCredentials{.secret = grant->data().secret,
                          .allow_messages = grant->data().allow_messages};
}

std::vector<GrantMetrics> GrantTable::metrics() const {
  std::vector<GrantMetrics> all;
  for (const auto& [id, grant] : by_id_) {
    if (!grant->right()->is_revoked()) {
      all.push_back({.id = id,
                     .name = grant->name(),
                     .size = grant->data().size,
                     .counters = grant->memory()->share().counters});
    }
  }
  std::ranges::sort(all, {}, &GrantMetrics::id);
  return all;
}

void GrantTable::close_all() noexcept {
  while (GrantBase* grant = attached_.first()) {
    grant->close(Errc::closed);
  }
}

}  // namespace verbline::detail
