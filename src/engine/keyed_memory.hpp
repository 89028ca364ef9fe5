#pragma once

#include <memory>
#include <utility>

#include "engine/device.hpp"

namespace verbline::detail {

/// What stands behind a `MemoryRegion` or a `MemoryWindow`.
class KeyedMemory final : public Counted {
 public:
  /// A window.
  explicit KeyedMemory(const Domain& domain) : device_(domain.device()) {
    entry_.is_window = true;
    enter(domain);
  }

  /// A region.
  KeyedMemory(const Domain& domain, MutableBytes bytes, MemoryAccess access,
              std::shared_ptr<Permit> permit)
      : device_(domain.device()) {
    entry_.access = access;
    entry_.bytes = bytes;
    entry_.address = reinterpret_cast<std::uintptr_t>(bytes.data());
    entry_.permit = std::move(permit);
    enter(domain);
  }

  [[nodiscard]] Loop& loop() const noexcept { return device_->loop(); }

  /// A region's key, bytes and address never change, and need no baton.
  [[nodiscard]] const KeyEntry& entry() const noexcept { return entry_; }

  void disown() noexcept override {
    const Entry inside(loop());
    if (!entry_.is_window && entry_.permit != nullptr) {
      entry_.permit->revoke(Patience::moment);
    }
    device_->keys().erase(entry_);
  }

 private:
  void enter(const Domain& domain) {
    const Entry inside(loop());
    entry_.domain = domain.number();
    device_->keys().insert(entry_);
  }

  Ref<Device> device_;
  KeyEntry entry_;
};

}  // namespace verbline::detail
