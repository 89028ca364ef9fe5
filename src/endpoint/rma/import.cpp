#include "endpoint/rma/import.hpp"

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "memory/atomic.hpp"
#include "transport/mapped_key_sequences.hpp"
#include "util/os/rseq.hpp"

namespace verbline::detail {

Import::Import(Connection& connection, const DescriptorData& grant)
    : connection_(connection),
      bounds_{.size = grant.size, .rights = grant.access},
      state_(State::pending),
      access_path_(AccessPath::unknown),
      grant_id_(grant.grant_id),
      regions_(std::allocate_shared<RemoteRegions>(
          RecyclingAllocator<RemoteRegions>(), connection, grant.grant_id,
          import_proof(grant.secret, connection.session().digest), this)) {}

Import::Import(Connection& connection, const LeaseKeyData& lease)
    : connection_(connection),
      bounds_{.size = lease.size, .rights = static_cast<Access>(lease.rights)},
      state_(State::open),
      access_path_(AccessPath::framed),
      grant_id_(lease.lease_id) {}

Import::~Import() { connection_->rma_initiator().usage().take(*this); }

void Import::destroy() noexcept {
  const WorkerGuard locked(connection_->worker_lock());
  delete this;
}

void Import::open() {
  state_ = State::open;
  is_of_mkey_ = regions_->is_of_mkey();
  bounds_ = regions_->bounds();
  use_path(regions_->path(), regions_->map(), regions_->keys(), regions_->keys().front().key);
}

void Import::review_lease() {
  if (regions_ != nullptr || lease_ != nullptr || state_ != State::open) [[likely]] {
    return;
  }
  lease_ = connection_->rma_initiator().find_lease(grant_id_);
  if (lease_ == nullptr) {
    return;
  }
  regions_ = lease_->regions;
  bounds_ = {.size = lease_->map.size(), .rights = lease_->rights};
  deadline_ = lease_->deadline;
  if (regions_ != nullptr) {
    use_path(regions_->path(), lease_->map, regions_->keys(), lease_->key);
  } else {
    use_path(connection_->bulk_paths().asynchronous(), lease_->map, lease_->keys, 0);
  }
}

void Import::use_path(BulkPath* path, const SliceMap& map, std::span<const RemoteKey> keys,
                      std::uint64_t shared_key) {
  bulk_path_ = path;
  access_path_ = path != nullptr ? path->access_path() : AccessPath::framed;
  keys_ = keys;
  mapping_.data = regions_ != nullptr ? regions_->mapped_base() : nullptr;
  if (map.slices().size() > 1) {
    slices_ = &map;
  } else if (!map.slices().empty()) {
    const Slice& only = map.slices().front();
    remote_key_ = {.address = keys[only.region].address + only.offset,
                   .key = keys[only.region].key};
    mapping_.data += mapping_.data != nullptr ? remote_key_.address : 0;
  }
  if (SharedKeyTable* table = path != nullptr ? path->shared_keys() : nullptr) {
    has_shared_key_ = true;
    remote_key_.key = shared_key;
    mapping_.key = table->mapped_key(shared_key);
  }
}

void Import::refuse() noexcept {
  state_ = State::refused;
  bulk_path_ = nullptr;
  mapping_.data = nullptr;
  has_fast_path_ = false;
  slices_ = nullptr;
  lease_.reset();
  regions_.reset();
}

std::byte* Import::mapped_word(const AccessRequest& atomic) const noexcept {
  if (mapping_.data == nullptr) {
    return nullptr;
  }
  std::uint64_t key = 0;
  const Piece word = locate(atomic.one, key);
  std::byte* mapped = mapping_.data + word.offset;
  return word.data.size() == atomic.one.data.size() && is_word_aligned(address_of(mapped))
             ? mapped
             : nullptr;
}

BulkPath* Import::path_for(const AccessRequest& access) const noexcept {
  // The owner of a lease may not have had the chance to close the key at the deadline. It decides
  // by its own clock, and answers a frame without the harm that a refused RDMA request does.
  if (lease_ != nullptr &&
      (lease_->has_ended || (deadline_ != Clock::time_point::max() && Clock::now() >= deadline_))) {
    return nullptr;
  }
  // An atomic needs a mapping: only the CPU's atomic instructions are atomic with respect to each
  // other and to those of the owner.
  if (access.kind == Request::Kind::atomic) {
    return mapped_word(access) != nullptr ? bulk_path_ : nullptr;
  }
  // A transfer of no bytes must still fail after a revoke. A device would not check its key.
  if (access.progress->length == 0 && !has_shared_keys()) [[unlikely]] {
    return nullptr;
  }
  return bulk_path_;
}

TransferResult Import::copy_some(AccessRequest& access) const noexcept {
  bool succeeded = false;
  if (access.kind == Request::Kind::atomic) {
    auto& atomic = static_cast<AtomicRequest&>(access);
    atomic.progress->issued.offset = sizeof atomic.old;
    succeeded = prepare_rseq() && mapping_.key.apply(mapped_word(atomic), atomic.operand,
                                                     atomic.expected, atomic.old);
  } else if (access.progress->length == 0) {
    succeeded = mapping_.key.is_open();
  } else {
    RmaTransfer transfer(access);
    return bulk_path_->copy(transfer);
  }
  return succeeded ? TransferResult::moved
                   : result_of_refusal(mapping_.key, *bulk_path_->shared_keys());
}

}  // namespace verbline::detail
