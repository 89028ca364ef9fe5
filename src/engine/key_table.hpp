#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/list.hpp>
#include <verbline/work_request.hpp>

#include "base/hash.hpp"
#include "memory/permit.hpp"

namespace verbline::detail {

struct OfRegion;
struct OfQueuePair;
struct KeyEntry;

/// The windows that one queue pair has bound. Its address stands for the queue pair.
using BoundWindows = List<KeyEntry, OfQueuePair>;

/// A region or a window. The high 24 bits of its key are its own, and the low 8 are a tag.
struct KeyEntry : Hook<OfRegion>, Hook<OfQueuePair> {
  [[nodiscard]] bool is_bound() const noexcept { return binder != nullptr; }
  void unbind() noexcept;

  std::uint32_t key = 0;
  std::uint32_t domain = 0;
  bool is_window = false;
  MemoryAccess access = MemoryAccess::none;
  MutableBytes bytes;
  /// What requests call the first byte.
  std::uint64_t address = 0;
  /// Set if the memory is a `Region`'s, which any thread may destroy.
  std::shared_ptr<Permit> permit;

  /// Of a region.
  List<KeyEntry, OfRegion> windows;
  /// Of a window that is bound.
  const BoundWindows* binder = nullptr;
};

/// Memory that a key has allowed. Keep it only while copying.
struct Reach {
  explicit operator bool() const noexcept { return !bytes.empty(); }

  MutableBytes bytes;
  Permit::Pin pin;
};

/// A device's keys. A key's own bits come round again only after 16 million others.
class KeyTable : Pinned {
 public:
  /// Gives `entry` its key.
  void insert(KeyEntry& entry);

  /// Unbinds it, or the windows that are bound to it.
  void erase(KeyEntry& entry) noexcept;

  // These take ranges that are not empty.
  [[nodiscard]] Reach local(std::uint32_t domain, LocalBuffer buffer,
                            MemoryAccess wanted) const noexcept;
  [[nodiscard]] Reach remote(std::uint32_t domain, const BoundWindows& windows, RemoteAddress start,
                             std::uint64_t length, MemoryAccess wanted) const noexcept;

  // These return false, and change nothing, where a card would report a bind error.
  bool bind(std::uint32_t domain, BoundWindows& windows, std::uint32_t key, LocalBuffer range,
            MemoryAccess access) noexcept;
  bool invalidate(const BoundWindows& windows, std::uint32_t key) noexcept;

 private:
  [[nodiscard]] KeyEntry* find_by_index(std::uint32_t key) const noexcept;
  [[nodiscard]] KeyEntry* find(std::uint32_t key) const noexcept;

  IdMap<KeyEntry*> entries_;
  std::uint32_t last_index_ = random_value<std::uint32_t>();
};

}  // namespace verbline::detail
