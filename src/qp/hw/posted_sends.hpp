#pragma once

#include <cstdint>
#include <utility>

#include "qp/hw/hw_cq.hpp"
#include "qp/send_queue.hpp"

namespace verbline::detail::hw {

/// The WQEs of one QP that are in the device's send queue. They are numbered in the order of
/// posting, and the number is the `wr_id`. This keeps the numbers, the QP's `SendQueue` and the
/// CQ's count of outstanding WQEs in step.
class PostedSends {
 public:
  PostedSends(SendQueue& wqes, QpCqPoller& cq, std::uint32_t depth) noexcept
      : wqes_(&wqes), cq_(&cq), depth_(depth) {}

  /// The number of the oldest posted WQE, and the number that the next WQE will get.
  [[nodiscard]] std::uint64_t oldest() const noexcept { return oldest_; }
  [[nodiscard]] std::uint64_t next() const noexcept { return next_; }
  [[nodiscard]] bool empty() const noexcept { return oldest_ == next_; }

  /// Whether the device's send queue has a slot for the WQE with this number.
  [[nodiscard]] bool has_room_for(std::uint64_t number) const noexcept {
    return number - oldest_ < depth_;
  }

  /// The device has accepted the first unsent WQE.
  void note_posted() noexcept {
    const Wqe& wqe = *wqes_->next_to_send();
    outstanding_.add(wqe);
    cq_->outstanding.add(wqe);
    wqes_->note_sent();
    ++next_;
  }

  /// The device has finished the oldest WQE. The caller then takes it from the `SendQueue`.
  void note_finished() noexcept {
    const Wqe& wqe = *wqes_->oldest_in_flight();
    outstanding_.remove(wqe);
    cq_->outstanding.remove(wqe);
    ++oldest_;
  }

  /// The QP has been reset, so no CQE will come for any posted WQE.
  void forget_all() noexcept {
    cq_->outstanding.remove(std::exchange(outstanding_, {}));
    oldest_ = next_;
  }

 private:
  SendQueue* wqes_;
  QpCqPoller* cq_;
  std::uint32_t depth_;
  std::uint64_t oldest_ = 0;
  std::uint64_t next_ = 0;
  Outstanding outstanding_;
};

}  // namespace verbline::detail::hw
