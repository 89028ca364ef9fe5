#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/bytes.hpp>
#include <verbline/detail/handle.hpp>
#include <verbline/region.hpp>
#include <verbline/work_request.hpp>

/// \file
/// The memory of queue pairs. Use all of it on its worker's thread. The handles are move-only, may
/// be destroyed in any order, and throw `invalid_argument` when they are empty.

namespace verbline {

class Worker;

namespace detail {
class Domain;
class KeyedRegion;
class KeyedWindow;
class QpFactory;
class WorkerCore;
}  // namespace detail

/// Memory with a key. Once it is deregistered or destroyed, no byte moves through that key; a
/// request that still needs it fails.
class MemoryRegion {
 public:
  MemoryRegion() = default;

  [[nodiscard]] MutableBytes bytes() const;
  [[nodiscard]] std::uint32_t local_key() const;
  [[nodiscard]] std::uint32_t remote_key() const;

  /// All of it, or a part. As in verbs, the range is checked only when a request uses it. Throws
  /// `invalid_argument` for a length that does not fit in 32 bits.
  [[nodiscard]] LocalBuffer local() const&;
  [[nodiscard]] LocalBuffer local(std::size_t offset, std::size_t length) const&;

  /// What a peer needs to reach it.
  [[nodiscard]] RemoteAddress remote(std::size_t offset = 0) const&;

  // The key of a temporary would be dead on arrival.
  void local(std::size_t offset = 0, std::size_t length = 0) const&& = delete;
  void remote(std::size_t offset = 0) const&& = delete;

  /// Empties the handle. While a window is bound to the region, this throws `EBUSY` and changes
  /// nothing; the destructor invalidates such windows instead.
  void deregister();

 private:
  friend class ProtectionDomain;

  detail::Handle<detail::KeyedRegion> memory_;
};

/// A type 2 window. `WorkRequest::bind_window` gives it a range and rights, and destroying it
/// invalidates it.
class MemoryWindow {
 public:
  MemoryWindow() = default;

  /// The key that has `tag` in its low 8 bits. Change the tag for each bind, so that the last key
  /// goes stale. On a card the rest of the key changes when the region or the queue pair that it is
  /// bound to is destroyed, and when a bind of it is flushed.
  [[nodiscard]] std::uint32_t key(std::uint8_t tag) const;

  [[nodiscard]] bool is_bound() const;

 private:
  friend class ProtectionDomain;

  detail::Handle<detail::KeyedWindow> memory_;
};

/// A key works only on the queue pairs of the domain that made it.
class ProtectionDomain {
 public:
  ProtectionDomain() = default;
  explicit ProtectionDomain(Worker& worker);

  /// `memory` must outlive the result. Throws `invalid_argument` for `remote_write` or
  /// `remote_atomic` without `local_write`. A card pins it, within `RLIMIT_MEMLOCK`.
  [[nodiscard]] MemoryRegion register_memory(MutableBytes memory, MemoryAccess access);

  /// The same for memory that may also be granted. Destroying `region` ends the key.
  [[nodiscard]] MemoryRegion register_memory(const Region& region, MemoryAccess access);
  void register_memory(const Region&& region, MemoryAccess access) = delete;

  /// Throws `unsupported` on a card that has no type 2 windows.
  [[nodiscard]] MemoryWindow create_window();

 private:
  friend class detail::QpFactory;
  friend class Mkey;
  friend class SharedReceiveQueue;

  detail::Handle<detail::Domain> domain_;
  detail::Ref<detail::WorkerCore> worker_;
};

}  // namespace verbline
