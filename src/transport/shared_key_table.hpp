#pragma once

#include <atomic>
#include <cstdint>

#include "transport/mapped_key.hpp"

namespace verbline::detail {

/// The state of a bulk path's keys, where both processes see it in shared memory. With it, an
/// initiator can check a key without a round trip, and two processes can share one copy.
class SharedKeyTable {
 public:
  /// No key is zero, so the counter of key zero is free. It holds the serial number of the last
  /// notice that the owner of the memory has accepted.
  static constexpr std::uint64_t notice_counter = 0;

  /// A word that both processes may change. There is one for each key of this side.
  virtual std::atomic<std::uint64_t>& own_counter(std::uint64_t key) noexcept = 0;

  /// The same for a key of the peer.
  virtual std::atomic<std::uint64_t>& peer_counter(std::uint64_t key) noexcept = 0;

  /// The entry of one of the peer's keys.
  [[nodiscard]] virtual MappedKey mapped_key(std::uint64_t key) noexcept = 0;

  /// Whether the peer has revoked all its keys, because the connection is ending.
  [[nodiscard]] virtual bool peer_has_closed() const noexcept = 0;

 protected:
  ~SharedKeyTable() = default;
};

}  // namespace verbline::detail
