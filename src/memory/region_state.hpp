#pragma once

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

/// What stands behind a `Region`. Safe to use from any thread.
class RegionState : NonMovable {
 public:
  /// Allocates `size` bytes.
  explicit RegionState(std::size_t size);

  /// Registers the caller's memory.
  RegionState(MutableBytes memory, bool read_only) noexcept
      : bytes_(memory), read_only_(read_only) {}

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_read_only() const noexcept { return read_only_; }

  /// The memfd behind allocated memory, if there is one. Use it only while an access right is
  /// pinned.
  [[nodiscard]] const Fd& file() const noexcept { return file_; }

  /// Has `right` revoked when the region closes.
  void track(const std::shared_ptr<AccessRight>& right);

  /// Has it taken out of `index` when it closes.
  void set_index(std::shared_ptr<RegionIndex> index) noexcept { index_ = std::move(index); }

  /// Revokes every access right, and frees allocated memory.
  void close() noexcept;

 private:
  Fd file_;
  Mapping mapping_;
  MutableBytes bytes_;
  bool read_only_ = false;
  std::shared_ptr<RegionIndex> index_;
  ForkGeneration generation_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<AccessRight>> rights_;
  /// A forked child revokes the access rights that it has made, and leaves its parent's alone.
  ForkGeneration rights_generation_;
};

}  // namespace verbline::detail
