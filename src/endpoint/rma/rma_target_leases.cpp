#include <algorithm>
#include <vector>

#include "endpoint/connection.hpp"
#include "endpoint/grant/lease_state.hpp"
#include "endpoint/rma/rma_target.hpp"
#include "endpoint/worker_tables.hpp"

// The part of `RmaTarget` that keeps the leases of its connection.
//
// A lease works in frames as soon as it is made. On a link with a bulk path, `lease` frames also
// give the peer the slices and their keys, with which the peer copies by itself. They are sent only
// when the link is next flushed, so a lease that is revoked before then costs the peer nothing.

namespace verbline::detail {
namespace {

/// On an RDMA device, each slice needs a registration. That takes about as long as copying 256 KiB
/// does, so a lease of many small slices, or of few bytes, is served in frames.
bool is_worth_registering(const SliceMap& map) noexcept {
  return map.size() >= 16 * kib && map.slices().size() <= 4 + (map.size() / (256 * kib));
}

}  // namespace

std::uint64_t RmaTarget::next_lease_id(const GrantState& grant) {
  if (connection_->has_ended()) {
    // No connection has this block.
    return first_lease_block + 1;
  }
  if (const auto last = last_lease_ids_.find(grant.id());
      last != last_lease_ids_.end() && is_lease_id(last->second + 1)) {
    return ++last->second;
  }
  const std::uint64_t block = connection_->tables().grants().next_lease_block();
  insert(block, AccessRight::create_child(grant.right(), {.size = grant.right()->bounds().size}),
         grant.memory());
  return last_lease_ids_[grant.id()] = block + 1;
}

void RmaTarget::add_lease(LeaseState& lease, Clock::time_point deadline) {
  ImportedGrant& entry = insert(lease.id(), lease.right(), lease.memory());
  entry.lease = &lease;
  entry.deadline = deadline;
  lease.add(entry.importer, *connection_);
  ++open_leases_;
  const BulkPaths& paths = connection_->bulk_paths();
  if (!lease.memory()->share().is_strict &&
      (paths.shared_keys() != nullptr ||
       (paths.asynchronous() != nullptr && is_worth_registering(lease.memory()->map())))) {
    unannounced_.push_back(entry);
    connection_->queue_all_sends(true);
    connection_->want_to_send();
  }
}

void RmaTarget::remove_lease(std::uint64_t id) noexcept {
  // Without shared keys, the peer would find out only by a remote access error.
  if (const auto node = imported_.extract(id);
      node.mapped().announced != 0 && !node.mapped().keys.empty()) {
    connection_->control(frame(FrameType::lease_end, id));
  }
  --open_leases_;
  connection_->queue_all_sends(!unannounced_.empty());
}

void RmaTarget::announce_leases() {
  while (!unannounced_.empty() && announce(*unannounced_.first())) {
    unannounced_.pop_front();
  }
  connection_->queue_all_sends(!unannounced_.empty());
}

/// Returns whether the peer can be given keys for all of the lease.
bool RmaTarget::expose_lease(ImportedGrant& lease) {
  const AccessRight::Pin pin(*lease.right);
  if (!pin) {
    return false;
  }
  if (connection_->bulk_paths().shared_keys() != nullptr) {
    // The key is not one for mapped use, so the peer fences each copy, and closing the key takes no
    // system call.
    if (lease.key.key == 0) {
      expose_whole(lease, MemoryKind::host);
    }
    return lease.key.key != 0;
  }
  for (const Slice& slice : lease.memory->map().slices().subspan(lease.keys.size())) {
    const Bytes bytes = lease.memory->region_of(slice).bytes().subspan(slice.offset, slice.size);
    if (lease.keys.emplace_back(expose(lease, Buffer::of_host(bytes))).key == 0) {
      return false;
    }
  }
  return true;
}

/// Returns false if the link is full.
bool RmaTarget::announce(ImportedGrant& lease) {
  constexpr std::size_t per_frame = (whole_frame_limit - sizeof(LeaseHead)) / sizeof(LeasedSlice);
  if (!expose_lease(lease)) {
    return true;
  }
  // Only a peer with shared keys is sure to have the same clock.
  const Clock::time_point deadline = lease.keys.empty() ? lease.deadline : Clock::time_point::max();
  const LeaseHead head{.key = lease.key.key,
                       .rights = static_cast<std::uint64_t>(lease.right->bounds().rights),
                       .deadline = deadline.time_since_epoch().count()};
  TxQueue& tx_queue = connection_->tx_queue();
  for (auto rest = lease.memory->map().slices().subspan(lease.announced); !rest.empty();) {
    const std::size_t count = std::min(rest.size(), per_frame);
    const std::size_t size = sizeof head + (count * sizeof(LeasedSlice));
    std::byte* space = tx_queue.reserve(size);
    if (space == nullptr) {
      return false;
    }
    copy_bytes(space, bytes_of(head));
    space += sizeof head;
    for (const Slice& slice : rest.first(count)) {
      LeasedSlice sent{.region = slice.region, .offset = slice.offset, .size = slice.size};
      if (!lease.keys.empty()) {
        sent.region = lease.keys[lease.announced].key;
        sent.offset = lease.keys[lease.announced].address;
      }
      ++lease.announced;
      copy_bytes(space, bytes_of(sent));
      space += sizeof sent;
    }
    rest = rest.subspan(count);
    tx_queue.commit(
        frame(FrameType::lease, lease.lease->id(), size, rest.empty() ? flag::last : 0));
  }
  return true;
}

void RmaTarget::end_leases() noexcept {
  for (auto next = imported_.begin(); next != imported_.end();) {
    // Ending a lease erases its entry.
    ImportedGrant& entry = (next++)->second;
    if (entry.lease != nullptr) {
      // The connection has collected the notices already.
      entry.importer.unlink();
      entry.lease->end_with_connection(*connection_);
    }
  }
}

}  // namespace verbline::detail
