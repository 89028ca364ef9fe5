#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "memory/domain_keys.hpp"
#include "util/os/checked_copy.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// Gives room for bytes that go into a region, to a caller that fills the room with the processor.
/// Where the region needs a checked copy, the room is a bounce buffer.
class RegionWriter {
 public:
  MutableBytes space(PinnedSpan target, bool is_checked) {
    target_ = std::move(target);
    is_checked_ = is_checked;
    if (!is_checked) {
      return target_.bytes;
    }
    bounce_.resize(std::min(target_.bytes.size(), 64 * kib));
    return bounce_;
  }

  /// Returns false if the region could not be written.
  [[nodiscard]] bool placed(std::size_t count) noexcept {
    const PinnedSpan target = std::exchange(target_, {});
    return !is_checked_ || checked_copy(target.bytes.data(), Bytes(bounce_).first(count));
  }

 private:
  PinnedSpan target_;
  bool is_checked_ = false;
  std::vector<std::byte> bounce_;
};

}  // namespace verbline::detail
