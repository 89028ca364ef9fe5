#include "memory/access_right.hpp"

#include <thread>

#include "memory/atomic.hpp"
#include "memory/mkey_state.hpp"
#include "util/errors.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {
namespace {

void check_bounds(const char* whole, std::uint64_t size, std::uint64_t offset, Bounds bounds) {
  if (end_of(offset, bounds.size) > size) {
    throw make_error(Errc::invalid_argument, "{} bytes at offset {} lie outside the {} of {} bytes",
                     bounds.size, offset, whole, size);
  }
  if (!allows(Access::read | Access::write | Access::atomic, bounds.rights)) {
    throw make_error(Errc::invalid_argument, "{:#x} is not a set of rights",
                     static_cast<unsigned>(bounds.rights));
  }
}

void check_rights(const RegionState& region, std::uint64_t offset, Access rights) {
  if (region.is_read_only() && !allows(Access::read, rights)) {
    throw make_error(Errc::invalid_argument, "a read-only region cannot give the rights '{}'",
                     to_string(rights));
  }
  if (allows(rights, Access::atomic) &&
      !is_word_aligned(reinterpret_cast<std::uintptr_t>(region.bytes().data()) + offset)) {
    throw make_error(Errc::invalid_argument,
                     "the right 'atomic' needs a range whose address is a multiple of 8");
  }
}

Access remote_rights_in(MemoryAccess access) noexcept {
  const auto if_has = [&](MemoryAccess wanted, Access right) {
    return allows(access, wanted) ? right : Access::none;
  };
  return if_has(MemoryAccess::remote_read, Access::read) |
         if_has(MemoryAccess::remote_write, Access::write) |
         if_has(MemoryAccess::remote_atomic, Access::atomic);
}

}  // namespace

std::shared_ptr<AccessRight> AccessRight::create(const std::shared_ptr<RegionState>& region,
                                                 std::uint64_t offset, Bounds bounds) {
  check_bounds("region", region->bytes().size(), offset, bounds);
  check_rights(*region, offset, bounds.rights);
  auto right = std::make_shared<AccessRight>(region, nullptr, offset, bounds);
  region->track(right);
  return right;
}

std::shared_ptr<AccessRight> AccessRight::create(const std::shared_ptr<MkeyState>& mkey,
                                                 std::uint64_t offset, Bounds bounds) {
  const MkeySettings& settings = *mkey->settings();
  if (settings.layout.size() == 0) {
    throw Error(Errc::invalid_argument, "the mkey has no layout yet");
  }
  check_bounds("mkey", settings.wire_size(), offset, bounds);
  if (const Access rights = remote_rights_in(settings.access); !allows(rights, bounds.rights)) {
    throw make_error(Errc::invalid_argument,
                     "the mkey's remote rights are '{}', so it cannot give '{}'", to_string(rights),
                     to_string(bounds.rights));
  }
  if (allows(bounds.rights, Access::atomic) &&
      (!settings.attrs.is_plain() || !is_word_aligned(offset))) {
    throw Error(
        Errc::invalid_argument,
        "the right 'atomic' needs an mkey without a signature or crypto, and an offset that "
        "is a multiple of 8");
  }
  auto right = std::make_shared<AccessRight>(nullptr, mkey, offset, bounds);
  mkey->track(right);
  return right;
}

std::shared_ptr<AccessRight> AccessRight::create(
    std::span<const std::shared_ptr<RegionState>> regions, Access rights) {
  Bounds bounds{.rights = rights};
  for (const std::shared_ptr<RegionState>& region : regions) {
    check_rights(*region, 0, rights);
    if (allows(rights, Access::atomic) && !is_word_aligned(bounds.size)) {
      throw make_error(Errc::invalid_argument,
                       "the right 'atomic' needs each region at a multiple of 8, and one is at {}",
                       bounds.size);
    }
    bounds.size = end_of(bounds.size, region->bytes().size());
  }
  check_bounds("limit", INT64_MAX, 0, bounds);
  auto right = std::make_shared<AccessRight>(nullptr, nullptr, 0, bounds);
  for (const std::shared_ptr<RegionState>& region : regions) {
    region->track(right);
  }
  return right;
}

std::shared_ptr<AccessRight> AccessRight::create_child(const std::shared_ptr<AccessRight>& parent,
                                                       Bounds bounds) {
  auto child = std::allocate_shared<AccessRight>(RecyclingAllocator<AccessRight>(), nullptr,
                                                 nullptr, 0, bounds);
  child->parent_ = parent;
  const std::lock_guard lock(parent->mutex_);
  if (parent->is_revoked()) {
    child->revoke();
  } else {
    parent->children_.push_back(*child);
  }
  return child;
}

AccessRight::~AccessRight() {
  if (parent_ != nullptr) {
    const std::lock_guard lock(parent_->mutex_);
    unlink();
  }
}

void AccessRight::track_key(std::shared_ptr<KeyIssuer> issuer, std::uint64_t key) {
  const std::lock_guard lock(mutex_);
  keys_.push_back({std::move(issuer), key});
}

void AccessRight::forget_defunct_keys() noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(keys_, [](const IssuedKey& each) { return each.issuer->is_defunct(); });
}

void AccessRight::on_revoked(std::function<void()> function) {
  const std::lock_guard lock(mutex_);
  on_revoked_ = std::move(function);
}

void AccessRight::revoke() noexcept {
  revoked_.store(true);
  while (pins_.load() != 0) {
    std::this_thread::yield();
  }
  const std::lock_guard lock(mutex_);
  if (on_revoked_) {
    std::exchange(on_revoked_, nullptr)();
  }
  for (const IssuedKey& each : std::exchange(keys_, {})) {
    each.issuer->close_key(each.key);
  }
  while (AccessRight* child = children_.pop_front()) {
    child->revoke();
  }
  settled_.store(true);
}

}  // namespace verbline::detail
