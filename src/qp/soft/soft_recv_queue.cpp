#include "qp/soft/soft_recv_queue.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "qp/soft/responder.hpp"

namespace verbline::detail {
namespace {

constexpr std::chrono::milliseconds reservation_period(50);
constexpr std::uint32_t max_reservation_periods = 64;

}  // namespace

SoftRecvQueue::SoftRecvQueue(Device& device, SoftKeys keys, std::size_t capacity,
                             std::uint32_t max_buffers, bool is_shared) noexcept
    : RecvQueue(device, capacity, max_buffers),
      keys_(std::move(keys)),
      is_shared_(is_shared),
      expiry_(device.loop(), *this) {}

bool SoftRecvQueue::spend_credit(RecvCredits& credits) noexcept {
  if (empty()) {
    return false;
  }
  credits.note_progress();
  reserved_ -= credits.is_reserved() ? 1U : 0U;
  if (--credits.count_ == 0) {
    credits.Hook<HoldsReceives>::unlink();
  }
  return true;
}

bool SoftRecvQueue::grant(RecvCredits& credits, std::uint32_t wanted) {
  release(credits);
  if (count() <= reserved_) {
    return false;
  }
  // Only one peer uses a QP's own receive queue, so that peer gets credits for all free receives.
  reserve(credits, static_cast<std::uint32_t>(std::min<std::size_t>(
                       count() - reserved_, is_shared_ ? wanted : UINT32_MAX)));
  return true;
}

void SoftRecvQueue::await_receives(RecvCredits& credits, std::uint32_t wanted) {
  if (credits.count_ != 0 && !credits.is_reserved()) {
    // The reservation expired, but the peer is only slow and has not stopped. Lengthen its
    // reservations, so that it makes progress however slow it is.
    credits.max_idle_periods_ = std::min(2 * credits.max_idle_periods_, max_reservation_periods);
  }
  release(credits);
  credits.wanted_ = is_shared_ ? wanted : UINT32_MAX;
  waiting_.push_back(credits);
  serve_waiting();
}

void SoftRecvQueue::release(RecvCredits& credits) {
  credits.stop_waiting();
  end_reservation(credits);
  credits.count_ = 0;
  serve_waiting();
}

void SoftRecvQueue::reserve(RecvCredits& credits, std::uint32_t more) noexcept {
  if (!credits.is_reserved()) {
    holders_.push_back(credits);
    reserved_ += credits.count_;
  }
  credits.note_progress();
  credits.count_ += more;
  reserved_ += more;
}

void SoftRecvQueue::end_reservation(RecvCredits& credits) noexcept {
  if (credits.is_reserved()) {
    credits.Hook<HoldsReceives>::unlink();
    reserved_ -= credits.count_;
  }
}

void SoftRecvQueue::serve_waiting() {
  while (!waiting_.empty() && count() > reserved_) {
    RecvCredits& next = *waiting_.pop_front();
    reserve(next, 1);
    if (next.count_ < next.wanted_) {
      waiting_.push_back(next);
    }
    next.responder_->resume();
  }
  if (is_shared_ && !waiting_.empty() && reserved_ != 0 && !is_destroyed()) {
    expiry_.start(reservation_period);
  }
}

void SoftRecvQueue::expire_reservations() {
  holders_.for_each([this](RecvCredits& holder) {
    if (++holder.idle_periods_ > holder.max_idle_periods_) {
      // A holder that is still waiting could not send its `resume`, because its link is full. It
      // must not reserve the same receives again.
      holder.stop_waiting();
      end_reservation(holder);
    }
  });
  serve_waiting();
}

void SoftRecvQueue::disown() noexcept {
  const WorkerGuard locked(device().loop());
  RecvQueue::disown();
  expiry_.stop();
}

}  // namespace verbline::detail
