#pragma once

#include <array>

#include "qp/wqe.hpp"
#include "transport/copy_chooser.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// Chooses whether a long request on shm is direct or goes in frames, by timing requests from their
/// sending to their completion. Frames pass through shared memory, as a bounce buffer's bytes do.
class DirectChooser {
 public:
  [[nodiscard]] bool prefers_direct(const Wqe& wqe) noexcept {
    return chooser_for(wqe).method() == CopyMethod::kernel;
  }

  /// These two do nothing unless the WQE `is_timed`.
  void on_sent(const Wqe& wqe) noexcept {
    if (wqe.is_timed) [[unlikely]] {
      chooser_for(wqe).begin(Clock::now());
    }
  }
  void on_acked(const Wqe& wqe) noexcept {
    if (wqe.is_timed) [[unlikely]] {
      chooser_for(wqe).end(wqe.is_direct ? CopyMethod::kernel : CopyMethod::bounce, wqe.length,
                           Clock::now());
    }
  }

  /// None of the requests in flight will be acknowledged.
  void on_rnr_nak() noexcept {
    for (CopyChooser& chooser : choosers_) {
      chooser.abandon_all();
    }
  }

 private:
  CopyChooser& chooser_for(const Wqe& wqe) noexcept {
    return choosers_[(wqe.fetches() ? 2U : 0U) + (wqe.length > 256 * kib ? 1U : 0U)];
  }

  std::array<CopyChooser, 4> choosers_;
};

}  // namespace verbline::detail
