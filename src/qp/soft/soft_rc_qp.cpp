#include "qp/soft/soft_rc_qp.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {
namespace {

/// Every incoming link gets a responder, even if it is not from the QP's peer, or not yet known to
/// be. At this limit, the oldest responder that has not been accepted is closed.
constexpr std::size_t max_responders = 8;

}  // namespace

SoftRcQp::SoftRcQp(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
                   const QpResources& resources)
    : SoftQp(device, domain, options, resources), RequesterState(*this, sends()) {
  device.add(*this);
}

std::stop_token SoftRcQp::connect(std::uint32_t peer_number, std::uint32_t peer_psn) {
  check_unconnected();
  state_ = QueuePairState::ready_to_send;
  peer_ = soft::identity(peer_number, peer_psn);
  for (const Ref<Responder>& responder : responders_) {
    responder->discard_queued_requests();
    responder->resume();
  }
  reset_retry_time();
  return begin_connect();
}

void SoftRcQp::on_attached() {
  transport_ = requester()->traits().transport;
  if (state_ == QueuePairState::error) {
    halt_requester();
  }
  advance();
}

void SoftRcQp::lose_requester(const Error& cause) {
  unreachable_ = unreachable_because(cause);
  if (requester() != nullptr) {
    note_disconnected();
  }
  close_requester();
  if (sends().oldest_in_flight() != nullptr) {
    fail_oldest(Status::retries_exceeded);
  }
  has_lost_peer_ = true;
  on_responses();
}

void SoftRcQp::on_responses() {
  advance();
  if (has_lost_peer_) [[unlikely]] {
    on_receive_without_peer();
  }
}

bool SoftRcQp::may_receive() const noexcept {
  if (has_accepted_) {
    return accepted_ != nullptr;
  }
  return std::ranges::any_of(
      responders_, [this](const Ref<Responder>& each) { return each->peer_identity() == peer_; });
}

void SoftRcQp::on_receive_without_peer() {
  // The two links can end in either order, and each first delivers all frames that it holds. So the
  // incoming link may still hold messages, and the outgoing link may still hold responses.
  const bool awaits_answers = requester() != nullptr && !sends().empty();
  if (receives().has_awaited() && !may_receive() && !awaits_answers) {
    enter_error(unreachable_.value_or("the peer's queue pair is gone, or was reset"));
  }
}

void SoftRcQp::attach_responder(EstablishedLink established_link) {
  if (responders_.size() == max_responders) {
    const bool keeps_first = responders_.front().get() == accepted_;
    close_responder(*responders_[keeps_first ? 1 : 0]);
  }
  responders_.push_back(make_ref<Responder>(loop(), established_link, *this));
}

bool SoftRcQp::accept_requests(Responder& responder) noexcept {
  if (!is_acceptable(responder)) [[unlikely]] {
    return false;
  }
  has_accepted_ = true;
  accepted_ = &responder;
  return true;
}

void SoftRcQp::on_responder_lost(Responder& responder) {
  if (accepted_ == &responder) {
    accepted_ = nullptr;
    has_lost_peer_ = true;
    note_disconnected();
  }
  close_responder(responder);
  if (has_lost_peer_) {
    on_receive_without_peer();
  }
}

void SoftRcQp::note_disconnected() {
  if (!std::exchange(disconnected_, true)) {
    device().report(AsyncEvent::Kind::disconnected, number());
  }
}

void SoftRcQp::advance() {
  while (state_ == QueuePairState::ready_to_send) {
    const Wqe* next = sends().next_to_send();
    const bool is_first = sends().oldest_in_flight() == nullptr;
    if (next == nullptr || (is_first && stops_before(*next))) {
      return;
    }
    if (is_local(next->opcode) && is_first) {
      const WcStatus wc_status = run_local(*next);
      wc_status.status == Status::success ? complete_oldest() : fail_request(wc_status);
    } else if (unreachable_) {
      fail_oldest(Status::retries_exceeded);
    } else {
      send_wqes();
      return;
    }
  }
}

void SoftRcQp::halt() {
  halt_requester();
  if (accepted_ != nullptr) {
    flush_receive_of(*accepted_);
  }
}

void SoftRcQp::drop_all(const char* why) noexcept {
  // Close the responder first, so that an SRQ gets back a receive WQE that was being filled. The
  // responders that have not been accepted stay, since one may be from a peer that was reset
  // earlier.
  if (accepted_ != nullptr) {
    close_responder(*std::exchange(accepted_, nullptr));
  }
  Qp::drop_all(why);
  close_requester();
}

void SoftRcQp::reset() {
  Qp::reset();
  has_accepted_ = disconnected_ = false;
}

void SoftRcQp::on_worker_stopped() noexcept {
  SoftQp::on_worker_stopped();
  accepted_ = nullptr;
  close_requester();
}

}  // namespace verbline::detail
