#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <verbline/counters.hpp>
#include <verbline/detail/requests.hpp>
#include <verbline/lease.hpp>

#include "descriptor/descriptor_data.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "endpoint/rma/peer_leases.hpp"
#include "endpoint/rma/remote_regions.hpp"

namespace verbline::detail {

/// A read or a write, as a bulk path sees it.
class RmaTransfer : public Transfer {
 public:
  inline explicit RmaTransfer(AccessRequest& access) noexcept;

  inline Piece peek(std::size_t limit) final;
  void advance(std::size_t count) final { access_->progress->issued.offset += count; }

 protected:
  AccessRequest* access_;
};

/// The state behind a `RemoteMemory`: a peer's grant or lease, and the bulk path to its memory. Its
/// hook is linked while its usage has yet to be reported.
class Import final : public Counted, public Hook<>, public Recycled {
 public:
  using State = RemoteRegions::State;

  Import(Connection& connection, const DescriptorData& grant);
  Import(Connection& connection, const LeaseKeyData& lease);
  ~Import() override;

  [[nodiscard]] Connection& connection() const noexcept { return *connection_; }
  /// The id of the grant or the lease.
  [[nodiscard]] std::uint64_t grant_id() const noexcept { return grant_id_; }
  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] AccessPath path() const noexcept { return access_path_; }
  [[nodiscard]] RemoteKey remote_key() const noexcept { return remote_key_; }

  /// Until the owner has responded, these are the bounds that the descriptor or the key claims.
  [[nodiscard]] const Bounds& bounds() const noexcept { return bounds_; }

  /// Whether the grant is of an mkey. Only the owner can tell which ranges an mkey accepts.
  [[nodiscard]] bool is_of_mkey() const noexcept { return is_of_mkey_; }

  /// Its `data` is null unless the grant is mapped. Its `key` is valid on any path with shared
  /// keys.
  [[nodiscard]] const PeerMapping& mapping() const noexcept { return mapping_; }

  /// Whether a small access may copy at its offset in `mapping`, and add to `usage`, with no other
  /// step.
  [[nodiscard]] bool has_fast_path() const noexcept { return has_fast_path_; }
  void review_fast_path() noexcept {
    has_fast_path_ = linked() && mapping_.data != nullptr && slices_ == nullptr &&
                     deadline_ == Clock::time_point::max();
  }

  /// The start of `piece` that lies in one region, at its offset from `remote_key` and `mapping`.
  /// If regions have keys of their own, this sets `key`.
  [[nodiscard]] Piece locate(Piece piece, std::uint64_t& key) const noexcept {
    if (slices_ == nullptr || piece.data.empty()) [[likely]] {
      return piece;
    }
    const Slice slice = slices_->at(piece.offset, piece.data.size());
    const RemoteKey region = keys_[slice.region];
    key = has_shared_key_ ? key : region.key;
    return {.offset = region.address + slice.offset, .data = piece.data.first(slice.size)};
  }

  /// The owner has described every region of the grant.
  void open();

  /// The grant or lease is revoked, or the connection has ended. This unmaps the peer's memory.
  void refuse() noexcept;

  /// The bulk path has refused the key, so from now on everything goes in frames.
  void drop_bulk_path() noexcept {
    bulk_path_ = nullptr;
    access_path_ = AccessPath::framed;
  }

  /// A lease changes from frames to a bulk path, once its owner has described it and its grant.
  void review_lease();

  /// Whether the initiator can see by itself that the key is still open.
  [[nodiscard]] bool has_shared_keys() const noexcept {
    return bulk_path_ != nullptr && has_shared_key_;
  }

  /// The bulk path that `access` takes, or null if it goes in frames.
  [[nodiscard]] BulkPath* path_for(const AccessRequest& access) const noexcept;

  /// Carries out the next bounded part of `access`, whose path is synchronous.
  TransferResult copy_some(AccessRequest& access) const noexcept;

  AccessCounters usage;
  /// The requests that wait for the owner's response to the import.
  List<Request, InQueue> waiting;
  /// Whatever the link needs to keep for as long as the import lives.
  std::shared_ptr<void> keep;

 private:
  void destroy() noexcept override;
  void use_path(BulkPath* path, const SliceMap& map, std::span<const RemoteKey> keys,
                std::uint64_t shared_key);
  /// Where the word of an atomic is mapped. Null if it is not, or the CPU cannot change it at once.
  [[nodiscard]] std::byte* mapped_word(const AccessRequest& atomic) const noexcept;

  Ref<Connection> connection_;
  PeerMapping mapping_;
  Bounds bounds_;
  State state_;
  AccessPath access_path_;
  bool is_of_mkey_ = false;
  bool has_fast_path_ = false;
  bool has_shared_key_ = false;
  BulkPath* bulk_path_ = nullptr;
  std::uint64_t grant_id_;
  RemoteKey remote_key_;
  Clock::time_point deadline_ = Clock::time_point::max();
  /// A lease has neither while it goes in frames.
  std::shared_ptr<RemoteRegions> regions_;
  std::shared_ptr<const PeerLease> lease_;
  /// Null if the memory is contiguous.
  const SliceMap* slices_ = nullptr;
  std::span<const RemoteKey> keys_;
};

inline RmaTransfer::RmaTransfer(AccessRequest& access) noexcept
    : Transfer(direction_of(access), access.import->remote_key(), access.progress->length),
      access_(&access) {
  mapping = &access.import->mapping();
}

inline Piece RmaTransfer::peek(std::size_t limit) {
  return access_->import->locate(next_piece(*access_, access_->progress->issued, limit),
                                 remote.key);
}

}  // namespace verbline::detail
