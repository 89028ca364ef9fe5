#include "transport/shm/access_copier.hpp"

#include <algorithm>
#include <span>

#include "util/cpu.hpp"

namespace verbline::detail::shm {
namespace {

/// A copy is worth splitting from this size on, or from this many ranges.
constexpr std::size_t min_split_size = 32 * kib;
constexpr std::size_t min_split_ranges = 16;

/// The CPU gathers a range of up to this size in less time than the kernel takes to pin it.
constexpr std::size_t max_short_range = 1 * kib;
constexpr std::size_t max_staged = 128 * kib;
constexpr std::size_t page = 4 * kib;
static_assert(max_staged + page <= bounce_size);

std::size_t mean_size(const RangeList& list) noexcept {
  return list.bytes() / std::max<std::size_t>(list.ranges().size(), 1);
}

std::uint64_t first_address(const RangeList& list) noexcept {
  return address_of(list.ranges().front().iov_base);
}

/// Whether to *stage* the local bytes: the CPU copies them to or from one range of the bounce
/// buffer, which lies at the same offset in its page as the remote bytes.
bool gains_by_staging(Direction direction, const RangeList& local,
                      const RangeList& remote) noexcept {
  if (mean_size(local) <= max_short_range) {
    return local.ranges().size() >= min_split_ranges;
  }
  return mean_size(remote) > max_short_range &&
         (direction == Direction::to_peer
              ? is_string_copy_slow(first_address(remote), first_address(local))
              : is_string_copy_slow(first_address(local), first_address(remote)));
}

bool has_overlap(const RangeList& front, const RangeList& back) noexcept {
  // One range may have been cut in two.
  std::array<iovec, max_kernel_ranges + 1> all;  // NOLINT(*-member-init)
  const std::span ranges(
      all.begin(),
      std::ranges::copy(back.ranges(), std::ranges::copy(front.ranges(), all.begin()).out).out);
  std::ranges::sort(ranges, {}, [](const iovec& range) { return address_of(range.iov_base); });
  return std::ranges::adjacent_find(ranges, [](const iovec& first, const iovec& second) {
           return address_of(first.iov_base) + first.iov_len > address_of(second.iov_base);
         }) != ranges.end();
}

}  // namespace

TransferResult AccessCopier::copy(Transfer& transfer, RangeList& local,
                                  RangeList& remote) noexcept {
  return !transfer.local_may_fault && gains_by_staging(transfer.direction, local, remote)
             ? copy_staged(transfer, local, remote)
             : copy_unstaged(transfer, local, remote);
}

AccessCopier::Shape& AccessCopier::shape_of(Direction direction, const RangeList& remote) noexcept {
  const auto class_of = [](std::size_t size) {
    return (size > 4 * kib ? 1U : 0U) + (size > 64 * kib ? 1U : 0U);
  };
  return shapes_[static_cast<std::size_t>(direction)][class_of(remote.bytes())]
                [class_of(mean_size(remote))];
}

TransferResult AccessCopier::copy_staged(Transfer& transfer, RangeList& local,
                                         RangeList& remote) noexcept {
  const bool writes = transfer.direction == Direction::to_peer;
  for (bool has_moved = false; local.bytes() != 0; has_moved = true) {
    RangeList remote_part = remote.split(std::min(remote.bytes(), max_staged));
    const MutableBytes stage = assist_->borrow_bounce_buffer().subspan(
        first_address(remote_part) % page, remote_part.bytes());
    if (writes) {
      local.gather(stage);
    }
    RangeList staged;
    staged.add(local_range(stage));
    if (const TransferResult result = copy_unstaged(transfer, staged, remote_part);
        result != TransferResult::moved) {
      return has_moved ? TransferResult::cut_short : result;
    }
    if (!writes) {
      local.scatter(stage);
    }
  }
  return TransferResult::moved;
}

TransferResult AccessCopier::copy_unstaged(Transfer& transfer, RangeList& local,
                                           RangeList& remote) noexcept {
  const auto copy_alone = [&] {
    return keys_->copy(transfer.direction, transfer.remote.key, local.ranges(), remote.ranges());
  };
  const std::size_t size = remote.bytes();
  if (size < min_split_size && remote.ranges().size() < min_split_ranges) {
    return copy_alone();
  }
  Shape& shape = shape_of(transfer.direction, remote);
  const CopyMethod method = shape.chooser.begin(Clock::now());
  const TransferResult result = method == CopyMethod::split
                                    ? copy_split(transfer, local, remote, shape.peer_share)
                                    : copy_alone();
  shape.chooser.end(method, size, Clock::now());
  return result;
}

TransferResult AccessCopier::copy_split(Transfer& transfer, RangeList& local, RangeList& remote,
                                        std::size_t& peer_share) noexcept {
  using Ending = AssistInitiator::Ending;
  const bool writes = transfer.direction == Direction::to_peer;
  bool has_moved = false;
  TransferResult result = TransferResult::moved;
  const auto copy_part = [&](const RangeList& local_part, const RangeList& remote_part) {
    if (result == TransferResult::moved && local_part.bytes() != 0) {
      result = keys_->copy(transfer.direction, transfer.remote.key, local_part.ranges(),
                           remote_part.ranges());
      has_moved |= result == TransferResult::moved;
    }
  };

  // Programs that were written for RDMA devices poll the end of a buffer, so that end is copied
  // last.
  const std::size_t tail =
      remote.ranges().size() == 1 && transfer.peek(1).data.empty() ? cache_line : 0;
  const std::size_t front = ((remote.bytes() - tail) * peer_share / shares) + 1;
  const RangeList local_front = local.split(front);
  const RangeList remote_front = remote.split(front);
  assist_->post_kernel_copy(transfer.direction, transfer.remote.key, local_front, remote_front);

  // Where pieces overlap, the later piece wins.
  const bool pieces_overlap =
      writes ? has_overlap(remote_front, remote) : has_overlap(local_front, local);
  if (!pieces_overlap) {
    copy_part(local.split(local.bytes() - tail), remote.split(remote.bytes() - tail));
  }
  const Ending ending = assist_->finish_kernel_copy();
  has_moved |= ending != Ending::untouched;
  if (ending == Ending::finished_before_wait) {
    peer_share = std::min(peer_share + 1, shares - 1);
  } else if (ending == Ending::finished_during_wait) {
    peer_share = std::max<std::size_t>(peer_share - 1, 1);
  } else {
    copy_part(local_front, remote_front);
  }
  copy_part(local, remote);
  return result != TransferResult::moved && has_moved ? TransferResult::cut_short : result;
}

}  // namespace verbline::detail::shm
