#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/scheduler.hpp>

#include "endpoint/rma/remote_regions.hpp"
#include "util/hash.hpp"

namespace verbline::detail {

/// A lease as its owner has described it in `lease` frames.
struct PeerLease {
  std::shared_ptr<RemoteRegions> regions;
  SliceMap map;
  std::uint64_t key = 0;
  Access rights = Access::none;
  Clock::time_point deadline;
  bool is_complete = false;
  /// Whether the slices are known to lie in the regions.
  bool is_checked = false;
};

/// The leases through which this side can copy by itself, on a link with shared keys. Any other
/// lease works in frames, so it is always safe to forget one.
///
/// The first lease of a block starts the import of its grant's regions. The owner does not say when
/// it revokes a lease. The shared key shows it, and such leases are dropped as new leases come.
class PeerLeases : NonMovable {
 public:
  explicit PeerLeases(Connection& connection) noexcept : connection_(&connection) {}

  void on_lease(const FrameHeader& header, Bytes payload);

  /// Null unless the lease can be used without frames now.
  [[nodiscard]] std::shared_ptr<const PeerLease> find(std::uint64_t id);

 private:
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
