#include "endpoint/rma/peer_leases.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <verbline/grant.hpp>

#include "endpoint/connection.hpp"

namespace verbline::detail {
namespace {

/// An entry takes about as much memory as this many slices.
constexpr std::size_t entry_weight = 8;

/// These bound the memory that a peer can make this side use: 32 MiB of slices, or twice that
/// between two prunes.
constexpr std::size_t max_weight = std::size_t{1} << 20U;
constexpr std::size_t max_blocks = 1024;
constexpr std::size_t max_regions = 4 * max_grant_regions;

}  // namespace

void PeerLeases::on_lease(const FrameHeader& header, Bytes payload) {
  LeaseHead head;
  if (!is_lease_id(header.word) || header.size != payload.size() || header.size < sizeof head ||
      (header.size - sizeof head) % sizeof(LeasedSlice) != 0) {
    violation("it described a lease in {} bytes", header.size);
  }
  std::memcpy(&head, payload.data(), sizeof head);
  if (weight_ >= prune_at_) {
    prune();
  }
  // Only the lease of the last frame can be continued. So a lease that has been pruned part-way is
  // ignored to its end.
  if (std::exchange(last_id_, header.word) != header.word) {
    add(header.word, head);
  }
  const auto found = leases_.find(header.word);
  if (found == leases_.end() || found->second->is_complete) {
    return;
  }
  PeerLease& lease = *found->second;
  for (Bytes rest = payload.subspan(sizeof head); !rest.empty();
       rest = rest.subspan(sizeof(LeasedSlice))) {
    const auto slice = value_of<LeasedSlice>(rest.first(sizeof(LeasedSlice)));
    if (slice.size == 0 || end_of(lease.map.size(), slice.size) > INT64_MAX ||
        slice.offset > INT64_MAX) {
      violation("it described a lease that cannot be");
    }
    if (lease.regions != nullptr) {
      lease.map.append(slice.region, slice.offset, slice.size);
    } else {
      lease.map.append(lease.keys.size(), 0, slice.size);
      lease.keys.push_back({.address = slice.offset, .key = slice.region});
    }
    ++weight_;
  }
  lease.is_complete = (header.flags & flag::last) != 0;
}

void PeerLeases::add(std::uint64_t id, const LeaseHead& head) {
  const Access rights = rights_from_peer(head.rights);
  weight_ += entry_weight;
  std::shared_ptr<RemoteRegions> regions;
  if (connection_->bulk_paths().shared_keys() != nullptr) {
    const std::uint64_t block = block_of(id);
    if (blocks_.size() >= max_blocks && !blocks_.contains(block)) {
      prune_at_ = std::min(prune_at_, weight_ + max_blocks);
      return;
    }
    if (!blocks_.contains(block)) {
      blocks_.emplace(block,
                      std::make_shared<RemoteRegions>(*connection_, block, std::nullopt, nullptr));
    }
    regions = blocks_.at(block);
  }
  leases_[id] = std::allocate_shared<PeerLease>(
      RecyclingAllocator<PeerLease>(),
      PeerLease{.regions = std::move(regions),
                .keys = {},
                .map = {},
                .key = head.key,
                .rights = rights,
                .deadline = Clock::time_point(Clock::duration(head.deadline))});
}

void PeerLeases::on_lease_end(std::uint64_t id) noexcept {
  if (const auto node = leases_.extract(id)) {
    node.mapped()->has_ended = true;
  }
}

void PeerLeases::prune() {
  SharedKeyTable* keys = connection_->bulk_paths().shared_keys();
  // The next lease of a block imports its regions again. So a key of zero, which the owner sends
  // while its key table is full, does not last.
  std::erase_if(blocks_, [&](const auto& each) {
    const RemoteRegions& regions = *each.second;
    if (regions.state() != RemoteRegions::State::open) {
      return regions.state() == RemoteRegions::State::refused;
    }
    const std::uint64_t key = regions.keys().front().key;
    return key == 0 || !keys->mapped_key(key).is_open();
  });
  weight_ = 0;
  for (auto next = leases_.begin(); next != leases_.end();) {
    const PeerLease& lease = *next->second;
    const std::size_t weight = entry_weight + lease.map.slices().size();
    if ((keys == nullptr ||
         (blocks_.contains(block_of(next->first)) && keys->mapped_key(lease.key).is_open())) &&
        weight_ + weight <= max_weight) {
      weight_ += weight;
      ++next;
    } else {
      next = leases_.erase(next);
    }
  }
  prune_at_ = (2 * weight_) + blocks_.size() + (16 * entry_weight);
}

bool PeerLeases::has_room_for(std::uint64_t regions) const noexcept {
  for (const auto& [block, known] : blocks_) {
    regions = saturating_add(regions, known->announced());
  }
  return regions <= max_regions;
}

std::shared_ptr<const PeerLease> PeerLeases::find(std::uint64_t id) {
  const auto found = leases_.find(id);
  if (found == leases_.end()) {
    return nullptr;
  }
  PeerLease& lease = *found->second;
  if (lease.regions == nullptr) {
    return lease.is_complete ? found->second : nullptr;
  }
  const RemoteRegions& grant = *lease.regions;
  if (!lease.is_complete || grant.state() != RemoteRegions::State::open ||
      grant.path() == nullptr) {
    return nullptr;
  }
  lease.is_checked =
      lease.is_checked ||
      (allows(grant.bounds().rights, lease.rights) &&
       std::ranges::all_of(lease.map.slices(), [&](const Slice& slice) {
         return slice.region < grant.map().slices().size() &&
                end_of(slice.offset, slice.size) <= grant.map().slices()[slice.region].size;
       }));
  return lease.is_checked ? found->second : nullptr;
}

}  // namespace verbline::detail
