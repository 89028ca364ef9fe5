#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/bytes.hpp>

#include "runtime/loop.hpp"

namespace verbline::detail {

/// What the kernel last said about the mappings of one registered range. Each member is the number
/// of the `CopyPolicy` period in which the kernel said so, or zero.
struct MappingInfo {
  std::uint32_t queried_in = 0;
  std::uint32_t readable_in = 0;
  std::uint32_t writable_in = 0;
};

/// Describes one access that a request makes to registered memory.
struct CopyStep {
  /// A lower bound for the number of bytes that the request has yet to move.
  std::uint64_t size = 0;
  bool writes = false;
  /// The request has already moved bytes in this range.
  bool continues = false;
};

/// Decides whether the CPU may access registered memory directly, or must use `checked_copy`
/// because the memory might fault.
///
/// Direct access is allowed only if, within the current period of 100 ms, the kernel has said that
/// all of the registered range is anonymous memory with the right protection. Only the program's
/// own `munmap` or `mprotect` can make such memory fault. To catch those too, each period has a
/// budget of system calls. While the budget lasts, a short request gets `checked_copy`, and a long
/// request queries the kernel again.
class CopyPolicy {
 public:
  /// A policy that reads the clock for every access.
  CopyPolicy() = default;

  /// Once the budget is spent, this policy reads the clock only after `loop` has polled for events,
  /// which it does in every tick. `budget` is the number of short requests to check in a period.
  explicit CopyPolicy(const Loop& loop, int budget = default_budget) noexcept
      : loop_(&loop), full_budget_(budget) {}

  [[nodiscard]] bool needs_check(Bytes range, MappingInfo& info, CopyStep step) noexcept {
    if (safe_in(info, step) == spent_in_ && loop_ != nullptr &&
        loop_->event_polls() == clock_read_at_) [[likely]] {
      return false;
    }
    return decide(range, info, step);
  }

 private:
  static constexpr int default_budget = 256;
  static constexpr std::uint32_t no_period = UINT32_MAX;

  /// The last period in which the access was known to be safe.
  static std::uint32_t safe_in(const MappingInfo& info, CopyStep step) noexcept {
    return step.writes ? info.writable_in : info.readable_in;
  }
  bool decide(Bytes range, MappingInfo& info, CopyStep step) noexcept;

  const Loop* loop_ = nullptr;
  /// The loop's count of event polls when the clock was last read.
  std::uint64_t clock_read_at_ = 0;
  /// Equals `period_` once its budget is spent.
  std::uint32_t spent_in_ = no_period;
  std::uint32_t period_ = 0;
  int budget_ = 0;
  int full_budget_ = default_budget;
};

}  // namespace verbline::detail
