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
  const bool is_last = keys_.size() + 1 == response.regions;
  const std::uint64_t end = end_of(map_.size(), response.region_size);
  if (response.size > INT64_MAX || response.regions == 0 || response.regions > max_grant_regions ||
      (response.regions > 1 && response.region_size == 0) ||
      (is_last ? end != response.size : end >= response.size) ||
      (!keys_.empty() && (response.regions != count_ || response.size != bounds_.size ||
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
  is_mixed_ |= !keys_.empty() && path != path_;
  path_ = path;
  if (!remote.failure.empty()) {
    connection_->loop().log().write(LogLevel::info, "a grant of {} is not mapped: {}",
                                    connection_->name(), remote.failure);
  }
  map_.append(keys_.size(), 0, response.region_size);
  keys_.push_back(response.memory);
  if (remote.mapping.data != nullptr) {
    mappings_.push_back(std::move(remote.mapping));
  }
  if (keys_.size() == count_) {
    open();
  }
}

void RemoteRegions::open() {
  state_ = State::open;
  if (is_mixed_) {
    // One transfer takes one path, so all regions take the path for ordinary memory.
    RemoteBuffer first{.key = keys_.front(), .size = map_.slices().front().size};
    path_ = std::ranges::find(keys_, 0U, &RemoteKey::key) != keys_.end()
                ? nullptr
                : connection_->bulk_paths().attach(first, MemoryKind::host);
    mappings_.clear();
  } else if (!mappings_.empty()) {
    mapped_base_ = std::ranges::min_element(mappings_, {}, &PeerMapping::data)->data;
    for (std::size_t index = 0; index < keys_.size(); ++index) {
      keys_[index].address = address_of(mappings_[index].data) - address_of(mapped_base_);
    }
  }
}

void RemoteRegions::refuse() noexcept {
  state_ = State::refused;
  unlink();
  path_ = nullptr;
  mapped_base_ = nullptr;
  mappings_.clear();
}

}  // namespace verbline::detail
