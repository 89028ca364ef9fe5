#include <utility>

#include "endpoint/connection.hpp"
#include "endpoint/rma/rma_target.hpp"
#include "endpoint/worker_tables.hpp"

// The part of `RmaTarget` that answers imports, and gives the peer keys for direct access.

namespace verbline::detail {

RmaTarget::ImportedGrant& RmaTarget::insert(std::uint64_t id, std::shared_ptr<AccessRight> right,
                                            std::shared_ptr<GrantMemory> memory) {
  if (imported_.size() >= prune_at_) {
    std::erase_if(imported_, [](const auto& each) {
      return each.second.right->is_revoked() && !each.second.importer.linked();
    });
    std::erase_if(last_lease_ids_,
                  [this](const auto& each) { return find(block_of(each.second)) == nullptr; });
    prune_at_ = (2 * imported_.size()) + 16;
  }
  ImportedGrant& imported = imported_[id];
  imported.right = std::move(right);
  imported.memory = std::move(memory);
  return imported;
}

void RmaTarget::on_import(std::uint64_t grant_id, const Digest& proof) {
  GrantState* grant = connection_->tables().grants().find(grant_id);
  const bool is_proved =
      grant != nullptr &&
      same_digest(proof, import_proof(grant->data().secret, connection_->session().digest));
  if (is_proved && find(grant_id) == nullptr) {
    ImportedGrant& imported = insert(grant_id, grant->right(), grant->memory());
    if (connection_->bulk_paths().shared_keys() != nullptr) {
      grant->add(imported.importer, *connection_);
    }
  }
  queue_response({.request_type = FrameType::import,
                  .result = is_proved ? AccessStatus::allowed : AccessStatus::revoked,
                  .weight = import_weight,
                  .grant_id = grant_id});
}

void RmaTarget::on_import_region(std::uint64_t grant_id, std::uint64_t region) {
  // Without shared keys, a key for a whole region would outlast the leases of a block.
  const bool names_regions =
      grant_id < first_lease_block ||
      (!is_lease_id(grant_id) && connection_->bulk_paths().shared_keys() != nullptr);
  const ImportedGrant* grant = names_regions ? find(grant_id) : nullptr;
  if (grant != nullptr && region >= grant->memory->share().regions.size()) {
    violation("it asked for region {} of a grant that has {}", region,
              grant->memory->share().regions.size());
  }
  queue_response({.request_type = FrameType::import,
                  .result = grant != nullptr ? AccessStatus::allowed : AccessStatus::revoked,
                  .weight = import_weight,
                  .grant_id = grant_id,
                  .value = region});
}

RemoteKey RmaTarget::expose(ImportedGrant& grant, Buffer buffer) {
  const auto [path, key] = connection_->bulk_paths().expose(buffer, grant.right->bounds().rights);
  if (path != nullptr) {
    grant.right->track_key(*path, key.key);
    grant.can_be_mapped = (*path)->access_path() == AccessPath::mapped;
  }
  return key;
}

void RmaTarget::expose_whole(ImportedGrant& grant, MemoryKind kind) {
  grant.key = expose(grant, {.kind = kind, .may_fault = true, .scattered = grant.memory.get()});
}

RemoteKey RmaTarget::key_for(ImportedGrant& grant, std::size_t region) {
  const GrantShare& share = grant.memory->share();
  if (share.is_strict) {
    return {};
  }
  const Buffer buffer = share.regions[region].buffer();
  if (connection_->bulk_paths().shared_keys() != nullptr) {
    if (grant.key.key == 0) {
      expose_whole(grant, grant.memory->is_all_allocated() ? MemoryKind::memfd : MemoryKind::host);
    }
    return grant.key.key != 0 ? RemoteKey{address_of(buffer.data), grant.key.key} : RemoteKey();
  }
  grant.keys.resize(share.regions.size());
  if (grant.keys[region].key == 0) {
    grant.keys[region] = expose(grant, buffer);
  }
  return grant.keys[region];
}

bool RmaTarget::send_imported(ImportedGrant& grant, std::size_t region) {
  Connection& connection = *connection_;
  std::byte* space = connection.tx_queue().reserve(sizeof(Imported));
  if (space == nullptr) {
    return false;
  }
  const GrantShare& share = grant.memory->share();
  const std::uint64_t size = grant.right->bounds().size;
  Imported body{.size = size,
                .rights = static_cast<std::uint64_t>(share.rights),
                .memory = key_for(grant, region),
                .region_size = size};
  std::uint8_t flags = grant.right->mkey() != nullptr ? flag::of_mkey : 0;
  if (body.memory.key != 0 || region != 0) {
    const GrantedRegion& granted = share.regions[region];
    body.regions = share.regions.size();
    body.region_size = granted.size;
    if (grant.can_be_mapped) {
      body.file_offset = granted.offset;
      flags = send_memfd(connection.link(), *granted.state, !allows(Access::read, share.rights))
                  ? flag::has_file
                  : 0;
    }
  }
  copy_bytes(space, bytes_of(body));
  connection.tx_queue().commit(frame(FrameType::imported, 0, sizeof body, flags));
  return true;
}

}  // namespace verbline::detail
