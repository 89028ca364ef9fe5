#include "endpoint/rma/import.hpp"

#include <array>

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

void Import::open(const Imported& answer, const Fd& file, bool of_mkey) {
  constexpr Access all_rights = Access::read | Access::write | Access::atomic;
  if (answer.rights > static_cast<std::uint64_t>(all_rights) || answer.size > INT64_MAX) {
    violation("it described a grant that cannot be");
  }
  state_ = State::open;
  is_of_mkey_ = of_mkey;
  bounds_ = {.size = answer.size, .rights = static_cast<Access>(answer.rights)};
  memory_ = answer.memory;
  path_ = AccessPath::framed;
  if (DirectAccess* direct = connection_->direct(); direct != nullptr && memory_.key != 0) {
    mapped_key_ = direct->mapped_key(memory_.key);
    if (map(answer, file)) {
      path_ = AccessPath::mapped;
    } else if (direct->can_copy()) {
      path_ = AccessPath::kernel;
    }
  } else if (connection_->dma() != nullptr && memory_.key != 0) {
    path_ = AccessPath::device;
  }
}

bool Import::map(const Imported& answer, const Fd& file) {
  // Without restartable sequences, the owner could not cut a plain copy off.
  if (!file || answer.size == 0 || !prepare_rseq() ||
      !is_sealed_memfd(file, end_of(answer.file_offset, answer.size))) {
    return false;
  }
  try {
    mapping_ = connection_->rma_initiator().mappings().map(
        file, answer.memory.address - answer.file_offset, !allows(Access::read, bounds_.rights));
  } catch (const Error& error) {
    connection_->loop().log().write(LogLevel::info, "a grant of {} is not mapped: {}",
                                    connection_->name(), error.what());
    return false;
  }
  mapped_ = mapping_->data() + answer.file_offset;
  return true;
}

void Import::refuse() noexcept {
  state_ = State::refused;
  mapped_ = nullptr;
  mapping_.reset();
}

bool Import::is_direct(const AccessRequest& access) const noexcept {
  if (access.kind == Request::Kind::atomic) {
    return path_ == AccessPath::mapped && is_word_aligned(address_of(mapped_));
  }
  return path_ == AccessPath::mapped || path_ == AccessPath::kernel;
}

bool Import::is_for_rdma(const AccessRequest& access) const noexcept {
  // A card's atomics need not exclude the CPU's, and it checks no key for a transfer of no bytes.
  return path_ == AccessPath::device && access.kind != Request::Kind::atomic &&
         access.progress->length != 0;
}

CopyResult Import::copy_some(AccessRequest& access) const noexcept {
  if (path_ == AccessPath::kernel && access.progress->length != 0) {
    return copy_by_kernel(access);
  }
  if (access.progress->length == 0 ? mapped_key_.is_open()
                                   : prepare_rseq() && copy_mapped(access)) {
    return CopyResult::copied;
  }
  return mapped_key_.is_open() || connection_->direct()->peer_has_closed() ? CopyResult::failed
                                                                           : CopyResult::revoked;
}

bool Import::copy_mapped(AccessRequest& access) const noexcept {
  if (access.kind == Request::Kind::atomic) {
    auto& atomic = static_cast<AtomicRequest&>(access);
    atomic.progress->issued.offset = sizeof atomic.old;
    return mapped_key_.apply(mapped_ + atomic.one.offset, atomic.operand, atomic.expected,
                             atomic.old);
  }
  // Each piece counts for a little more than its size, so that tiny ones are bounded too.
  for (std::size_t moved = 0; moved < DirectAccess::max_copy; moved += cache_line) {
    const Piece piece = next_piece(access, access.progress->issued, DirectAccess::max_copy);
    const std::size_t size = piece.data.size();
    if (size == 0) {
      break;
    }
    const auto [to, from] = mapped_ends(access.kind == Request::Kind::write, piece, mapped_);
    if (!mapped_key_.copy(to, from, size)) {
      return false;
    }
    access.progress->issued.offset += size;
    moved += size;
  }
  return true;
}

CopyResult Import::copy_by_kernel(AccessRequest& access) const noexcept {
  // NOLINTBEGIN(*-member-init): they are filled as far as they are used.
  std::array<iovec, DirectAccess::max_ranges> local;
  std::array<iovec, DirectAccess::max_ranges> remote;
  // NOLINTEND(*-member-init)
  std::size_t count = 0;
  for (std::size_t left = DirectAccess::max_copy; left != 0 && count < local.size(); ++count) {
    const Piece piece = next_piece(access, access.progress->issued, left);
    if (piece.data.empty()) {
      break;
    }
    local[count] = local_range(piece.data);
    remote[count] = remote_range(memory_.address + piece.offset, piece.data.size());
    access.progress->issued.offset += piece.data.size();
    left -= piece.data.size();
  }
  return connection_->direct()->copy(direction_of(access), memory_.key, {local.data(), count},
                                     {remote.data(), count});
}

}  // namespace verbline::detail
