#include "engine/sender.hpp"

#include <utility>

namespace verbline::detail {
namespace {

constexpr std::uint8_t retry_for_ever = 7;

}  // namespace

std::string unreachable_because(const Error& cause) {
  return fmt::format("the peer cannot be reached: {}", cause.what());
}

Sender::Sender(SoftQueue& owner, WorkLine& line) noexcept
    : owner_(&owner), line_(&line), patience_(owner.loop(), *this) {}

std::stop_token Sender::begin_call() {
  calling_ = std::stop_source();
  return calling_.get_token();
}

void Sender::attach_requester(Wire wire) {
  try {
    requester_ = make_ref<Requester>(owner_->loop(), wire, *this);
  } catch (const Error& error) {
    lose_requester(error);
    return;
  }
  stop_waiting();
  on_attached();
}

void Sender::send_line() {
  requester_ ? requester_->want_to_send() : wait_for_peer(Status::retries_exceeded);
}

void Sender::halt_requester() noexcept {
  stop_waiting();
  if (requester_) {
    requester_->halt();
  }
}

void Sender::drop_requester() noexcept {
  calling_.request_stop();
  if (requester_) {
    requester_->drop();
    owner_->loop().release_later(Ref<Counted>(std::move(requester_)));
  }
}

void Sender::confirm_oldest() {
  renew_patience();
  owner_->complete_send(line_->take_oldest(), Status::success);
}

void Sender::wait_for_peer(Status status) {
  stop_waiting();
  const QueuePairOptions& options = owner_->options();
  const bool lacks_receive = status == Status::rnr_retries_exceeded;
  if (std::exchange(waiting_with_, status) != status) {
    patience_left_ =
        lacks_receive ? options.rnr_retries * options.rnr_delay : options.retry_timeout;
  }
  if (lacks_receive && options.rnr_retries == retry_for_ever) {
    return;
  }
  if (patience_left_.count() <= 0) {
    give_up({.status = status});
  } else {
    waiting_since_ = Clock::now();
    patience_.start(patience_left_);
  }
}

void Sender::stop_waiting() noexcept {
  if (waiting_since_) {
    patience_left_ -= Clock::now() - *std::exchange(waiting_since_, std::nullopt);
    patience_.stop();
  }
}

}  // namespace verbline::detail
