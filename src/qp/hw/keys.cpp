#include "qp/hw/keys.hpp"

#include <algorithm>
#include <utility>

#include "util/errors.hpp"

namespace verbline::detail::hw {
namespace {

constexpr unsigned tag_bits = 8;

using Field = std::uint32_t Keys::Binding::*;

bool is_posted(const Keys::Window& window, Field field, std::uint32_t value) noexcept {
  return std::ranges::find(window.posted, value, field) != window.posted.end();
}

bool involves(const Keys::Window& window, Field field, std::uint32_t value) noexcept {
  return (window.bound && (*window.bound).*field == value) || is_posted(window, field, value);
}

}  // namespace

unsigned to_access_flags(MemoryAccess access) noexcept {
  using enum MemoryAccess;
  static_assert(static_cast<unsigned>(local_write) == IBV_ACCESS_LOCAL_WRITE &&
                static_cast<unsigned>(remote_write) == IBV_ACCESS_REMOTE_WRITE &&
                static_cast<unsigned>(remote_read) == IBV_ACCESS_REMOTE_READ &&
                static_cast<unsigned>(remote_atomic) == IBV_ACCESS_REMOTE_ATOMIC &&
                static_cast<unsigned>(bind_window) == IBV_ACCESS_MW_BIND &&
                static_cast<unsigned>(zero_based) == IBV_ACCESS_ZERO_BASED);
  return static_cast<unsigned>(access);
}

void free_window(ibv_mw* window) noexcept { ibv_dealloc_mw(window); }

Keys::Keys(std::shared_ptr<const IbvContext> ibv)
    : ibv_(std::move(ibv)), domain_(ibv_->make_domain()) {}

const ibv_mr& Keys::add_region(MutableBytes bytes, MemoryAccess access,
                               std::shared_ptr<AccessRight> right) {
  Mr region = ibv_->register_memory(domain_, bytes, to_access_flags(access));
  const std::lock_guard lock(mutex_);
  const std::uint32_t key = region->lkey;
  RegionEntry& entry = regions_[key] = {.handle = std::move(region),
                                        .memory = {.access = access,
                                                   .bytes = bytes,
                                                   .address = address_of(bytes.data()),
                                                   .right = std::move(right)}};
  return *entry.handle;
}

PinnedSpan Keys::pin(Layout::Run range, MemoryAccess wanted) const noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(range.key);
  return found != regions_.end() ? found->second.memory.pin(range.address, range.length, wanted)
                                 : PinnedSpan();
}

void Keys::add_mkey(std::uint32_t key, std::shared_ptr<MkeyState> state, mlx5dv_mkey* own) {
  mkeys_[key] = {.state = std::move(state), .own = own};
  emulated_mkeys_ += own == nullptr ? 1 : 0;
}

void Keys::remove_mkey(std::uint32_t key) noexcept {
  emulated_mkeys_ -= is_emulated(key) ? 1U : 0U;
  mkeys_.erase(key);
}

std::shared_ptr<MkeyState> Keys::find_mkey(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() ? found->second.state : nullptr;
}

mlx5dv_mkey* Keys::mlx5_mkey(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() ? found->second.own : nullptr;
}

bool Keys::is_emulated(std::uint32_t key) const noexcept {
  const auto found = mkeys_.find(key);
  return found != mkeys_.end() && found->second.own == nullptr;
}

template <class Test>
void Keys::unbind_if(const Test& test) noexcept {
  std::erase_if(windows_, [&](const auto& each) {
    Window& window = *each.second;
    if (!test(window)) {
      return false;
    }
    window = Window();
    return true;
  });
}

void Keys::close_key(std::uint64_t key) noexcept {
  const std::lock_guard lock(mutex_);
  unbind_if([&](const Window& window) {
    return involves(window, &Binding::region, static_cast<std::uint32_t>(key));
  });
  regions_.erase(static_cast<std::uint32_t>(key));
}

bool Keys::has_windows(std::uint32_t region) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(windows_, [&](const auto& each) {
    return each.second->bound && each.second->bound->region == region;
  });
}

