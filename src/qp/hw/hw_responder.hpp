#pragma once

#include <cstddef>

#include "qp/hw/hw_cq.hpp"
#include "qp/hw/hw_recv_queue.hpp"
#include "qp/qp.hpp"
#include "qp/wqe_details.hpp"

namespace verbline::detail::hw {

/// The receive side of a `HwQp`: it turns the QP's receive CQEs into completions.
class HwResponder : NonMovable {
 public:
  HwResponder(Qp& qp, ib::IbvQp& ibv_qp, HwKeyTable& keys, QpCqPoller& cq);

  [[nodiscard]] QpCqPoller& cq() const noexcept { return *cq_; }

  // For the QP's own receive queue
  ib::PostResult post(ib::ReceiveList& list) noexcept { return ibv_qp_->post(list); }
  void note_posted(const Wqe& receive) noexcept;

  void on_connected() noexcept;
  void on_completion(const ibv_wc& completion);

  // The error state

  void on_last_wqe_reached() noexcept { last_wqe_reached_ = true; }

  /// Whether the device has returned every receive, when the QP has been in ERR for `waited`.
  [[nodiscard]] bool is_flushed(Clock::duration waited) const noexcept;

  /// The QP is in the state RESET, so no more CQEs will come.
  void on_halted() noexcept;

  /// The QP is about to be used again.
  void reset() noexcept;

  /// Call this once the QP has been destroyed.
  void release_resources() noexcept { cq_->unreserve_receives(queue_->number(), queue_->depth()); }

 private:
  void on_message(Wqe::Owner receive, const Completion& completion);
  void fail(Wqe::Owner receive, const WcStatus& status);

  Qp* qp_;
  ib::IbvQp* ibv_qp_;
  HwKeyTable* keys_;
  HwRecvQueue* queue_;
  QpCqPoller* cq_;
  bool uses_srq_;
  bool is_soft_roce_;
  /// This QP's part of the CQ's count.
  Outstanding outstanding_;
  /// How many receives of the QP's own queue the device has flushed.
  std::size_t flushed_ = 0;
  bool last_wqe_reached_ = false;
};

}  // namespace verbline::detail::hw
