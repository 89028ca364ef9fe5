#include "qp/hw/hw_key_table.hpp"

#include <utility>

namespace verbline::detail::hw {

HwKeyTable::HwKeyTable(std::shared_ptr<const ib::IbvContext> ibv)
    : pd_(std::make_shared<const ib::Pd>(std::move(ibv))) {}

const ibv_mr& HwKeyTable::add_region(MutableBytes bytes, MemoryAccess access,
                                     std::shared_ptr<AccessRight> right) {
  ib::Owned<ibv_mr> mr = pd_->register_memory(bytes, ib::to_access_flags(access));
  const std::lock_guard lock(regions_mutex_);
  const std::uint32_t lkey = mr->lkey;
  RegionEntry& entry = regions_[lkey] = {.mr = std::move(mr),
                                         .memory = {.access = access,
                                                    .bytes = bytes,
                                                    .address = address_of(bytes.data()),
                                                    .right = std::move(right)}};
  return *entry.mr;
}

void HwKeyTable::close_key(std::uint64_t key) noexcept {
  const auto lkey = static_cast<std::uint32_t>(key);
  const auto no_new_binds = windows_.lock();
  windows_.unbind_from_mr(lkey);
  const std::lock_guard lock(regions_mutex_);
  regions_.erase(lkey);
}

bool HwKeyTable::prepare_bind(const Wqe& bind, std::uint32_t qpn, ibv_send_wr& request) {
  if (bind.length == 0) {
    return false;
  }
  const LocalBuffer range = bind.buffers().front();
  ibv_mw_bind_info info{.mr = nullptr,
                        .addr = range.address,
                        .length = range.length,
                        .mw_access_flags = ib::to_access_flags(bind.access)};
  {
    const std::lock_guard lock(regions_mutex_);
    const auto region = regions_.find(range.key);
    if (region == regions_.end()) {
      return false;
    }
    // Some cards let a window reach beyond its MR, so the range is checked here.
    const KeyedMemory& memory = region->second.memory;
    const Bounds bounds{.size = memory.bytes.size()};
    const std::uint64_t offset = range.address - memory.address;
    if (bounds.check(Access::none, offset, end_of(offset, range.length)) != AccessStatus::allowed) {
      return false;
    }
    info.mr = region->second.mr.get();
  }
  return windows_.prepare_bind(bind.remote.key, info, qpn, request);
}

PinnedSpan HwKeyTable::pin(Layout::Run range, MemoryAccess wanted) const noexcept {
  const std::lock_guard lock(regions_mutex_);
  const auto found = regions_.find(range.key);
  return found != regions_.end() ? found->second.memory.pin(range.address, range.length, wanted)
                                 : PinnedSpan();
}

void HwKeyTable::add_mkey(std::uint32_t key, std::shared_ptr<MkeyState> state,
                          mlx5dv_mkey* native) {
  mkeys_[key] = {.state = std::move(state), .native = native};
  emulated_mkeys_ += native == nullptr ? 1 : 0;
}

void HwKeyTable::remove_mkey(std::uint32_t key) noexcept {
  emulated_mkeys_ -= is_emulated(key) ? 1U : 0U;
  mkeys_.erase(key);
}

std::shared_ptr<MkeyState> HwKeyTable::find_mkey(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() ? found->second.state : nullptr;
}

mlx5dv_mkey* HwKeyTable::native_mkey(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() ? found->second.native : nullptr;
}

bool HwKeyTable::is_emulated(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() && found->second.native == nullptr;
}

}  // namespace verbline::detail::hw
