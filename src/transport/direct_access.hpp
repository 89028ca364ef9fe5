#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "memory/access_right.hpp"
#include "transport/mapped_key.hpp"
#include "util/iovec.hpp"
#include "util/os/barrier.hpp"
#include "util/units.hpp"

namespace verbline::detail {

enum class Direction : std::uint8_t { to_peer, from_peer };

/// Memory that the other side may copy to or from by itself, unless `key` is zero.
struct RemoteKey {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

enum class CopyResult : std::uint8_t {
  copied,
  revoked,    ///< The key is closed. Nothing was copied.
  failed,     ///< Nothing was copied. Frames will do better, or bring the reason.
  cut_short,  ///< The same, but part was copied.
};

/// Copies between this process and a trusted peer on the same host, in both directions, each under
/// a key that the memory's owner can close.
class DirectAccess : public KeyIssuer {
 public:
  /// The most that one copy moves. Closing a key may wait for one such copy by the kernel.
  static constexpr std::size_t max_copy = 512 * kib;
  static constexpr std::size_t max_ranges = 256;

  enum class Use : std::uint8_t { kernel, mapped };

  /// No key is zero, so its counter is free. It holds the serial number of the last notice that the
  /// owner has accepted.
  static constexpr std::uint64_t notice_counter = 0;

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
