#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>
#include <verbline/detail/scheduler.hpp>

#include "endpoint/rma/remote_regions.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

/// A lease as its owner has described it in `lease` frames.
struct PeerLease {
  /// With a shared key, the slices lie in these regions. Otherwise each is a region of its own,
  /// with a key in `keys`.
  std::shared_ptr<RemoteRegions> regions;
  std::vector<RemoteKey> keys;
  SliceMap map;
  std::uint64_t key = 0;
  Access rights = Access::none;
  Clock::time_point deadline;
  bool is_complete = false;
  bool has_ended = false;
  /// Whether the slices are known to lie in the regions.
  bool is_checked = false;
};

/// The leases through which this side can copy by itself. Any other lease works in frames, so it is
/// always safe to forget one.
///
/// On a link with shared keys, the first lease of a block starts the import of its grant's regions.
/// The owner does not say when it revokes such a lease. The shared key shows it, and those leases
/// are dropped as new leases come.
class PeerLeases : NonMovable {
 public:
  explicit PeerLeases(Connection& connection) noexcept : connection_(&connection) {}

  void on_lease(const FrameHeader& header, Bytes payload);
  void on_lease_end(std::uint64_t id) noexcept;

  /// Whether one more block may import that many regions.
  [[nodiscard]] bool has_room_for(std::uint64_t regions) const noexcept;

  /// Null unless the lease can be used without frames now.
  [[nodiscard]] std::shared_ptr<const PeerLease> find(std::uint64_t id);

 private:
  void add(std::uint64_t id, const LeaseHead& head);
  void prune();

  Connection* connection_;
  IdMap<std::shared_ptr<PeerLease>> leases_;
  IdMap<std::shared_ptr<RemoteRegions>> blocks_;
  /// The entries and the slices of `leases_`, and the amount at which to prune next.
  std::size_t weight_ = 0;
  std::size_t prune_at_ = 0;
  /// The lease of the last frame.
  std::uint64_t last_id_ = 0;
};

}  // namespace verbline::detail
