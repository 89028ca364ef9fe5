#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <verbline/detail/requests.hpp>

#include "descriptor/descriptor_data.hpp"
#include "endpoint/frames.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "memory/bounds.hpp"
#include "transport/direct_access.hpp"
#include "util/os/mapping.hpp"

namespace verbline::detail {

/// Where a piece of a read or a write on a mapped grant goes, and where it comes from.
inline std::pair<std::byte*, const std::byte*> mapped_ends(bool writes, const Piece& piece,
                                                           std::byte* mapped) noexcept {
  if (writes) {
    return {mapped + piece.offset, piece.data.data()};
  }
  return {writable(piece).data(), mapped + piece.offset};
}

/// A peer's grant, and the way to its memory. Its hook is linked until the owner has been asked.
class Import final : public Counted, public Hook<> {
 public:
  enum class State : std::uint8_t { asking, open, refused };

  Import(Connection& connection, const DescriptorData& grant);
  ~Import() override;

  [[nodiscard]] Connection& connection() const noexcept { return *connection_; }
  [[nodiscard]] std::uint64_t grant_id() const noexcept { return grant_id_; }
  [[nodiscard]] const Digest& proof() const noexcept { return proof_; }
  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] AccessPath path() const noexcept { return path_; }

  /// The descriptor's, until the owner has answered.
  [[nodiscard]] const Bounds& bounds() const noexcept { return bounds_; }

  /// Whether the grant is of an mkey, whose rules only its owner knows.
  [[nodiscard]] bool is_of_mkey() const noexcept { return is_of_mkey_; }

  /// Takes the owner's answer, and chooses the fastest path that works.
  void open(const Imported& answer, const Fd& file, bool of_mkey);

  /// Lets go of the peer's memory for good.
  void refuse() noexcept;

  /// The peer's card has refused the key.
  void leave_rdma() noexcept { path_ = AccessPath::framed; }

  /// Where the grant is mapped, or null. Touch it only under `mapped_key`.
  [[nodiscard]] std::byte* mapped() const noexcept { return mapped_; }
  [[nodiscard]] const MappedKey& mapped_key() const noexcept { return mapped_key_; }

  /// Whether `access` can do without frames: by `copy_some`, or as a job for a card.
  [[nodiscard]] bool is_direct(const AccessRequest& access) const noexcept;
  [[nodiscard]] bool is_for_rdma(const AccessRequest& access) const noexcept;
  [[nodiscard]] RemoteKey memory() const noexcept { return memory_; }

  /// Moves the next bounded part of `access`, which is direct.
  CopyResult copy_some(AccessRequest& access) const noexcept;

  /// The client's name for it, and the transfers that wait for the owner's answer.
  std::uint64_t id = 0;
  List<Request, InQueue> waiting;
  /// What its link needs for as long as it lives.
  std::shared_ptr<void> keep;

 private:
  void destroy() noexcept override;
  bool map(const Imported& answer, const Fd& file);
  bool copy_mapped(AccessRequest& access) const noexcept;
  CopyResult copy_by_kernel(AccessRequest& access) const noexcept;

  Ref<Connection> connection_;
  std::byte* mapped_ = nullptr;
  MappedKey mapped_key_;
  Bounds bounds_;
  State state_ = State::asking;
  AccessPath path_ = AccessPath::unknown;
  bool is_of_mkey_ = false;
  std::uint64_t grant_id_;
  RemoteKey memory_;
  std::shared_ptr<const Mapping> mapping_;
  Digest proof_;
};

}  // namespace verbline::detail
