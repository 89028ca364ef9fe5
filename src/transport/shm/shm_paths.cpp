#include "transport/shm/shm_paths.hpp"

#include <array>
#include <utility>
#include <verbline/error.hpp>

#include "transport/mapped_key_sequences.hpp"
#include "transport/shm/peer_mappings.hpp"
#include "util/iovec.hpp"
#include "util/os/rseq.hpp"

namespace verbline::detail::shm {
namespace {

/// The base of both paths. It implements the owner's side, which is the key table.
class ShmPath : public BulkPath {
 public:
  void close_key(std::uint64_t key) noexcept final { keys_->close_key(key); }
  [[nodiscard]] bool is_defunct() const noexcept final { return keys_->is_defunct(); }
  [[nodiscard]] SharedKeyTable* shared_keys() noexcept final { return keys_.get(); }

  RemoteKey expose(Buffer buffer, Access /*rights*/) final {
    return {.address = address_of(buffer.data),
            .key = keys_->open_key(access_path() == AccessPath::mapped ? ShmKeys::Use::mapped
                                                                       : ShmKeys::Use::kernel)};
  }

  void close() noexcept final {
    if (!keys_->is_defunct()) {
      keys_->close_all();
    }
  }

 protected:
  ShmPath(AccessPath access_path, std::shared_ptr<ShmKeys> keys) noexcept
      : BulkPath(access_path, true), keys_(std::move(keys)) {}

  std::shared_ptr<ShmKeys> keys_;
};

/// Maps the peer's memfd, and copies with the CPU inside a restartable sequence.
class MappedPath final : public ShmPath {
 public:
  explicit MappedPath(std::shared_ptr<ShmKeys> keys) noexcept
      : ShmPath(AccessPath::mapped, std::move(keys)) {}

  [[nodiscard]] bool supports(MemoryKind /*initiator*/, MemoryKind owner) const noexcept override {
    return owner == MemoryKind::memfd;
  }

  bool attach(RemoteBuffer& remote) override {
    // Without restartable sequences, the owner could not stop a copy when it revokes the key.
    if (remote.size == 0 || !prepare_rseq() ||
        !is_sealed_memfd(*remote.file, end_of(remote.file_offset, remote.size))) {
      return false;
    }
    try {
      std::shared_ptr<const Mapping> whole =
          mappings_.map(*remote.file, remote.key.address - remote.file_offset, remote.is_writable);
      std::byte* data = whole->data() + remote.file_offset;
      remote.mapping = {data, keys_->mapped_key(remote.key.key), std::move(whole)};
      return true;
    } catch (const Error& error) {
      remote.failure = error.what();
      return false;
    }
  }

  TransferResult copy(Transfer& transfer) noexcept override {
    const PeerMapping& mapping = *transfer.mapping;
    const bool writes = transfer.direction == Direction::to_peer;
    if (!prepare_rseq()) {
      return result_of_refusal(mapping.key, *keys_);
    }
    // Each piece counts as a little more than its size, so that the number of tiny pieces is
    // bounded too.
    for (std::size_t moved = 0; moved < max_bulk_copy; moved += cache_line) {
      const Piece piece = transfer.peek(max_bulk_copy);
      const std::size_t size = piece.data.size();
      if (size == 0) {
        break;
      }
      const auto [to, from] = mapped_ends(writes, piece, mapping.data);
      if (!mapping.key.copy(to, from, size)) {
        return result_of_refusal(mapping.key, *keys_);
      }
      transfer.advance(size);
      moved += size;
    }
    return TransferResult::moved;
  }

 private:
  PeerMappings mappings_;
};

/// Copies with `process_vm_readv` and `process_vm_writev`.
class KernelCopyPath final : public ShmPath {
 public:
  explicit KernelCopyPath(std::shared_ptr<ShmKeys> keys) noexcept
      : ShmPath(AccessPath::kernel, std::move(keys)) {}

  [[nodiscard]] bool supports(MemoryKind /*initiator*/,
                              MemoryKind /*owner*/) const noexcept override {
    return true;
  }

  bool attach(RemoteBuffer& /*remote*/) override { return keys_->can_copy(); }

  TransferResult copy(Transfer& transfer) noexcept override {
    // NOLINTBEGIN(*-member-init): every entry that is used is filled below.
    std::array<iovec, max_kernel_ranges> local;
    std::array<iovec, max_kernel_ranges> remote;
    // NOLINTEND(*-member-init)
    std::size_t local_count = 0;
    std::size_t remote_count = 0;
    std::uint64_t remote_end = 0;
    for (std::size_t left = max_bulk_copy; left != 0 && local_count < local.size();) {
      const Piece piece = transfer.peek(left);
      const std::size_t size = piece.data.size();
      if (size == 0) {
        break;
      }
      local[local_count++] = local_range(piece.data);
      // The kernel pins the pages of each remote range separately, so adjacent ranges are joined.
      if (remote_count != 0 && piece.offset == remote_end) {
        remote[remote_count - 1].iov_len += size;
      } else {
        remote[remote_count++] = remote_range(transfer.remote.address + piece.offset, size);
      }
      remote_end = piece.offset + size;
      transfer.advance(size);
      left -= size;
    }
    return keys_->copy(transfer.direction, transfer.remote.key, {local.data(), local_count},
                       {remote.data(), remote_count});
  }
};

}  // namespace

BulkPaths make_bulk_paths(const std::shared_ptr<ShmKeys>& keys) {
  return BulkPaths({std::make_shared<MappedPath>(keys), std::make_shared<KernelCopyPath>(keys)});
}

}  // namespace verbline::detail::shm