std::uint32_t Keys::key_of(Window& window) {
  const std::lock_guard lock(mutex_);
  if (!window.handle) {
    if (!ibv_->port().has_windows) {
      throw make_error(Errc::unsupported, "{} has no type 2 windows", ibv_->port().device);
    }
    window.handle =
        own<decltype(window.handle)>(ibv_alloc_mw(domain_.get(), IBV_MW_TYPE_2), "ibv_alloc_mw");
    window.key = window.handle->rkey;
    windows_[window.key >> tag_bits] = &window;
  }
  return window.key;
}

bool Keys::is_bound(const Window& window) const {
  const std::lock_guard lock(mutex_);
  return window.bound.has_value();
}

void Keys::remove(Window& window) noexcept {
  const std::lock_guard lock(mutex_);
  if (window.handle) {
    windows_.erase(window.key >> tag_bits);
  }
  window = Window();
}

Keys::Window* Keys::find(std::uint32_t key) const noexcept {
  const auto found = windows_.find(key >> tag_bits);
  return found != windows_.end() ? found->second : nullptr;
}

bool Keys::prepare_bind(const Wqe& bind, std::uint32_t queue_pair, ibv_send_wr& request) {
  const std::lock_guard lock(mutex_);
  Window* window = find(bind.remote.key);
  if (window == nullptr || bind.length == 0) {
    return false;
  }
  const LocalBuffer range = bind.buffers().front();
  const auto region = regions_.find(range.key);
  if (region == regions_.end()) {
    return false;
  }
  // Some cards let a window reach beyond its region.
  const KeyedMemory& memory = region->second.memory;
  const Bounds bounds{.size = memory.bytes.size()};
  const std::uint64_t offset = range.address - memory.address;
  if (bounds.check(Access::none, offset, end_of(offset, range.length)) != AccessStatus::allowed) {
    return false;
  }
  request.bind_mw.mw = window->handle.get();
  request.bind_mw.rkey = bind.remote.key;
  request.bind_mw.bind_info = {.mr = region->second.handle.get(),
                               .addr = range.address,
                               .length = range.length,
                               .mw_access_flags = to_access_flags(bind.access)};
  window->posted.push_back({.region = range.key, .queue_pair = queue_pair, .key = bind.remote.key});
  return true;
}

void Keys::on_bound(std::uint32_t key) {
  const std::lock_guard lock(mutex_);
  if (Window* window = find(key); window != nullptr && !window->posted.empty()) {
    window->key = key;
    if (!window->posted.front().is_void) {
      window->bound = window->posted.front();
    }
    window->posted.erase(window->posted.begin());
  }
}

void Keys::on_bind_failed(std::uint32_t key) {
  const std::lock_guard lock(mutex_);
  if (Window* window = find(key); window != nullptr && !window->posted.empty()) {
    window->handle->rkey = window->key;
    window->posted.erase(window->posted.begin());
  }
}

void Keys::on_invalidate_posted(std::uint32_t key, std::uint32_t queue_pair) {
  const std::lock_guard lock(mutex_);
  Window* window = find(key);
  if (window == nullptr) {
    return;
  }
  const auto mark = [&](Binding& binding) {
    binding.is_leaving |= binding.key == key && binding.queue_pair == queue_pair;
  };
  if (window->bound) {
    mark(*window->bound);
  }
  std::ranges::for_each(window->posted, mark);
}

void Keys::on_invalidated(std::uint32_t key) {
  const std::lock_guard lock(mutex_);
  Window* window = find(key);
  if (window == nullptr) {
    return;
  }
  if (window->bound && window->key == key) {
    window->bound.reset();
  } else if (const auto bind = std::ranges::find(window->posted, key, &Binding::key);
             bind != window->posted.end()) {
    bind->is_void = true;
  }
}

void Keys::on_halted(std::uint32_t queue_pair) noexcept {
  const std::lock_guard lock(mutex_);
  unbind_if([&](const Window& window) {
    return is_posted(window, &Binding::queue_pair, queue_pair) ||
           (window.bound && window.bound->is_leaving && window.bound->queue_pair == queue_pair);
  });
}

void Keys::unbind_all_of(std::uint32_t queue_pair) noexcept {
  const std::lock_guard lock(mutex_);
  unbind_if(
      [&](const Window& window) { return involves(window, &Binding::queue_pair, queue_pair); });
}

}  // namespace verbline::detail::hw
