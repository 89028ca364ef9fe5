#include "transport/shm/shm_paths.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <verbline/error.hpp>

#include "transport/mapped_key_sequences.hpp"
#include "transport/shm/access_copier.hpp"
#include "transport/shm/peer_mappings.hpp"
#include "util/cpu.hpp"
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

  RemoteKey expose(Buffer buffer, Access rights) final {
    return {.address = address_of(buffer.data),
            .key = keys_->open_key(
                buffer.kind == MemoryKind::memfd ? ShmKeys::Use::mapped : ShmKeys::Use::kernel,
                buffer, rights)};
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
    MappedCopier copier(mapping.key, transfer.streams);
    Piece next = transfer.peek(max_bulk_copy);
    // Each piece counts as a little more than its size, so that the number of tiny pieces is
    // bounded too.
    for (std::size_t moved = 0; moved < max_bulk_copy; moved += cache_line) {
      const std::size_t size = next.data.size();
      if (size == 0) {
        break;
      }
      const auto [to, from] = mapped_ends(writes, next, mapping.data);
      transfer.advance(size);
      next = transfer.peek(max_bulk_copy);
      if (!next.data.empty()) {
        prefetch_start(mapping.data + next.offset,
                       transfer.streams && writes ? 0 : next.data.size());
      }
      if (!copier.copy(to, from, size)) {
        return result_of_refusal(mapping.key, *keys_);
      }
      moved += size;
    }
    return TransferResult::moved;
  }

 private:
  PeerMappings mappings_;
};

/// Reaches ordinary memory, with `process_vm_readv` and `process_vm_writev` or, for a message,
/// through the bounce buffer if that is faster.
class KernelCopyPath final : public ShmPath {
 public:
  KernelCopyPath(std::shared_ptr<ShmKeys> keys, AssistInitiator& assist) noexcept
      : ShmPath(AccessPath::kernel, std::move(keys)), assist_(&assist) {}

  [[nodiscard]] bool supports(MemoryKind /*initiator*/,
                              MemoryKind /*owner*/) const noexcept override {
    return true;
  }

  bool attach(RemoteBuffer& /*remote*/) override {
    if (choosers_ == nullptr) {
      choosers_ = std::make_unique<Choosers>(*keys_, *assist_);
    }
    return keys_->can_copy();
  }

  CopyChooser* chooser_for_message(std::uint64_t length) override {
    auto& by_length = choosers_->messages;
    // One for each doubling of the length.
    std::size_t index = 0;
    while (index + 1 < by_length.size() && length > (64 * kib) << index) {
      ++index;
    }
    return &by_length[index];
  }

  TransferResult copy(Transfer& transfer) noexcept override {
    RangeList local;
    RangeList remote;
    while (local.bytes() != max_bulk_copy && !local.is_full() && !remote.is_full()) {
      const Piece piece = transfer.peek(max_bulk_copy - local.bytes());
      if (piece.data.empty()) {
        break;
      }
      local.add(local_range(piece.data));
      remote.add(remote_range(transfer.remote.address + piece.offset, piece.data.size()));
      transfer.advance(piece.data.size());
    }
    return transfer.method ? copy_message(transfer, local, remote)
                           : choosers_->accesses.copy(transfer, local, remote);
  }

 private:
  /// Only a link that uses this path needs these.
  struct Choosers {
    Choosers(ShmKeys& keys, AssistInitiator& assist) noexcept : accesses(keys, assist) {}

    std::array<CopyChooser, 8> messages;
    AccessCopier accesses;
  };

  TransferResult copy_message(const Transfer& transfer, RangeList& local,
                              RangeList& remote) noexcept {
    const auto kernel_copy = [&](const RangeList& local_part, const RangeList& remote_part) {
      return keys_->copy(transfer.direction, transfer.remote.key, local_part.ranges(),
                         remote_part.ranges());
    };
    if (transfer.method == CopyMethod::kernel) {
      return kernel_copy(local, remote);
    }
    // While the peer does not help, the kernel copies ever larger parts. The peer is asked again
    // after each part, since it may have been busy for only a moment.
    const std::size_t size = local.bytes();
    for (std::size_t part = 64 * kib; local.bytes() != 0; part *= 2) {
      assist_->read_through_bounce_buffer(transfer.remote.key, local, remote);
      const bool has_moved = local.bytes() != size;
      if (const std::size_t count = std::min(part, local.bytes()); count != 0) {
        if (const TransferResult result = kernel_copy(local.split(count), remote.split(count));
            result != TransferResult::moved) {
          return has_moved ? TransferResult::cut_short : result;
        }
      }
    }
    return TransferResult::moved;
  }

  AssistInitiator* assist_;
  std::unique_ptr<Choosers> choosers_;
};

}  // namespace

BulkPaths make_bulk_paths(const std::shared_ptr<ShmKeys>& keys, AssistInitiator& assist) {
  return BulkPaths(
      {std::make_shared<MappedPath>(keys), std::make_shared<KernelCopyPath>(keys, assist)});
}

}  // namespace verbline::detail::shm
