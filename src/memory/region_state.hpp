#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>
#include <verbline/bytes.hpp>
#include <verbline/detail/ref.hpp>

#include "util/os/fd.hpp"
#include "util/os/mapping.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

class AccessRight;
class RegionIndex;

/// The shared state of a `Region`: its memory, and the access rights to that memory. Safe to use
/// from any thread.
class RegionState : NonMovable {
 public:
  /// Allocates `size` bytes.
  explicit RegionState(std::size_t size);

  /// Registers the caller's memory.
  RegionState(MutableBytes memory, bool read_only) noexcept
      : bytes_(memory), read_only_(read_only) {}

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_read_only() const noexcept { return read_only_; }

  /// The memfd of allocated memory, if it has one. Use the memfd only while an access right is
  /// pinned.
  [[nodiscard]] const Fd& file() const noexcept { return file_; }

  /// Another fd for `file`, through which the memory cannot be written. It is empty on a failure.
  [[nodiscard]] Fd open_read_only() const;

  [[nodiscard]] bool is_closed() const noexcept { return is_closed_.load(); }

  /// Revokes `right` when the region closes.
  void track(const std::shared_ptr<AccessRight>& right);

  /// Removes the region from `index` when the region closes.
  void set_index(std::shared_ptr<RegionIndex> index) noexcept { index_ = std::move(index); }

  /// Revokes every access right, and frees allocated memory.
  void close() noexcept;

 private:
  Fd file_;
  Mapping mapping_;
  MutableBytes bytes_;
  bool read_only_ = false;
  std::atomic<bool> is_closed_ = false;
  std::shared_ptr<RegionIndex> index_;
  ForkGeneration generation_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<AccessRight>> rights_;
  /// The process that created `rights_`. A forked child revokes only the rights that it has created
  /// itself.
  ForkGeneration rights_generation_;
};

}  // namespace verbline::detail
