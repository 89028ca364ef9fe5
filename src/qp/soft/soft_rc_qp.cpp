#include "qp/soft/soft_rc_qp.hpp"

#include <algorithm>
#include <utility>

#include "qp/soft/link_halves.hpp"

namespace verbline::detail {
namespace {

/// Every incoming link gets a responder, even if it is not from the QP's peer, or not yet known to
/// be. At this limit, the oldest responder that has not been accepted is closed.
constexpr std::size_t max_responders = 8;

/// How many times `retry_timeout` a peer that cannot be called has to call this side, before an
/// awaited receive fails. By default that is a minute.
constexpr int timeouts_for_a_call = 15;

}  // namespace

SoftRcQp::SoftRcQp(SoftDevice& device, std::uint32_t domain, const QueuePairOptions& options,
                   const QpResources& resources)
    : SoftQp(device, domain, options, resources), RequesterState(*this, sends()) {
  device.add(*this);
}

std::stop_token SoftRcQp::connect(std::uint32_t peer_number, std::uint32_t peer_psn,
                                  bool peer_is_remote) {
  accept_from(peer_number, peer_psn);
  return begin_sending(peer_is_remote);
}

void SoftRcQp::accept_from(std::uint32_t peer_number, std::uint32_t peer_psn) {
  check_unconnected();
  state_ = QueuePairState::ready_to_send;
  peer_ = soft::identity(peer_number, peer_psn);
  only_receives_ = true;
  for (const Ref<Responder>& responder : responders_) {
    responder->discard_queued_requests();
    responder->resume();
  }
}

std::stop_token SoftRcQp::begin_sending(bool peer_is_remote) {
  only_receives_ = false;
  peer_is_remote_ = peer_is_remote;
  awaits_link_ = true;
  reset_retry_time();
  return begin_connect();
}

void SoftRcQp::on_connected(EstablishedLink established_link) {
  if (!established_link.is_over_network) {
    attach_requester(std::move(established_link));
    return;
  }
  LinkHalves halves = LinkHalves::split(std::move(established_link));
  attach_responder(std::move(halves.responder));
  attach_requester(std::move(halves.requester));
}

void SoftRcQp::use_link_from_peer() {
  // The peer sends its `hello` only on a link that it keeps. So if both sides call at once, they
  // cannot each give up their own connection for the other's.
  for (const Ref<Responder>& responder : responders_) {
    if (responder->peer_identity() == peer_) {
      use_reverse_of(*responder);
    }
  }
}

void SoftRcQp::use_accepted_link(EstablishedLink established_link) {
  attach_responder(std::move(established_link));
  use_reverse_of(*responders_.back());
}

void SoftRcQp::use_reverse_of(Responder& responder) {
  if (awaits_link_ && state_ == QueuePairState::ready_to_send &&
      responder.reverse_link().link != nullptr) {
    unreachable_.reset();
    has_lost_peer_ = false;
    attach_requester(std::exchange(responder.reverse_link(), {}));
  }
}

void SoftRcQp::on_connect_failed(const Error& cause) {
  // A firewall or a NAT looks the same as a peer that is gone.
  if (peer_is_remote_ && cause.code() != Errc::access_denied && cause.code() != Errc::rejected &&
      cause.code() != Errc::version_mismatch) {
    connect_failure_ = cause;
    peer_timer_.start(timeouts_for_a_call * options().retry_timeout);
  } else {
    lose_requester(cause);
  }
}

void SoftRcQp::give_up_on_peer() { lose_requester(*std::exchange(connect_failure_, std::nullopt)); }

void SoftRcQp::stop_awaiting_link() noexcept {
  awaits_link_ = false;
  connect_failure_.reset();
  peer_timer_.stop();
}

void SoftRcQp::fail_request(const WcStatus& wc_status) {
  if (connect_failure_ && wc_status.status == Status::retries_exceeded) {
    unreachable_ = unreachable_because(*connect_failure_);
  }
  fail_oldest(wc_status.status, wc_status.why);
}

void SoftRcQp::on_attached() {
  stop_awaiting_link();
  transport_ = requester()->traits().transport;
  is_encrypted_ = requester()->traits().is_encrypted;
  if (state_ == QueuePairState::error) {
    halt_requester();
  }
  advance();
}

void SoftRcQp::lose_requester(const Error& cause) {
  if (acts_as_card()) {
    retry_until_timeout(cause);
    advance();
    return;
  }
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
  LinkHalves halves;
  if (established_link.is_over_network) {
    halves = LinkHalves::split(std::move(established_link));
  } else {
    halves.responder = std::move(established_link);
  }
  responders_.push_back(make_ref<Responder>(loop(), halves.responder, *this));
  responders_.back()->reverse_link() = std::move(halves.requester);
}

bool SoftRcQp::accept_requests(Responder& responder) noexcept {
  if (!is_acceptable(responder)) [[unlikely]] {
    return false;
  }
  if (!std::exchange(has_accepted_, true) && only_receives_) [[unlikely]] {
    device().report(established_event, number());
  }
  accepted_ = &responder;
  return true;
}

void SoftRcQp::on_request_ignored(const Responder& responder) {
  const std::uint64_t sender = responder.peer_identity();
  if (state_ == QueuePairState::ready_to_send && sender != peer_) {
    loop().log().write(LogLevel::info,
                       "queue pair {:#x} ignores a request from queue pair {:#x} with the PSN "
                       "{:#x}: it is connected to {:#x} with the PSN {:#x}",
                       number(), sender >> 32U, sender & UINT32_MAX, peer_ >> 32U,
                       peer_ & UINT32_MAX);
  }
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

void SoftRcQp::on_request_arriving() noexcept {
  if (requester() != nullptr && requester()->has_link()) {
    requester()->link().prepare_to_put();
  }
  if (acts_as_card()) {
    read_ack_before_reply();
  }
}

void SoftRcQp::on_lone_request() noexcept {
  if (accepted_ != nullptr && accepted_->has_link()) {
    accepted_->link().expect_reply();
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
  stop_awaiting_link();
  close_requester();
}

void SoftRcQp::reset() {
  Qp::reset();
  has_accepted_ = disconnected_ = false;
}

void SoftRcQp::on_worker_stopped() noexcept {
  SoftQp::on_worker_stopped();
  accepted_ = nullptr;
  stop_awaiting_link();
  close_requester();
}

}  // namespace verbline::detail
