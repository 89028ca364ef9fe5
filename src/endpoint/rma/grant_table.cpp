#include "endpoint/rma/grant_table.hpp"

#include "endpoint/rma/grant_state.hpp"

namespace verbline::detail {

std::uint64_t GrantTable::add(GrantState& grant) {
  const std::lock_guard lock(mutex_);
  by_id_.emplace(++last_id_, &grant);
  attached_.push_back(grant);
  return last_id_;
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

void GrantTable::close_all() noexcept {
  while (GrantState* grant = attached_.first()) {
    grant->close(Errc::closed);
  }
}

}  // namespace verbline::detail
