#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/list.hpp>
#include <verbline/work_request.hpp>

#include "memory/mkey_state.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

struct OfRegion;
struct OfQueuePair;
struct KeyEntry;

/// The windows that one queue pair has bound. Its address stands for the queue pair.
using BoundWindows = List<KeyEntry, OfQueuePair>;

/// A region, a window or an mkey. The high 24 bits of its key are its own, and the low 8 are a tag.
struct KeyEntry : KeyedMemory, Hook<OfRegion>, Hook<OfQueuePair> {
  [[nodiscard]] bool is_bound() const noexcept { return bound_by != nullptr; }
  void unbind() noexcept;

  std::uint32_t key = 0;
  std::uint32_t domain = 0;
  bool is_window = false;
  /// Set for an mkey, whose own `bytes` are none.
  std::shared_ptr<MkeyState> mkey;

  /// Of a region.
  List<KeyEntry, OfRegion> windows;
  /// Of a window that is bound.
  const BoundWindows* bound_by = nullptr;
};

/// A device's keys. A key's own bits come round again only after 16 million others.
class KeyTable : NonMovable {
 public:
  /// Gives `entry` its key.
  void insert(KeyEntry& entry);

  /// Unbinds it, or the windows that are bound to it.
  void erase(KeyEntry& entry) noexcept;

  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(std::uint32_t domain,
                                                     std::uint32_t key) const noexcept;

  // These take ranges that are not empty, and refuse mkeys.
  [[nodiscard]] PinnedSpan local(std::uint32_t domain, Layout::Run range,
                                 MemoryAccess wanted) const noexcept {
    const KeyEntry* entry = find(range.key);
    if (entry == nullptr || entry->domain != domain || entry->is_window) {
      return {};
    }
    return entry->pin(range.address, range.length, wanted);
  }
  [[nodiscard]] PinnedSpan remote(std::uint32_t domain, const BoundWindows& windows,
                                  RemoteAddress start, std::uint64_t length,
                                  MemoryAccess wanted) const noexcept {
    const KeyEntry* entry = find(start.key);
    if (entry == nullptr || entry->domain != domain ||
        (entry->is_window && entry->bound_by != &windows)) {
      return {};
    }
    return entry->pin(start.address, length, wanted);
  }

  // These return false, and change nothing, where a card would report a bind error.
  bool bind(std::uint32_t domain, BoundWindows& windows, std::uint32_t key, LocalBuffer range,
            MemoryAccess access) noexcept;
  bool invalidate(const BoundWindows& windows, std::uint32_t key) noexcept;

 private:
  static constexpr unsigned tag_bits = 8;

  [[nodiscard]] KeyEntry* find_by_index(std::uint32_t key) const noexcept;
  [[nodiscard]] KeyEntry* find(std::uint32_t key) const noexcept {
    KeyEntry*& entry = recent_for(key);
    if (entry == nullptr || entry->key != key) [[unlikely]] {
      entry = find_by_index(key);
    }
    return entry != nullptr && entry->key == key ? entry : nullptr;
  }
  [[nodiscard]] KeyEntry*& recent_for(std::uint32_t key) const noexcept {
    return recent_[(key >> tag_bits) % recent_.size()];
  }

  IdMap<KeyEntry*> entries_;
  /// Each step of a request checks its key, and this spares those the hash table.
  mutable std::array<KeyEntry*, 64> recent_{};
  std::uint32_t last_index_ = random_value<std::uint32_t>();
};

/// One domain's part of a table.
class SoftKeys final : public DomainKeys {
 public:
  SoftKeys(KeyTable& table, std::uint32_t domain) noexcept : table_(&table), domain_(domain) {}

  [[nodiscard]] KeyTable& table() const noexcept { return *table_; }
  [[nodiscard]] std::uint32_t domain() const noexcept { return domain_; }

  [[nodiscard]] PinnedSpan pin(Layout::Run range, MemoryAccess wanted) const noexcept override {
    return table_->local(domain_, range, wanted);
  }
  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(std::uint32_t key) const noexcept override {
    return table_->find_mkey(domain_, key);
  }

 private:
  KeyTable* table_;
  std::uint32_t domain_;
};

}  // namespace verbline::detail
