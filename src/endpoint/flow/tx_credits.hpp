#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "endpoint/frames.hpp"
#include "transport/link_driver.hpp"

namespace verbline::detail {

/// The sender's balance of one kind of credit with its peer.
class TxCredits {
 public:
  TxCredits(LinkDriver& driver, CreditKind kind) noexcept : driver_(&driver), kind_(kind) {}

  [[nodiscard]] bool has(std::size_t cost) const noexcept { return cost <= balance_; }
  void spend(std::size_t cost) noexcept { balance_ -= cost; }
  void take_back(std::size_t cost) noexcept { balance_ += cost; }

  [[nodiscard]] std::size_t balance() const noexcept { return balance_; }

  /// How many credit requests have been sent.
  [[nodiscard]] std::uint64_t stalls() const noexcept { return stalls_; }

  /// Whether the peer has refused the last request. The peer sends credit by itself when it has
  /// room again.
  [[nodiscard]] bool is_refused() const noexcept { return state_ == State::refused; }

  /// Whether no request is outstanding or refused.
  [[nodiscard]] bool may_request() const noexcept { return state_ == State::idle; }

  /// A refusal applies to one frame. If a different frame is now first in the queue, this allows a
  /// new request for that frame.
  void forget_refusal_unless_of(const CreditRequest& request) noexcept {
    if (is_refused() &&
        (request.minimum != last_request_.minimum || request.target != last_request_.target)) {
      state_ = State::idle;
    }
  }

  /// Sends the request, if `may_request` is true and the link has room.
  void send_request(const CreditRequest& request) {
    if (may_request() && driver_->tx_queue().put(
                             frame(FrameType::credit_request, 0, sizeof request, flags_of(kind_)),
                             bytes_of(request))) {
      state_ = State::awaiting_response;
      last_request_ = request;
      ++stalls_;
    }
  }

  void on_credit(std::size_t amount, bool refused) noexcept {
    balance_ += std::min(amount, SIZE_MAX - balance_);
    state_ = refused ? State::refused : State::idle;
    driver_->want_to_send();
  }

  void on_reclaim(std::size_t to_keep) noexcept {
    to_keep_ = to_keep;
    driver_->want_to_send();
  }

  /// Sends the refund that is due. Call it after the queued frames have had the chance to spend the
  /// credit.
  void produce() {
    if (to_keep_ == SIZE_MAX) [[likely]] {
      return;
    }
    const std::size_t amount = balance_ - std::min(balance_, to_keep_);
    if (amount == 0 ||
        driver_->tx_queue().put(frame(FrameType::refund, amount, 0, flags_of(kind_)))) {
      balance_ -= amount;
      to_keep_ = SIZE_MAX;
    }
  }

 private:
  enum class State : std::uint8_t { idle, awaiting_response, refused };

  LinkDriver* driver_;
  std::size_t balance_ = 0;
  std::size_t to_keep_ = SIZE_MAX;
  std::uint64_t stalls_ = 0;
  CreditRequest last_request_;
  CreditKind kind_;
  /// The peer sends the first credit without a request.
  State state_ = State::awaiting_response;
};

}  // namespace verbline::detail
