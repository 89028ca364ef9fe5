#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "transport/shm/segment.hpp"
#include "util/copy.hpp"

namespace verbline::detail::shm {

/// One side of a bounded copy, as a list of address ranges that is consumed from the front.
// NOLINTNEXTLINE(*-member-init): only the entries that have been added are used.
class RangeList {
 public:
  [[nodiscard]] bool is_full() const noexcept { return end_ == ranges_.size(); }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::span<const iovec> ranges() const noexcept {
    return std::span(ranges_).subspan(begin_, end_ - begin_);
  }

  /// Joins `range` to the last range if they are adjacent, because the kernel pins the pages of
  /// each range separately.
  void add(iovec range) noexcept {
    if (end_ != 0 && address_of(ranges_[end_ - 1].iov_base) + ranges_[end_ - 1].iov_len ==
                         address_of(range.iov_base)) {
      ranges_[end_ - 1].iov_len += range.iov_len;
    } else {
      ranges_[end_++] = range;
    }
    bytes_ += range.iov_len;
  }

  /// Removes up to `limit` bytes of the first range, and returns them.
  iovec take(std::size_t limit) noexcept {
    iovec& first = ranges_[begin_];
    const iovec taken{.iov_base = first.iov_base, .iov_len = std::min(first.iov_len, limit)};
    first = remote_range(address_of(first.iov_base) + taken.iov_len, first.iov_len - taken.iov_len);
    begin_ += first.iov_len == 0 ? 1 : 0;
    bytes_ -= taken.iov_len;
    return taken;
  }

  /// Removes the first `count` bytes, and returns them as a list.
  RangeList split(std::size_t count) noexcept {
    RangeList front;
    while (front.bytes() != count) {
      front.add(take(count - front.bytes()));
    }
    return front;
  }

  /// These two copy between `bytes` and the front of a list of local ranges, which they remove.
  void scatter(Bytes bytes) noexcept {
    while (!bytes.empty()) {
      const iovec part = take(bytes.size());
      copy_bytes(static_cast<std::byte*>(part.iov_base), bytes.first(part.iov_len));
      bytes = bytes.subspan(part.iov_len);
    }
  }
  void gather(MutableBytes bytes) noexcept {
    while (!bytes.empty()) {
      const iovec part = take(bytes.size());
      copy_bytes(bytes.data(), {static_cast<const std::byte*>(part.iov_base), part.iov_len});
      bytes = bytes.subspan(part.iov_len);
    }
  }

 private:
  std::array<iovec, max_kernel_ranges> ranges_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace verbline::detail::shm
