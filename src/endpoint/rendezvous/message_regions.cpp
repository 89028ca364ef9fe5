#include "endpoint/rendezvous/message_regions.hpp"

#include <iterator>
#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"

namespace verbline::detail {
namespace {

/// Bounds the memfds that wait at the peer.
constexpr std::size_t max_unacknowledged = 64;

constexpr std::uint8_t region_flags(bool writable) noexcept {
  return writable ? flag::for_write : 0;
}

/// The last entry of `by_address` that starts at or before `address`, or null.
template <class Map>
const typename Map::value_type* entry_before(const Map& by_address, std::uint64_t address) {
  const auto after = by_address.upper_bound(address);
  return after != by_address.begin() ? &*std::prev(after) : nullptr;
}

}  // namespace

MessageRegions::Tables& MessageRegions::tables_for(bool writable) {
  if (tables_ == nullptr) {
    tables_ = std::make_unique<std::array<Tables, 2>>();
  }
  return (*tables_)[writable ? 1 : 0];
}

void MessageRegions::share(Bytes buffer, bool writable) {
  if (connection_->bulk_paths().shared_keys() == nullptr) {
    return;
  }
  if (const auto* sent = tables_ != nullptr
                             ? entry_before(tables_for(writable).own, address_of(buffer.data()))
                             : nullptr) {
    if (sent->second->is_closed()) {
      drop_freed(writable);
    } else if (encloses(sent->second->bytes(), buffer)) {
      return;
    }
  }
  if (auto region = connection_->tables().regions().find_shareable(buffer)) {
    drop_freed(writable);
    send_region(std::move(region), writable);
  }
}

void MessageRegions::drop_freed(bool writable) {
  std::erase_if(tables_for(writable).own, [&](const auto& each) {
    const bool is_freed = each.second->is_closed();
    if (is_freed) {
      connection_->control(frame(FrameType::region_drop, each.first, 0, region_flags(writable)));
    }
    return is_freed;
  });
}

void MessageRegions::send_region(std::shared_ptr<const RegionState> region, bool writable) {
  auto& own = tables_for(writable).own;
  if (own.size() == max_regions || unacknowledged_ == max_unacknowledged) {
    return;
  }
  // The frame must not be queued, so that its memfd stays in order with those of imports.
  TxQueue& tx_queue = connection_->tx_queue();
  const std::uint64_t address = address_of(region->bytes().data());
  const std::uint64_t size = region->bytes().size();
  std::byte* space = tx_queue.reserve_control(sizeof size);
  if (space != nullptr && send_memfd(connection_->link(), *region, writable)) {
    copy_bytes(space, bytes_of(size));
    tx_queue.commit(frame(FrameType::region, address, sizeof size, region_flags(writable)));
    ++unacknowledged_;
    own.emplace(address, std::move(region));
  }
}

PeerBuffer MessageRegions::attach(RemoteKey key, std::uint64_t size, bool writable) const {
  const BulkPaths& paths = connection_->bulk_paths();
  if (const auto* found = tables_ != nullptr && key.key != 0
                              ? entry_before((*tables_)[writable ? 1 : 0].peer, key.address)
                              : nullptr) {
    const std::uint64_t offset = key.address - found->first;
    const PeerBuffer& whole = found->second.whole;
    if (whole.path != nullptr && end_of(offset, size) <= found->second.size) {
      return {.path = whole.path,
              .mapping = {.data = whole.mapping.data + offset,
                          .key = paths.shared_keys()->mapped_key(key.key),
                          .owner = whole.mapping.owner}};
    }
  }
  RemoteBuffer remote{.key = key, .size = size, .is_writable = writable};
  return {.path = paths.attach(remote, MemoryKind::host)};
}

void MessageRegions::on_region(std::uint64_t address, std::uint64_t size, bool writable) {
  Connection& connection = *connection_;
  auto& peer = tables_for(writable).peer;
  if (peer.size() == max_regions || peer.contains(address)) {
    violation("it sent more than {} regions, or one region twice", max_regions);
  }
  PeerRegion& region = peer[address] = {.size = size, .whole = {}};
  if (const Fd file = connection.link().take_file()) {
    // No access is made under this key.
    RemoteBuffer remote{.key = {.address = address, .key = 1},
                        .size = size,
                        .kind = MemoryKind::memfd,
                        .is_writable = writable,
                        .file = &file};
    BulkPath* path = connection.bulk_paths().attach(remote, MemoryKind::host);
    if (remote.mapping.data != nullptr) {
      region.whole = {.path = path, .mapping = std::move(remote.mapping)};
    }
  }
  ++acks_due_;
  connection.want_to_send();
}

void MessageRegions::send_acks() {
  if (connection_->tx_queue().put(frame(FrameType::region_ack, acks_due_))) {
    acks_due_ = 0;
  }
}

void MessageRegions::on_region_ack(std::uint64_t count) {
  if (count > unacknowledged_) {
    violation("it acknowledged a region that was never sent");
  }
  unacknowledged_ -= count;
}

void MessageRegions::on_region_drop(std::uint64_t address, bool writable) noexcept {
  if (tables_ != nullptr) {
    tables_for(writable).peer.erase(address);
  }
}

}  // namespace verbline::detail
