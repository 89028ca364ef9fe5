#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <verbline/detail/requests.hpp>

#include "descriptor/descriptor_data.hpp"
#include "endpoint/frames.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "memory/bounds.hpp"
#include "transport/bulk_path.hpp"

namespace verbline::detail {

/// A read or a write, as a bulk path sees it.
class RmaTransfer : public Transfer {
 public:
  inline explicit RmaTransfer(AccessRequest& access) noexcept;

  Piece peek(std::size_t limit) final {
    return next_piece(*access_, access_->progress->issued, limit);
  }
  void advance(std::size_t count) final { access_->progress->issued.offset += count; }

 protected:
  AccessRequest* access_;
};

/// The state behind a `RemoteMemory`: a peer's grant, and the bulk path to its memory. Its hook is
/// linked until the `import` frame has been sent.
class Import final : public Counted, public Hook<> {
 public:
  enum class State : std::uint8_t { pending, open, refused };

  Import(Connection& connection, const DescriptorData& grant);
  ~Import() override;

  [[nodiscard]] Connection& connection() const noexcept { return *connection_; }
  [[nodiscard]] std::uint64_t grant_id() const noexcept { return grant_id_; }
  [[nodiscard]] const Digest& proof() const noexcept { return proof_; }
  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] AccessPath path() const noexcept { return access_path_; }
  [[nodiscard]] RemoteKey remote_key() const noexcept { return remote_key_; }

  /// Until the owner has responded, these are the bounds that the descriptor claims.
  [[nodiscard]] const Bounds& bounds() const noexcept { return bounds_; }

  /// Whether the grant is of an mkey. Only the owner can tell which ranges an mkey accepts.
  [[nodiscard]] bool is_of_mkey() const noexcept { return is_of_mkey_; }

  /// Its `data` is null unless the grant is mapped. Its `key` is valid on any path with shared
  /// keys.
  [[nodiscard]] const PeerMapping& mapping() const noexcept { return mapping_; }

  /// Applies the owner's response, and chooses the fastest path that works.
  void open(const Imported& response, const Fd& file, bool of_mkey);

  /// The grant is revoked, or the connection has ended. This unmaps the peer's memory.
  void refuse() noexcept;

  /// The bulk path has refused the key, so from now on everything goes in frames.
  void drop_bulk_path() noexcept {
    bulk_path_ = nullptr;
    access_path_ = AccessPath::framed;
  }

  /// Whether the initiator can see by itself that the key is still open.
  [[nodiscard]] bool has_shared_keys() const noexcept {
    return bulk_path_ != nullptr && bulk_path_->shared_keys() != nullptr;
  }

  /// The bulk path that `access` takes, or null if it goes in frames.
  [[nodiscard]] BulkPath* path_for(const AccessRequest& access) const noexcept;

  /// Carries out the next bounded part of `access`, whose path is synchronous.
  TransferResult copy_some(AccessRequest& access) const noexcept;

  /// The id in the initiator's table of imports.
  std::uint64_t id = 0;
  /// The requests that wait for the owner's response to the import.
  List<Request, InQueue> waiting;
  /// Whatever the link needs to keep for as long as the import lives.
  std::shared_ptr<void> keep;

 private:
  void destroy() noexcept override;

  Ref<Connection> connection_;
  PeerMapping mapping_;
  Bounds bounds_;
  State state_ = State::pending;
  AccessPath access_path_ = AccessPath::unknown;
  bool is_of_mkey_ = false;
  BulkPath* bulk_path_ = nullptr;
  std::uint64_t grant_id_;
  RemoteKey remote_key_;
  Digest proof_;
};

inline RmaTransfer::RmaTransfer(AccessRequest& access) noexcept
    : Transfer(direction_of(access), access.import->remote_key(), access.progress->length),
      access_(&access) {
  mapping = &access.import->mapping();
}

}  // namespace verbline::detail
