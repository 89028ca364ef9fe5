#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "transport/copy_chooser.hpp"
#include "transport/shm/assist_initiator.hpp"

namespace verbline::detail::shm {

/// Reads and writes the peer's registered memory, which may fault, and so only the kernel copies.
///
/// It can *split* a copy: the peer makes a kernel copy of the front, while this side makes one of
/// the back. The peer gains most for scattered pieces of its memory, since the kernel has to pin
/// the pages of each remote range, but not those of a local range.
class AccessCopier : NonMovable {
 public:
  AccessCopier(ShmKeys& keys, AssistInitiator& assist) noexcept : keys_(&keys), assist_(&assist) {}

  /// Copies one part of `transfer`, which has already been advanced past that part.
  TransferResult copy(Transfer& transfer, RangeList& local, RangeList& remote) noexcept;

 private:
  /// Sizes that differ by less than a factor of 16 share a `Shape`.
  static constexpr std::size_t size_classes = 3;
  static constexpr std::size_t shares = 32;

  /// What has been learned about copies of one direction, total size and mean size of range.
  struct Shape {
    CopyChooser chooser{CopyMethod::kernel, CopyMethod::split};
    /// The peer's part of a split copy, out of `shares`. It moves so that both finish together.
    std::size_t peer_share = shares / 2;
  };

  Shape& shape_of(Direction direction, const RangeList& remote) noexcept;
  TransferResult copy_staged(Transfer& transfer, RangeList& local, RangeList& remote) noexcept;
  TransferResult copy_unstaged(Transfer& transfer, RangeList& local, RangeList& remote) noexcept;
  TransferResult copy_split(Transfer& transfer, RangeList& local, RangeList& remote,
                            std::size_t& peer_share) noexcept;

  ShmKeys* keys_;
  AssistInitiator* assist_;
  std::array<std::array<std::array<Shape, size_classes>, size_classes>, 2> shapes_;
};

}  // namespace verbline::detail::shm
