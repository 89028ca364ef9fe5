#pragma once

#include <cstdint>
#include <vector>

namespace verbline::detail {

/// Assigns ids to objects that are safe to send to a peer. An id is a slot index and the slot's
/// generation, so a stale or forged id finds nothing. No id is zero.
template <class T>
class SlotTable {
 public:
  std::uint64_t insert(T& item) {
    if (first_free_ == none) {
      slots_.emplace_back();
      first_free_ = static_cast<std::uint32_t>(slots_.size() - 1);
    }
    const std::uint32_t index = first_free_;
    Slot& slot = slots_[index];
    first_free_ = slot.next_free;
    slot.item = &item;
    return (std::uint64_t{slot.generation} << 32U) | index;
  }

  [[nodiscard]] T* find(std::uint64_t id) const noexcept {
    const auto index = static_cast<std::uint32_t>(id);
    return index < slots_.size() && slots_[index].generation == id >> 32U ? slots_[index].item
                                                                          : nullptr;
  }

  /// Does nothing if `id` is not in the table.
  void erase(std::uint64_t id) noexcept {
    if (find(id) == nullptr) {
      return;
    }
    const auto index = static_cast<std::uint32_t>(id);
    Slot& slot = slots_[index];
    slot.item = nullptr;
    slot.generation = slot.generation == UINT32_MAX ? 1 : slot.generation + 1;
    slot.next_free = first_free_;
    first_free_ = index;
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Slot& slot : slots_) {
      if (slot.item != nullptr) {
        visit(*slot.item);
      }
    }
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  struct Slot {
    T* item = nullptr;
    std::uint32_t generation = 1;
    std::uint32_t next_free = none;
  };

  std::vector<Slot> slots_;
  std::uint32_t first_free_ = none;
};

}  // namespace verbline::detail
