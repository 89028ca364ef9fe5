#pragma once

#include <cstdint>

namespace verbline {

/// Statistics of the verbs calls that a worker's endpoints and queue pairs have made.
struct VerbsCounters {
  /// Calls of `ibv_post_send`, the work requests that they posted, and how many of those were
  /// inline.
  std::uint64_t doorbells = 0;
  std::uint64_t requests = 0;
  std::uint64_t inline_requests = 0;
  /// Calls of `ibv_post_recv` and `ibv_post_srq_recv`.
  std::uint64_t receive_doorbells = 0;
  std::uint64_t send_completions = 0;
  std::uint64_t receive_completions = 0;
  /// Bytes that went through the library's registered buffers, in either direction.
  std::uint64_t copied_bytes = 0;
  /// Calls of `ibv_reg_mr`.
  std::uint64_t registrations = 0;

  bool operator==(const VerbsCounters&) const = default;
};

}  // namespace verbline
