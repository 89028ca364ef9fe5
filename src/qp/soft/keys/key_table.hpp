#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <verbline/detail/list.hpp>
#include <verbline/work_request.hpp>

#include "memory/mkey_state.hpp"
#include "qp/soft/keys/key_fault.hpp"
#include "transport/bulk_paths.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

struct OfRegion;
struct OfQueuePair;
struct KeyEntry;

/// The memory windows that one QP has bound. The address of the list identifies the QP.
using BoundWindows = List<KeyEntry, OfQueuePair>;

/// An MR, a memory window or an mkey. The high 24 bits of `key` are the entry's index in the table,
/// and the low 8 bits are a tag.
struct KeyEntry : KeyedMemory, Hook<OfRegion>, Hook<OfQueuePair> {
  [[nodiscard]] bool is_bound() const noexcept { return bound_by != nullptr; }
  void unbind() noexcept;

  /// Opens all of this MR to the peer of `paths` until the MR is deregistered, unless that has been
  /// done. The MR must be pinned. The key is zero if it cannot be opened.
  RemoteKey expose(const BulkPaths& paths);
  /// Undoes every `expose`. Call it before the memory or the rights of an MR change.
  void close_exposures() noexcept;

  std::uint32_t key = 0;
  std::uint32_t domain = 0;
  bool is_window = false;
  /// A type 1 window serves every QP of its PD, can be bound again, and cannot be invalidated.
  bool is_type_1 = false;
  /// Set for an mkey. `bytes` is then empty.
  std::shared_ptr<MkeyState> mkey;

  /// For an MR: the windows that are bound to it.
  List<KeyEntry, OfRegion> windows;
  /// For an MR: its keys on the links of requesters that have sent direct requests from it.
  std::map<const SharedKeyTable*, std::pair<std::shared_ptr<BulkPath>, RemoteKey>> exposures;
  /// For a bound window: the QP that bound it.
  const BoundWindows* bound_by = nullptr;
};

/// The keys of a software device. An index is reused only after 16 million other keys.
class KeyTable : NonMovable {
 public:
  /// Adds `entry`, and sets `entry.key`.
  void insert(KeyEntry& entry);

  /// Removes `entry`. A window is unbound, and so are the windows of an MR.
  void erase(KeyEntry& entry) noexcept;

  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(std::uint32_t domain,
                                                     std::uint32_t key) const noexcept;

  /// Checks and pins a range that is not empty. The key must be an MR of the PD `domain`, or one of
  /// `windows`, which is null for a local access. An mkey is refused.
  [[nodiscard, gnu::always_inline]] PinnedSpan pin(std::uint32_t domain,
                                                   const BoundWindows* windows, Layout::Run range,
                                                   MemoryAccess wanted) const noexcept {
    const KeyEntry* entry = find(range.key);
    if (entry == nullptr || entry->domain != domain ||
        (entry->is_window && !is_open_to(*entry, windows))) {
      return {};
    }
    return entry->pin(range.address, range.length, wanted);
  }

  /// Says why `pin` has refused a range.
  [[nodiscard]] KeyFault diagnose(std::uint32_t domain, const BoundWindows* windows,
                                  Layout::Run range, MemoryAccess wanted) const;

  /// `KeyEntry::expose` for the MR `key`, which `pin` has accepted.
  [[nodiscard]] RemoteKey expose(std::uint32_t key, const BulkPaths& paths) const {
    return find(key)->expose(paths);
  }

  // Where a card would report a bind error, these change nothing. `bind` then returns the reason,
  // and `invalidate` returns false. An empty range unbinds a type 1 window.
  std::optional<std::string> bind(std::uint32_t domain, BoundWindows& windows, std::uint32_t key,
                                  LocalBuffer range, MemoryAccess access);
  bool invalidate(const BoundWindows& windows, std::uint32_t key) noexcept;

 private:
  static constexpr unsigned tag_bits = 8;

  [[nodiscard]] bool is_open_to(const KeyEntry& window,
                                const BoundWindows* windows) const noexcept {
    return windows != nullptr && (window.bound_by == windows || window.bound_by == &type_1_);
  }
  [[nodiscard]] KeyEntry* find_by_index(std::uint32_t key) const noexcept;
  [[nodiscard, gnu::always_inline]] KeyEntry* find(std::uint32_t key) const noexcept {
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
  /// The type 1 windows that are bound.
  BoundWindows type_1_;
  /// A direct-mapped cache in front of `entries_`, since each step of a request looks up its key.
  mutable std::array<KeyEntry*, 64> recent_{};
  std::uint32_t last_index_ = random_value<std::uint32_t>();
};

/// The keys of a `KeyTable` that belong to one PD.
class SoftKeys final : public DomainKeys {
 public:
  SoftKeys(KeyTable& table, std::uint32_t domain) noexcept : table_(&table), domain_(domain) {}

  [[nodiscard]] KeyTable& table() const noexcept { return *table_; }
  [[nodiscard]] std::uint32_t domain() const noexcept { return domain_; }

  [[nodiscard]] PinnedSpan pin(Layout::Run range, MemoryAccess wanted) const noexcept override {
    return table_->pin(domain_, nullptr, range, wanted);
  }
  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(std::uint32_t key) const noexcept override {
    return table_->find_mkey(domain_, key);
  }

 private:
  KeyTable* table_;
  std::uint32_t domain_;
};

}  // namespace verbline::detail
