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
      grant_id_(grant.grant_id),
      proof_(import_proof(grant.secret, connection.session().digest)) {
  connection.rma_initiator().add(*this);
}

Import::~Import() { connection_->rma_initiator().remove(*this); }

void Import::destroy() noexcept {
  const WorkerGuard locked(connection_->worker_lock());
  delete this;
}

void Import::open(const Imported& response, const Fd& file, bool of_mkey) {
  constexpr Access all_rights = Access::read | Access::write | Access::atomic;
  if (response.rights > static_cast<std::uint64_t>(all_rights) || response.size > INT64_MAX) {
    violation("it described a grant that cannot be");
  }
  state_ = State::open;
  is_of_mkey_ = of_mkey;
  bounds_ = {.size = response.size, .rights = static_cast<Access>(response.rights)};
  remote_key_ = response.memory;

  RemoteBuffer remote{.key = response.memory,
                      .size = response.size,
                      .kind = file ? MemoryKind::memfd : MemoryKind::host,
                      .is_writable = !allows(Access::read, bounds_.rights),
                      .file = &file,
                      .file_offset = response.file_offset};
  bulk_path_ = connection_->bulk_paths().attach(remote, MemoryKind::host);
  access_path_ = bulk_path_ != nullptr ? bulk_path_->access_path() : AccessPath::framed;
  mapping_ = std::move(remote.mapping);
  if (SharedKeyTable* keys = bulk_path_ != nullptr ? bulk_path_->shared_keys() : nullptr) {
    mapping_.key = keys->mapped_key(remote_key_.key);
  }
  if (!remote.failure.empty()) {
    connection_->loop().log().write(LogLevel::info, "a grant of {} is not mapped: {}",
                                    connection_->name(), remote.failure);
  }
}

void Import::refuse() noexcept {
  state_ = State::refused;
  bulk_path_ = nullptr;
  mapping_.data = nullptr;
  mapping_.owner.reset();
}

BulkPath* Import::path_for(const AccessRequest& access) const noexcept {
  // An atomic needs a mapping: only the CPU's atomic instructions are atomic with respect to each
  // other and to those of the owner.
  if (access.kind == Request::Kind::atomic) {
    return mapping_.data != nullptr && is_word_aligned(address_of(mapping_.data)) ? bulk_path_
                                                                                  : nullptr;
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
    succeeded = prepare_rseq() && mapping_.key.apply(mapping_.data + atomic.one.offset,
                                                     atomic.operand, atomic.expected, atomic.old);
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
