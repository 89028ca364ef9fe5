#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "endpoint/frames.hpp"

namespace verbline::detail {

class Connection;

/// The path to the buffer of one of the peer's sends or receives.
struct PeerBuffer {
  /// Null if the bytes have to go in frames.
  BulkPath* path = nullptr;
  /// Set if the path maps the buffer.
  PeerMapping mapping{};
};

/// The allocated regions that hold the buffers of one connection's rendezvous messages.
///
/// The peer maps such a region once, and then copies each message without a system call. Each
/// message still has its own key. The peer finds a region by the buffer's address, so a region that
/// has been freed is dropped before its addresses are sent again.
class MessageRegions : NonMovable {
 public:
  /// The most regions that one side may have sent and not dropped, for sends and for receives each.
  /// Further regions are treated as ordinary memory.
  static constexpr std::size_t max_regions = 256;

  explicit MessageRegions(Connection& connection) noexcept : connection_(&connection) {}

  /// Call this before sending the key of `buffer`, which the peer may read or else write. It may
  /// send frames, so do not call it between `reserve` and `commit`.
  void share(Bytes buffer, bool writable);

  [[nodiscard]] PeerBuffer attach(RemoteKey key, std::uint64_t size, bool writable) const;

  void on_region(std::uint64_t address, std::uint64_t size, bool writable);
  void on_region_ack(std::uint64_t count);
  void on_region_drop(std::uint64_t address, bool writable) noexcept;

  void produce() {
    if (acks_due_ != 0) [[unlikely]] {
      send_acks();
    }
  }

  /// Unmaps the peer's regions.
  void close() noexcept { tables_.reset(); }

 private:
  struct PeerRegion {
    std::uint64_t size = 0;
    /// Its path is null if the region could not be mapped.
    PeerBuffer whole;
  };

  /// Both are by address.
  struct Tables {
    std::map<std::uint64_t, std::shared_ptr<const RegionState>> own;
    std::map<std::uint64_t, PeerRegion> peer;
  };

  Tables& tables_for(bool writable);
  void drop_freed(bool writable);
  void send_region(std::shared_ptr<const RegionState> region, bool writable);
  void send_acks();

  Connection* connection_;
  /// Null until the first region. The second entry is for writable regions.
  std::unique_ptr<std::array<Tables, 2>> tables_;
  std::size_t unacknowledged_ = 0;
  std::size_t acks_due_ = 0;
};

}  // namespace verbline::detail
