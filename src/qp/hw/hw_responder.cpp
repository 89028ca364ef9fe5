#include "qp/hw/hw_responder.hpp"

#include <endian.h>

#include <utility>

#include "qp/hw/staged_payload.hpp"
#include "qp/local_wqe.hpp"

namespace verbline::detail::hw {
namespace {

Completion to_completion(const ibv_wc& cqe, bool is_soft_roce) noexcept {
  // Soft-RoCE passes on the kernel's flag for an invalidation, whose value in user space is that of
  // IBV_WC_IP_CSUM_OK.
  const unsigned invalidated =
      is_soft_roce ? unsigned{IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK} : unsigned{IBV_WC_WITH_INV};
  Completion completion{.opcode = cqe.opcode == IBV_WC_RECV_RDMA_WITH_IMM
                                      ? Opcode::receive_write_with_immediate
                                      : Opcode::receive,
                        .length = cqe.byte_len};
  if ((cqe.wc_flags & IBV_WC_WITH_IMM) != 0) {
    completion.immediate = be32toh(cqe.imm_data);
  } else if ((cqe.wc_flags & invalidated) != 0) {
    completion.invalidated_key = cqe.invalidated_rkey;
  }
  return completion;
}

}  // namespace

HwResponder::HwResponder(Qp& qp, ib::IbvQp& ibv_qp, HwKeyTable& keys, QpCqPoller& cq)
    : qp_(&qp),
      ibv_qp_(&ibv_qp),
      keys_(&keys),
      queue_(&static_cast<HwRecvQueue&>(qp.receives())),
      cq_(&cq),
      uses_srq_(queue_->srq() != nullptr),
      is_soft_roce_(keys.pd().port().is_soft_roce()) {
  cq.reserve_receives(queue_->number(), queue_->depth());
  reset();
}

void HwResponder::note_posted(const Wqe& receive) noexcept {
  outstanding_.add(receive);
  cq_->outstanding.add(receive);
  cq_->wake();
}

void HwResponder::on_connected() noexcept {
  if (uses_srq_) {
    queue_->add_consumer(qp_->number());
    // Any receive of the SRQ may now complete on this CQ, so one always counts as outstanding.
    ++outstanding_.all;
    ++cq_->outstanding.all;
    cq_->wake();
  }
}

void HwResponder::on_completion(const ibv_wc& completion) {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed && !uses_srq_) [[unlikely]] {
    // `Qp` completes these receives once the QP has halted.
    ++flushed_;
    return;
  }
  Wqe::Owner receive = queue_->take_completed(ib::receive_object<Wqe>(completion.wr_id));
  if (!uses_srq_) {
    outstanding_.remove(*receive);
    cq_->outstanding.remove(*receive);
  }
  if (completion.status == IBV_WC_SUCCESS) [[likely]] {
    on_message(std::move(receive), to_completion(completion, is_soft_roce_));
    queue_->post_waiting();
  } else if (flushed && qp_->is_dropping()) {
    queue_->put_back(std::move(receive), RecvQueue::Position::last);
  } else if (flushed) {
    qp_->complete_receive(std::move(receive),
                          {.status = Status::flushed, .opcode = Opcode::receive}, false);
  } else {
    fail(std::move(receive), {.status = to_status(completion.status)});
  }
}

void HwResponder::on_message(Wqe::Owner receive, const Completion& completion) {
  if (const std::optional<std::uint32_t>& rkey = completion.invalidated_key) {
    keys_->windows().on_invalidated(*rkey);
    if (keys_->native_mkey(*rkey) != nullptr) {
      keys_->find_mkey(*rkey)->invalidate();
    }
  }
  StagedPayload* staged =
      completion.opcode == Opcode::receive ? StagedPayload::of(*receive) : nullptr;
  const MkeyStatus mkey_status =
      staged != nullptr
          ? staged->transfer(*receive, TransformDirection::to_memory, completion.length)
          : MkeyStatus::none;
  mkey_status == MkeyStatus::none ? qp_->complete_receive(std::move(receive), completion, false)
                                  : fail(std::move(receive), status_for(mkey_status));
}

void HwResponder::fail(Wqe::Owner receive, const WcStatus& status) {
  // A failed receive puts an RC QP into error, but a DC target goes on serving its initiators.
  if (qp_->is_dc_target()) {
    qp_->complete_receive(std::move(receive), {.status = status.status, .opcode = Opcode::receive},
                          false);
  } else {
    qp_->fail_receive(std::move(receive), status.status, status.why);
  }
}

bool HwResponder::is_flushed(Clock::duration waited) const noexcept {
  return uses_srq_ ? last_wqe_reached_ || waited > ib::max_last_wqe_wait
                   : flushed_ >= queue_->posted();
}

void HwResponder::on_halted() noexcept {
  cq_->outstanding.remove(std::exchange(outstanding_, {}));
  if (uses_srq_) {
    queue_->remove_consumer(qp_->number());
  } else {
    queue_->set_responder(nullptr);
  }
}

void HwResponder::reset() noexcept {
  flushed_ = 0;
  last_wqe_reached_ = false;
  if (!uses_srq_) {
    queue_->set_responder(this);
  }
}

}  // namespace verbline::detail::hw
