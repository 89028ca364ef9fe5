#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/bytes.hpp>

namespace verbline::detail {

/// The kernel's last answer about the mappings of one registered range. Each member is the number
/// of a period of `CopyPolicy`, or zero.
struct MappingInfo {
  std::uint32_t queried_in = 0;
  std::uint32_t readable_in = 0;
  std::uint32_t writable_in = 0;
};

/// One step of a request, in registered memory.
struct CopyStep {
  /// How many bytes the request has yet to move, at least.
  std::uint64_t size = 0;
  bool writes = false;
  /// The request has already moved bytes in this range.
  bool continues = false;
};

/// Decides whether registered memory needs `checked_copy`, or the processor may touch the memory.
///
/// The processor may only if, within the present period of 100 ms, the kernel has said that all of
/// the registered range is anonymous memory with the right protection. Nothing but the program's
/// own `munmap` or `mprotect` can make such memory fault. To catch those too, each period has a
/// budget of system calls. While that lasts, a short request gets `checked_copy`, and a long
/// request asks the kernel again.
class CopyPolicy {
 public:
  /// `budget` counts short requests.
  explicit CopyPolicy(int budget = 256) noexcept : full_budget_(budget) {}

  [[nodiscard]] bool needs_check(Bytes range, MappingInfo& mapping_info, CopyStep step) noexcept {
    return safe_in(mapping_info, step) != spent_in_ && decide(range, mapping_info, step);
  }

  /// The clock is read once for each batch of requests. Call this when time may have passed.
  void end_batch() noexcept { spent_in_ = no_period; }

 private:
  static constexpr std::uint32_t no_period = UINT32_MAX;

  static std::uint32_t safe_in(const MappingInfo& mapping_info, CopyStep step) noexcept {
    return step.writes ? mapping_info.writable_in : mapping_info.readable_in;
  }
  bool decide(Bytes range, MappingInfo& mapping_info, CopyStep step) noexcept;

  /// The present period, if its budget is spent and the clock has been read in this batch.
  std::uint32_t spent_in_ = no_period;
  std::uint32_t period_ = 0;
  int budget_ = 0;
  int full_budget_;
};

}  // namespace verbline::detail
