#include "transport/verbs/region_keys.hpp"

#include <utility>

namespace verbline::detail::verbs {
namespace {

/// Its access right closes it once, under a mutex.
class Registration final : public KeyIssuer {
 public:
  explicit Registration(Mr region) noexcept : region_(std::move(region)) {}

  void close_key(std::uint64_t /*key*/) noexcept override { region_.reset(); }
  [[nodiscard]] bool is_defunct() const noexcept override { return false; }

 private:
  Mr region_;
};

}  // namespace

std::optional<std::uint32_t> RegionKeys::find(Bytes buffer, bool writable) {
  const Known* known = find_enclosing(known_, buffer.data(), [&](const Known& each) {
    return encloses(each.bytes, buffer) &&
           each.right->check(writable ? Access::write : Access::read, 0, 0) ==
               AccessStatus::allowed;
  });
  if (known != nullptr) {
    return known->key;
  }
  const std::shared_ptr<RegionState> region = regions_->find(buffer, writable);
  return region != nullptr ? add(region) : std::nullopt;
}

std::optional<std::uint32_t> RegionKeys::add(const std::shared_ptr<RegionState>& region) {
  std::erase_if(known_, [](const auto& each) { return each.second.right->is_settled(); });
  const Bytes bytes = region->bytes();
  const bool writable = !region->is_read_only();
  const auto right = AccessRight::create(
      region, 0,
      {.size = bytes.size(), .rights = writable ? Access::read | Access::write : Access::read});
  Known& known =
      known_.emplace(bytes.data(), Known{.bytes = bytes, .right = right, .key = {}})->second;
  if (const AccessRight::Pin pin{*right}) {
    Mr key =
        ibv_->register_memory(*domain_, bytes, writable ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U);
    const std::uint32_t local_key = key->lkey;
    right->track_key(std::make_shared<Registration>(std::move(key)), local_key);
    known.key = local_key;
  }
  return known.key;
}

void RegionKeys::clear() noexcept {
  for (const auto& [start, known] : known_) {
    if (!generation_.forked()) {
      known.right->revoke();
    }
  }
  known_.clear();
}

}  // namespace verbline::detail::verbs
