#include "qp/soft/requester_state.hpp"

#include <utility>

namespace verbline::detail {
namespace {

constexpr std::uint8_t retry_for_ever = 7;

}  // namespace

std::string unreachable_because(const Error& cause) {
  return fmt::format("the peer cannot be reached: {}", cause.what());
}

RequesterState::RequesterState(SoftQp& owner, WqeList& wqe_list) noexcept
    : owner_(&owner), wqe_list_(&wqe_list), retry_timer_(owner.loop(), *this) {}

std::stop_token RequesterState::begin_connect() {
  link_failure_.clear();
  connecting_ = std::stop_source();
  return connecting_.get_token();
}

void RequesterState::attach_requester(EstablishedLink established_link) {
  connecting_.request_stop();
  try {
    requester_ = make_ref<Requester>(owner_->loop(), established_link, *this);
  } catch (const Error& error) {
    lose_requester(error);
    return;
  }
  link_failure_.clear();
  stop_retry_timer();
  on_attached();
}

void RequesterState::send_wqes() {
  if (!requester_) {
    start_retry_timer(Status::retries_exceeded);
  } else if (!requester_->send_at_once()) {
    requester_->want_to_send();
  }
}

void RequesterState::halt_requester() noexcept {
  stop_retry_timer();
  if (requester_) {
    requester_->halt();
  }
}

void RequesterState::close_requester() noexcept {
  connecting_.request_stop();
  if (requester_) {
    requester_->drop();
    owner_->loop().release_later(Ref<Counted>(std::move(requester_)));
  }
}

void RequesterState::retry_until_timeout(const Error& cause) {
  close_requester();
  link_failure_ = unreachable_because(cause);
  if (wqe_list_->oldest_in_flight() != nullptr) {
    start_retry_timer(Status::retries_exceeded);
  }
}

void RequesterState::complete_oldest() {
  reset_retry_time();
  owner_->complete_send(wqe_list_->take_oldest(), Status::success);
}

void RequesterState::start_retry_timer(Status status) {
  stop_retry_timer();
  const QueuePairOptions& options = owner_->options();
  const bool lacks_receive = status == Status::rnr_retries_exceeded;
  if (std::exchange(timeout_status_, status) != status) {
    retry_time_left_ =
        lacks_receive ? options.rnr_retries * options.rnr_delay : options.retry_timeout;
  }
  if (lacks_receive && options.rnr_retries == retry_for_ever) {
    return;
  }
  if (retry_time_left_.count() <= 0) {
    fail_request({.status = status});
  } else {
    waiting_since_ = Clock::now();
    retry_timer_.start(retry_time_left_);
  }
}

void RequesterState::stop_retry_timer() noexcept {
  if (waiting_since_) {
    retry_time_left_ -= Clock::now() - *std::exchange(waiting_since_, std::nullopt);
    retry_timer_.stop();
  }
}

}  // namespace verbline::detail
