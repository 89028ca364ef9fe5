#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/barrier.hpp"
#include "base/iovec.hpp"
#include "base/units.hpp"
#include "memory/permit.hpp"

namespace verbline::detail {

enum class Direction : std::uint8_t { to_peer, from_peer };

/// Memory that the other side may copy to or from by itself, unless `key` is zero.
struct Exposure {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

enum class CopyResult : std::uint8_t {
  copied,
  revoked,    ///< The key is closed. Nothing was copied.
  failed,     ///< Nothing was copied. Frames will do better, or bring the reason.
  cut_short,  ///< The same, but part was copied.
};

/// Brackets plain copies to and from a peer's mapped memory, so that closing the key can wait for
/// them. It is inline because a small write costs little more.
class MappedKey {
 public:
  MappedKey() = default;
  MappedKey(std::uint64_t key, const std::atomic<std::uint64_t>& entry,
            std::atomic<std::uint64_t>& announcement, bool owner_fences) noexcept
      : key_(key), entry_(&entry), announcement_(&announcement), owner_fences_(owner_fences) {}

  /// Runs `copy` and returns true, unless the key is closed.
  template <class Copy>
  bool with(const Copy& copy) const noexcept {
    announcement_->store(key_, std::memory_order_relaxed);
    if (owner_fences_) [[likely]] {
      light_barrier();
    } else {
      full_barrier();
    }
    const bool open = entry_->load(std::memory_order_acquire) == key_;
    if (open) [[likely]] {
      copy();
    }
    announcement_->store(0, std::memory_order_release);
    return open;
  }

 private:
  std::uint64_t key_ = 0;
  const std::atomic<std::uint64_t>* entry_ = nullptr;
  std::atomic<std::uint64_t>* announcement_ = nullptr;
  bool owner_fences_ = false;
};

/// Copies between this process and a trusted peer on the same host, in both directions, each under
/// a key that the memory's owner can close.
class DirectAccess : public KeyIssuer {
 public:
  /// The most that one copy moves, and so about the longest that closing a key waits.
  static constexpr std::size_t largest_copy = 512 * kib;
  static constexpr std::size_t most_ranges = 256;

  enum class Use : std::uint8_t { kernel, mapped };

  // As the owner

  /// Returns zero if there is no key to spare.
  virtual std::uint64_t open_key(Use use) = 0;

  /// Closes every key for good.
  virtual void close_all() noexcept = 0;

  /// A word that both sides can change, which belongs to this side's `key`.
  virtual std::atomic<std::uint64_t>& own_counter(std::uint64_t key) noexcept = 0;

  // As the accessor

  [[nodiscard]] virtual bool can_copy() const noexcept = 0;

  /// Has the kernel copy between the two lists, which have the same total size.
  virtual CopyResult copy(Direction direction, std::uint64_t key, std::span<const iovec> local,
                          std::span<const iovec> remote) noexcept = 0;

  [[nodiscard]] virtual MappedKey mapped_key(std::uint64_t key) noexcept = 0;

  /// Whether the peer has closed every key, because the connection is ending.
  [[nodiscard]] virtual bool peer_has_closed() const noexcept = 0;

  virtual std::atomic<std::uint64_t>& peer_counter(std::uint64_t key) noexcept = 0;
};

}  // namespace verbline::detail
