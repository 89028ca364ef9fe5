#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/detail/list.hpp>

#include "endpoint/flow/credit_pool.hpp"
#include "endpoint/frames.hpp"
#include "transport/link_driver.hpp"

namespace verbline::detail {

/// A peer that has no unread RTS always gets credit for an RTS of up to this cost.
inline constexpr std::size_t max_plain_rts = rts_cost + 64;

/// The receiver's record of one kind of credit that it gives to one peer.
///
/// It keeps the peer's credit topped up to a *window*, which grows when the peer runs out. Each
/// request gets an immediate response: credit or a refusal. A refused request is served as soon as
/// the pool has room.
class RxCredits : public Hook<WaitingForRoom>, public Hook<LargeWindow> {
 public:
  RxCredits(LinkDriver& driver, CreditPools& budget, CreditKind kind) noexcept
      : driver_(&driver),
        pool_(kind == CreditKind::rndv ? &budget.rndv() : &budget.data()),
        kind_(kind),
        is_unlimited_(budget.total() == CreditPools::unlimited) {}

  /// Sends the first credit.
  void open();

  /// Returns the peer's unused credit to the pool. Held memory stays charged until `release`.
  void close() noexcept;

  [[nodiscard]] CreditKind kind() const noexcept { return kind_; }
  [[nodiscard]] std::size_t credit() const noexcept { return credit_; }
  [[nodiscard]] std::size_t held() const noexcept { return held_; }

  [[nodiscard]] bool covers(std::size_t cost) const noexcept { return cost <= credit_; }
  void check(std::size_t cost) const {
    if (!covers(cost)) [[unlikely]] {
      violation("it spent {} bytes of credit, and had {}", cost, credit_);
    }
  }

  /// Deducts the cost of a frame that has arrived. Too little credit is a protocol error.
  void spend(std::size_t cost) {
    check(cost);
    spend_covered(cost);
  }
  void spend_covered(std::size_t cost) noexcept { credit_ -= cost; }

  /// Charges for data that waits in memory for the program, whether or not the pool has room.
  void hold(std::size_t cost) noexcept;
  void release(std::size_t cost) noexcept;

  /// Reserves memory for the frame that is being copied into a receive's buffer, in case that
  /// receive is cancelled and the frame has to be staged. Zero ends the reservation.
  void reserve_in_progress(std::size_t cost) noexcept { in_progress_ = cost; }

  /// Calls `hold` if the pool has room for `cost` in addition to the peer's credit.
  bool try_hold(std::size_t cost) noexcept;

  /// Arranges a `want_to_send` for when `try_hold(cost)` may succeed. Zero cancels that.
  void await_room(std::size_t cost) noexcept;

  /// Schedules `produce` if a top-up is due.
  void review() noexcept {
    if (credit_ < top_up_below_) [[unlikely]] {
      driver_->want_to_send();
    }
  }

  /// The peer's request that has not been served, or null.
  [[nodiscard]] const CreditRequest* pending_request() const noexcept {
    return request_.minimum != 0 ? &request_ : nullptr;
  }

  void on_request(const CreditRequest& request);
  void on_refund(std::size_t amount);

  [[nodiscard]] bool is_due() const noexcept {
    return credit_ < top_up_below_ || request_.minimum != 0 || reclaim_due_;
  }

  /// Sends the `reclaim` and `credit` frames that are due. A request gets up to `guaranteed` bytes
  /// even if the pool is full.
  void produce(std::size_t guaranteed);

 private:
  friend CreditPool;

  [[nodiscard]] std::size_t quota() const noexcept { return credit_ + held_ + in_progress_; }
  [[nodiscard]] std::size_t room() const noexcept;
  [[nodiscard]] std::size_t max_window() const noexcept;
  [[nodiscard]] std::size_t min_useful_credit() const noexcept;
  void review_window() noexcept;
  void grow_window(std::size_t limit, std::size_t wanted = 0) noexcept;
  void set_window(std::size_t window) noexcept;
  void shrink_window() noexcept;
  void update_promise() noexcept;
  void update_waiting() noexcept;
  void retry() noexcept;

  LinkDriver* driver_;
  CreditPool* pool_;
  std::size_t credit_ = 0;
  std::size_t top_up_below_ = 0;
  std::size_t held_ = 0;
  std::size_t in_progress_ = 0;
  /// The quota as the pool has last recorded it. It is not updated each time that credit is spent.
  std::size_t promised_ = 0;
  std::size_t window_ = 0;
  std::size_t awaited_room_ = 0;
  /// Its `minimum` is zero if there is no request.
  CreditRequest request_;
  CreditKind kind_;
  bool is_unlimited_;
  /// Whether this object counts its peer in `CreditPool::peers_`.
  bool is_counted_ = false;
  /// Whether the credit has been topped up since the window was last cut.
  bool is_busy_ = false;
  bool has_refused_ = false;
  bool reclaim_due_ = false;
};

}  // namespace verbline::detail
