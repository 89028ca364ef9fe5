#include "endpoint/rma/remote_regions.hpp"

#include <algorithm>
#include <utility>
#include <verbline/grant.hpp>

#include "endpoint/connection.hpp"

namespace verbline::detail {

Access rights_from_peer(std::uint64_t rights) {
  if (rights > static_cast<std::uint64_t>(Access::read | Access::write | Access::atomic)) {
    violation("it described a grant that cannot be");
  }
  return static_cast<Access>(rights);
}

RemoteRegions::RemoteRegions(Connection& connection, std::uint64_t grant_id,
                             std::optional<Digest> proof, Import* import)
    : connection_(&connection), import_(import), grant_id_(grant_id), proof_(proof) {
  connection.rma_initiator().add(*this);
}

RemoteRegions::~RemoteRegions() { connection_->rma_initiator().remove(*this); }

bool RemoteRegions::request_next(TxQueue& tx_queue) {
  const bool is_sent =
      requested_ == 0 && proof_
          ? tx_queue.put(frame(FrameType::import, grant_id_, sizeof(Digest)), *proof_)
          : tx_queue.put(frame(FrameType::import_region, grant_id_, sizeof requested_),
                         bytes_of(requested_));
  requested_ += is_sent ? 1 : 0;
  return is_sent;
}

void RemoteRegions::check(const Imported& response) const {
  const bool is_last = regions_.size() + 1 == response.regions;
  const std::uint64_t end = end_of(map_.size(), response.region_size);
  if (response.size > INT64_MAX || response.regions == 0 || response.regions > max_grant_regions ||
      (is_last ? end != response.size : end >= response.size) ||
      (!regions_.empty() && (response.regions != count_ || response.size != bounds_.size ||
                             rights_from_peer(response.rights) != bounds_.rights))) {
    violation("it described a grant that cannot be");
  }
}

void RemoteRegions::add(const Imported& response, const Fd& file, bool of_mkey) {
  check(response);
  count_ = response.regions;
  is_of_mkey_ = of_mkey;
  bounds_ = {.size = response.size, .rights = rights_from_peer(response.rights)};

  RemoteBuffer remote{.key = response.memory,
                      .size = response.region_size,
                      .kind = file ? MemoryKind::memfd : MemoryKind::host,
                      .is_writable = !allows(Access::read, bounds_.rights),
                      .file = &file,
                      .file_offset = response.file_offset};
  BulkPath* path = connection_->bulk_paths().attach(remote, MemoryKind::host);
  is_mixed_ |= !regions_.empty() && path != path_;
  path_ = path;
  if (!remote.failure.empty()) {
    connection_->loop().log().write(LogLevel::info, "a grant of {} is not mapped: {}",
                                    connection_->name(), remote.failure);
  }
  map_.append(regions_.size(), 0, response.region_size);
  regions_.push_back({.size = response.region_size,
                      .key = response.memory,
                      .mapping = std::move(remote.mapping.owner),
                      .mapped = remote.mapping.data});
  if (regions_.size() == count_) {
    open();
  }
}

void RemoteRegions::open() {
  state_ = State::open;
  if (is_mixed_) {
    // One transfer takes one path, so all regions take the path for ordinary memory.
    const auto lacks_key = [](const Region& region) { return region.key.key == 0; };
    RemoteBuffer first{.key = regions_.front().key, .size = regions_.front().size};
    path_ = std::ranges::any_of(regions_, lacks_key)
                ? nullptr
                : connection_->bulk_paths().attach(first, MemoryKind::host);
    for (Region& region : regions_) {
      region = {.size = region.size, .key = region.key, .mapping = {}};
    }
  } else if (regions_.front().mapped != nullptr) {
    mapped_base_ = std::ranges::min_element(regions_, {}, &Region::mapped)->mapped;
    for (Region& region : regions_) {
      region.key.address = address_of(region.mapped) - address_of(mapped_base_);
    }
  }
}

void RemoteRegions::refuse() noexcept {
  state_ = State::refused;
  unlink();
  path_ = nullptr;
  mapped_base_ = nullptr;
  regions_.clear();
}

}  // namespace verbline::detail
