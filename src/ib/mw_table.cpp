#include "ib/mw_table.hpp"

#include <algorithm>

namespace verbline::detail::ib {
namespace {

constexpr unsigned rkey_tag_bits = 8;

using BindingField = std::uint32_t MwTable::Binding::*;

bool has_posted_bind(const MwTable::Window& window, BindingField field,
                     std::uint32_t value) noexcept {
  return std::ranges::find(window.posted, value, field) != window.posted.end();
}

bool has_any_binding(const MwTable::Window& window, BindingField field,
                     std::uint32_t value) noexcept {
  return (window.bound && (*window.bound).*field == value) || has_posted_bind(window, field, value);
}

}  // namespace

std::uint32_t MwTable::rkey_of(Window& window) {
  const std::lock_guard locked(mutex_);
  if (!window.mw) {
    if (!pd_->port().has_windows) {
      throw make_error(Errc::unsupported, "{} has no type 2 windows", pd_->port().device);
    }
    window.mw = own(ibv_alloc_mw(pd_->get(), IBV_MW_TYPE_2), "ibv_alloc_mw");
    window.rkey = window.mw->rkey;
    windows_[window.rkey >> rkey_tag_bits] = &window;
  }
  return window.rkey;
}

bool MwTable::is_bound(const Window& window) const {
  const std::lock_guard locked(mutex_);
  return window.bound.has_value();
}

void MwTable::remove(Window& window) noexcept {
  const std::lock_guard locked(mutex_);
  if (window.mw) {
    windows_.erase(window.rkey >> rkey_tag_bits);
  }
  window = Window();
}

bool MwTable::has_windows_on_mr(std::uint32_t lkey) const {
  const std::lock_guard locked(mutex_);
  return std::ranges::any_of(windows_, [&](const auto& each) {
    return each.second->bound && each.second->bound->mr == lkey;
  });
}

MwTable::Window* MwTable::find(std::uint32_t rkey) const noexcept {
  const auto found = windows_.find(rkey >> rkey_tag_bits);
  return found != windows_.end() ? found->second : nullptr;
}

bool MwTable::prepare_bind(std::uint32_t rkey, const ibv_mw_bind_info& range, std::uint32_t qpn,
                           ibv_send_wr& request) {
  const std::lock_guard locked(mutex_);
  Window* window = find(rkey);
  if (window == nullptr) {
    return false;
  }
  request.bind_mw.mw = window->mw.get();
  request.bind_mw.rkey = rkey;
  request.bind_mw.bind_info = range;
  window->posted.push_back({.mr = range.mr->lkey, .qpn = qpn, .rkey = rkey});
  return true;
}

void MwTable::on_bound(std::uint32_t rkey) {
  const std::lock_guard locked(mutex_);
  if (Window* window = find(rkey); window != nullptr && !window->posted.empty()) {
    window->rkey = rkey;
    if (!window->posted.front().is_invalidated) {
      window->bound = window->posted.front();
    }
    window->posted.erase(window->posted.begin());
  }
}

void MwTable::on_bind_failed(std::uint32_t rkey) {
  const std::lock_guard locked(mutex_);
  if (Window* window = find(rkey); window != nullptr && !window->posted.empty()) {
    window->mw->rkey = window->rkey;
    window->posted.erase(window->posted.begin());
  }
}

void MwTable::on_invalidate_posted(std::uint32_t rkey, std::uint32_t qpn) {
  const std::lock_guard locked(mutex_);
  Window* window = find(rkey);
  if (window == nullptr) {
    return;
  }
  const auto mark = [&](Binding& binding) {
    binding.is_invalidate_posted |= binding.rkey == rkey && binding.qpn == qpn;
  };
  if (window->bound) {
    mark(*window->bound);
  }
  std::ranges::for_each(window->posted, mark);
}

void MwTable::on_invalidated(std::uint32_t rkey) {
  const std::lock_guard locked(mutex_);
  Window* window = find(rkey);
  if (window == nullptr) {
    return;
  }
  if (window->bound && window->rkey == rkey) {
    window->bound.reset();
  } else if (const auto bind = std::ranges::find(window->posted, rkey, &Binding::rkey);
             bind != window->posted.end()) {
    bind->is_invalidated = true;
  }
}

template <class Predicate>
void MwTable::unbind_if(const Predicate& predicate) noexcept {
  const std::lock_guard locked(mutex_);
  std::erase_if(windows_, [&](const auto& each) {
    Window& window = *each.second;
    if (!predicate(window)) {
      return false;
    }
    window = Window();
    return true;
  });
}

void MwTable::on_qp_flushed(std::uint32_t qpn) noexcept {
  unbind_if([&](const Window& window) {
    return has_posted_bind(window, &Binding::qpn, qpn) ||
           (window.bound && window.bound->is_invalidate_posted && window.bound->qpn == qpn);
  });
}

void MwTable::unbind_from_qp(std::uint32_t qpn) noexcept {
  unbind_if([&](const Window& window) { return has_any_binding(window, &Binding::qpn, qpn); });
}

void MwTable::unbind_from_mr(std::uint32_t lkey) noexcept {
  unbind_if([&](const Window& window) { return has_any_binding(window, &Binding::mr, lkey); });
}

}  // namespace verbline::detail::ib
