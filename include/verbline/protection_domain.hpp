#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/bytes.hpp>
#include <verbline/detail/handle.hpp>
#include <verbline/region.hpp>
#include <verbline/work_request.hpp>

/// \file
/// Protection domains, memory regions and memory windows for queue pairs. Use them on their
/// worker's thread. The handles are move-only, may be destroyed in any order, and throw
/// `invalid_argument` when they are empty.

namespace verbline {

class Worker;

namespace detail {
class Domain;
class KeyedRegion;
class KeyedWindow;
class QpFactory;
class WorkerCore;
}  // namespace detail

/// Registered memory, like `ibv_mr`. Once the region is deregistered or destroyed, no byte moves
/// through its keys, and a request that still needs them fails.
class MemoryRegion {
 public:
  MemoryRegion() = default;

  [[nodiscard]] MutableBytes bytes() const;
  [[nodiscard]] std::uint32_t local_key() const;
  [[nodiscard]] std::uint32_t remote_key() const;

  /// A scatter-gather entry for the whole region, or for a part. As in verbs, the range is checked
  /// only when a request uses it. Throws `invalid_argument` for a length that does not fit in 32
  /// bits.
  [[nodiscard]] LocalBuffer local() const&;
  [[nodiscard]] LocalBuffer local(std::size_t offset, std::size_t length) const&;

  /// The address and rkey with which a peer reaches the region.
  [[nodiscard]] RemoteAddress remote(std::size_t offset = 0) const&;

  // The key of a temporary region would be invalid before it could be used.
  void local(std::size_t offset = 0, std::size_t length = 0) const&& = delete;
  void remote(std::size_t offset = 0) const&& = delete;

  /// Deregisters the memory and empties the handle. While a window is bound to the region, this
  /// throws `EBUSY` and changes nothing. The destructor invalidates such windows instead.
  void deregister();

 private:
  friend class ProtectionDomain;

  detail::Handle<detail::KeyedRegion> memory_;
};

/// A type 2 memory window. `WorkRequest::bind_window` gives it a range and rights. Destroying the
/// window invalidates it.
class MemoryWindow {
 public:
  MemoryWindow() = default;

  /// The window's rkey with `tag` in its low 8 bits. Use a new tag for each bind, so that the
  /// previous rkey becomes invalid. On an RDMA device the other bits of the key change when the
  /// region or the queue pair that the window is bound to is destroyed, and when a bind of the
  /// window is flushed.
  [[nodiscard]] std::uint32_t key(std::uint8_t tag) const;

  [[nodiscard]] bool is_bound() const;

 private:
  friend class ProtectionDomain;

  detail::Handle<detail::KeyedWindow> memory_;
};

/// A protection domain, like `ibv_pd`. A key works only on the queue pairs of its own domain.
class ProtectionDomain {
 public:
  ProtectionDomain() = default;
  explicit ProtectionDomain(Worker& worker);

  /// `memory` must outlive the result. Throws `invalid_argument` for `remote_write` or
  /// `remote_atomic` without `local_write`. On an RDMA device the memory is pinned, and counts
  /// against `RLIMIT_MEMLOCK`.
  [[nodiscard]] MemoryRegion register_memory(MutableBytes memory, MemoryAccess access);

  /// Registers a `Region`, which may also be granted. Destroying `region` invalidates the keys.
  [[nodiscard]] MemoryRegion register_memory(const Region& region, MemoryAccess access);
  void register_memory(const Region&& region, MemoryAccess access) = delete;

  /// Throws `unsupported` on an RDMA device that has no type 2 windows.
  [[nodiscard]] MemoryWindow create_window();

 private:
  friend class detail::QpFactory;
  friend class Mkey;
  friend class SharedReceiveQueue;

  detail::Handle<detail::Domain> domain_;
  detail::Ref<detail::WorkerCore> worker_;
};

}  // namespace verbline
