#include "endpoint/flow/rx_credits.hpp"

#include <algorithm>
#include <utility>

namespace verbline::detail {
namespace {

/// The window of a peer without flow control. It exceeds any machine's memory, and the unlimited
/// budget still covers 50,000 such peers.
constexpr std::size_t unlimited_window = CreditPools::unlimited >> 19U;

}  // namespace

void RxCredits::open() {
  is_counted_ = kind_ == CreditKind::messages || kind_ == CreditKind::rndv;
  pool_->peers_ += is_counted_ ? 1U : 0U;
  const std::size_t window = pool_->first_window() / (kind_ == CreditKind::notices ? 16 : 1);
  set_window(is_unlimited_ ? unlimited_window : std::min(window, max_window()));
  credit_ = window_;
  update_promise();
  driver_->control(frame(FrameType::credit, credit_, 0, flags_of(kind_)));
}

void RxCredits::close() noexcept {
  pool_->peers_ -= std::exchange(is_counted_, false) ? 1U : 0U;
  credit_ = in_progress_ = awaited_room_ = 0;
  request_ = {};
  has_refused_ = reclaim_due_ = false;
  set_window(0);
  update_waiting();
  update_promise();
}

void RxCredits::hold(std::size_t cost) noexcept {
  held_ += cost;
  pool_->held_ += cost;
  update_promise();
}

void RxCredits::release(std::size_t cost) noexcept {
  held_ -= cost;
  pool_->held_ -= cost;
  update_promise();
  if (request_.minimum != 0 || awaited_room_ != 0) [[unlikely]] {
    retry();
  }
}

bool RxCredits::try_hold(std::size_t cost) noexcept {
  update_promise();
  const bool has_room = cost <= room();
  if (has_room) {
    hold(cost);
  }
  return has_room;
}

void RxCredits::await_room(std::size_t cost) noexcept {
  awaited_room_ = cost;
  update_waiting();
}

void RxCredits::on_request(const CreditRequest& request) {
  if (request.minimum == 0 || request.minimum > max_frame_cost) {
    violation("it asked for {} bytes of credit for one frame", request.minimum);
  }
  if (kind_ == CreditKind::rndv) {
    // RTS credit follows what the peer's send queue needs, so that an idle peer holds little of it.
    set_window(std::min(std::max({window_, pool_->first_window(), 2 * rts_cost}), max_window()));
  } else {
    grow_window(max_window(), 4 * request.minimum);
  }
  // If `credit_` covers the request, a `credit` frame is still in flight to the peer, and nothing
  // more is needed. A new request replaces a refused one.
  if (request.minimum > credit_ || request_.minimum != 0) {
    request_ = request;
    request_.wanted = std::clamp(request.wanted, request.minimum, request.minimum + max_window());
    has_refused_ = false;
    update_waiting();
  }
  driver_->want_to_send();
}

void RxCredits::on_refund(std::size_t amount) {
  spend(amount);
  update_promise();
  pool_->review_waiting();
}

std::size_t RxCredits::room() const noexcept {
  const std::size_t room = pool_->room_for(quota());
  if (kind_ != CreditKind::stream || is_unlimited_) {
    return room;
  }
  return std::min(room, stream_window - std::min(quota(), stream_window));
}

std::size_t RxCredits::max_window() const noexcept {
  const std::size_t limit = pool_->sizes().total / 4;
  return kind_ == CreditKind::stream ? std::min(limit, stream_window) : limit;
}

/// The least credit that is worth sending to a refused peer. It can be less than the request,
/// because a stream frame can be cut to fit, and the next message may be smaller than the refused
/// one.
std::size_t RxCredits::min_useful_credit() const noexcept {
  return std::min<std::size_t>(request_.minimum, 2 * eager_overhead);
}

void RxCredits::produce(std::size_t guaranteed) {
  // These are not sent as control frames, so they wait for room in the link. A peer that does not
  // read therefore gets no more credit, which bounds the responses that its RTSs can queue here.
  TxQueue& tx_queue = driver_->tx_queue();
  if (reclaim_due_ && tx_queue.put(frame(FrameType::reclaim, window_, 0, flags_of(kind_)))) {
    reclaim_due_ = false;
  }
  update_promise();
  if (credit_ < top_up_below_) {
    review_window();
  }
  const std::size_t wanted = std::max<std::size_t>(window_, request_.wanted);
  const bool is_all_or_nothing = kind_ != CreditKind::stream;
  const std::size_t target = std::max({credit_, std::min(wanted, credit_ + room()),
                                       is_all_or_nothing && guaranteed < request_.minimum
                                           ? 0
                                           : std::min<std::size_t>(guaranteed, request_.minimum)});
  const bool refuses = target < request_.minimum;
  const bool must_send = (request_.minimum != 0 && (!refuses || !has_refused_)) ||
                         (target != credit_ && target >= min_useful_credit());
  if (must_send) {
    const std::uint8_t flags = flags_of(kind_) | (refuses ? flag::refused : 0);
    if (!tx_queue.put(frame(FrameType::credit, target - credit_, 0, flags))) {
      return;
    }
    credit_ = target;
    is_busy_ = true;
    has_refused_ = refuses;
    request_ = refuses ? request_ : CreditRequest();
    update_promise();
  }
  // If the window could not be filled, the next top-up waits until more credit has been spent.
  const std::size_t reached = std::min(window_, credit_);
  top_up_below_ = reached - (reached / 4);
  update_waiting();
}

/// Called before a top-up, to grow the window if the pool has room. A peer that waits for a reply
/// to each message never runs out and never requests credit. Its window has to grow here, or
/// frequent top-ups would add to its latency.
void RxCredits::review_window() noexcept {
  if (kind_ == CreditKind::rndv) {
    return;
  }
  is_busy_ = true;
  const CreditPool::Sizes& sizes = pool_->sizes();
  const bool is_small = window_ < sizes.small_window;
  if (pool_->unpromised() > sizes.total / 4 * 3) {
    grow_window(max_window());
  } else if (is_small && pool_->unpromised() > 2 * sizes.reserve) {
    grow_window(sizes.small_window);
  } else if (is_small || credit_ + pool_->room_for(quota()) < window_ / 2) {
    // Idle peers may hold the credit that this peer lacks, even though no request has been refused.
    const long tick = driver_->loop().tick();
    if (std::exchange(pool_->reclaimed_in_, tick) != tick) {
      pool_->reclaim_large_windows();
    }
  }
}

/// Doubles the window, or raises it to `wanted` if that is more, but never beyond `limit`.
void RxCredits::grow_window(std::size_t limit, std::size_t wanted) noexcept {
  set_window(std::min(std::max(2 * window_, wanted), limit));
}

void RxCredits::set_window(std::size_t window) noexcept {
  window_ = window;
  top_up_below_ = window - (window / 4);
  if (window <= pool_->idle_window()) {
    Hook<LargeWindow>::unlink();
  } else if (!Hook<LargeWindow>::linked()) {
    pool_->large_windows_.push_back(*this);
  }
}

void RxCredits::shrink_window() noexcept {
  const std::size_t window =
      std::exchange(is_busy_, false) ? pool_->sizes().small_window : pool_->idle_window();
  if (window < window_ && !Hook<WaitingForRoom>::linked()) {
    set_window(window);
    reclaim_due_ = credit_ > window_;
    driver_->want_to_send();
  }
}

void RxCredits::update_promise() noexcept {
  if (promised_ != quota()) {
    const std::size_t before = std::exchange(promised_, quota());
    pool_->change_promise(before, promised_);
  }
}

void RxCredits::update_waiting() noexcept {
  // A stream that is merely ahead of its reader does not compete for the pool.
  const bool waits =
      awaited_room_ != 0 || (has_refused_ && credit_ + pool_->room_for(quota()) < request_.minimum);
  if (waits == Hook<WaitingForRoom>::linked()) {
    return;
  }
  if (waits) {
    ++pool_->waiting_count_;
    const bool needs_reader = kind_ == CreditKind::notices ||
                              (kind_ == CreditKind::rndv && request_.minimum > max_plain_rts);
    (needs_reader ? pool_->waiting_for_reader_ : pool_->waiting_).push_back(*this);
    pool_->reclaim_large_windows();
  } else {
    --pool_->waiting_count_;
    Hook<WaitingForRoom>::unlink();
  }
}

void RxCredits::retry() noexcept {
  const std::size_t more = room();
  // For every kind but `messages`, `guaranteed_credit` may apply by now.
  const bool may_be_guaranteed = kind_ != CreditKind::messages && held_ == 0;
  const bool can_serve =
      request_.minimum != 0 &&
      (may_be_guaranteed || (more != 0 && credit_ + more >= min_useful_credit()));
  if (can_serve || (awaited_room_ != 0 && awaited_room_ <= more)) {
    driver_->want_to_send();
  }
}

}  // namespace verbline::detail
