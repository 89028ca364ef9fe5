#pragma once

#include <algorithm>
#include <cstdint>

namespace verbline::detail {

/// Skips an attempt that has been failing. The first failure costs no skip, and each further
/// failure in a row about doubles the number of skips.
class SkipBackoff {
 public:
  [[nodiscard]] bool should_skip() noexcept {
    if (skips_left_ == 0) [[likely]] {
      return false;
    }
    --skips_left_;
    return true;
  }

  void note_success() noexcept { next_skips_ = 0; }
  void note_failure() noexcept {
    skips_left_ = next_skips_;
    next_skips_ = std::min((2 * next_skips_) + 1, max_skips);
  }

 private:
  static constexpr std::uint32_t max_skips = 127;

  std::uint32_t next_skips_ = 0;
  std::uint32_t skips_left_ = 0;
};

}  // namespace verbline::detail
