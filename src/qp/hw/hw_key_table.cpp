#include "qp/hw/hw_key_table.hpp"

#include <utility>

#include "ib/mlx5/mlx5_mkey.hpp"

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

WcStatus HwKeyTable::prepare_bind(const Wqe& bind, std::uint32_t qpn, ibv_send_wr& request) {
  const auto refusal = [](std::string why) {
    return WcStatus{.status = Status::window_bind_error, .why = std::move(why)};
  };
  if (bind.length == 0) {
    return refusal("the range is empty");
  }
  if (const ib::Port& port = pd_->port();
      port.offloads.is_mlx5 && bind.length > ib::max_layout_run) {
    return refusal(fmt::format("the window has {} bytes, and the most on {} is 2 GiB", bind.length,
                               port.device));
  }
  const LocalBuffer range = bind.buffers().front();
  ibv_mw_bind_info info{.mr = nullptr,
                        .addr = range.address,
                        .length = range.length,
                        .mw_access_flags = ib::to_access_flags(bind.access)};
  {
    // An mlx5 checks neither the bounds nor the rights of the MR.
    const MemoryAccess needed = region_access_for_window(bind.access);
    const std::lock_guard lock(regions_mutex_);
    const auto region = regions_.find(range.key);
    if (region == regions_.end() ||
        !region->second.memory.pin(range.address, range.length, MemoryAccess::none)) {
      return refusal("the range does not lie within a region of the domain");
    }
    if (!allows(region->second.memory.access, needed)) {
      return refusal(
          "the region lacks bind_window, or the local_write that a writable window needs");
    }
    info.mr = region->second.mr.get();
  }
  return windows_.prepare_bind(bind.remote.key, info, qpn, request) ? WcStatus() : refusal("");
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

bool HwKeyTable::has_signature_cqes(std::uint32_t key) const noexcept {
  return native_mkey(key) != nullptr && find_mkey(key)->options().signature;
}

void HwKeyTable::collect_signature_error(std::uint32_t key) {
  if (has_signature_cqes(key)) {
    MkeyState& state = *find_mkey(key);
    if (const auto error = ib::take_signature_error(native_mkey(key), state.last_signature())) {
      state.keep_error(*error);
    }
  }
}

bool HwKeyTable::is_emulated(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() && found->second.native == nullptr;
}

}  // namespace verbline::detail::hw
