#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "endpoint/flow/rx_credits.hpp"
#include "endpoint/flow/tx_credits.hpp"

namespace verbline::detail {

class Connection;

/// The flow control of one connection: a balance of each `CreditKind` in each direction, and the
/// memory that the peer's unread data takes of the worker's budget.
class ConnectionCredits : NonMovable {
 public:
  /// The session of `connection` is set already.
  ConnectionCredits(Connection& connection, CreditPools& budget) noexcept;

  RxCredits& rx(CreditKind kind) noexcept { return rx_[static_cast<std::size_t>(kind)]; }
  TxCredits& tx(CreditKind kind) noexcept { return tx_[static_cast<std::size_t>(kind)]; }

  /// Sends the first credit of each kind.
  void open();

  /// The connection has ended, so the peer's unused credit goes back to the budget.
  void close() noexcept;

  /// Whether the peer may send an eager message of this cost.
  [[nodiscard]] bool allows_message(std::size_t cost) noexcept {
    return peer_may_send_ && rx(CreditKind::messages).covers(cost);
  }

  /// Throws unless the peer may send a message, an RTS or a stream frame of this cost.
  void check(CreditKind kind, std::size_t cost) {
    if (!peer_may_send_) [[unlikely]] {
      violation("it sent a message, which its grant does not allow");
    }
    rx(kind).check(cost);
  }

  /// Handles `credit`, `credit_request`, `reclaim` and `refund`.
  void on_frame(const FrameHeader& header, Bytes payload);

  /// Sends the credit that is due to the peer.
  void produce_credit() {
    for (RxCredits& credits : rx_) {
      if (credits.is_due()) [[unlikely]] {
        credits.produce(guaranteed_credit(credits.kind()));
      }
    }
  }

  /// Refunds the credit that the peer has reclaimed. Call it after every protocol has produced its
  /// frames, so that only unused credit is refunded.
  void produce_refunds() {
    for (TxCredits& credits : tx_) {
      credits.produce();
    }
  }

  /// `hold` charges the budget for data of the peer that waits in memory for the program. `release`
  /// undoes that.
  void hold(CreditKind kind, std::size_t cost) noexcept {
    rx(kind).hold(cost);
    review_if_departed();
  }
  void release(CreditKind kind, std::size_t cost) noexcept {
    rx(kind).release(cost);
    review_if_departed();
  }

  /// The memory that the peer takes of the budget.
  [[nodiscard]] std::size_t held() const noexcept;

  /// How often this side has had to ask for credit.
  [[nodiscard]] std::uint64_t stalls() const noexcept;

  /// A connection without a link stays in the endpoint table, and counts against the budget, for as
  /// long as it has unread data. This lists or unlists the connection accordingly.
  void review_departed() noexcept;

 private:
  [[nodiscard]] std::size_t guaranteed_credit(CreditKind kind);
  bool may_send_long_header(const CreditRequest& request);

  void review_if_departed() noexcept {
    if (!driver_->has_link()) [[unlikely]] {
      review_departed();
    }
  }

  bool peer_may_send_;
  std::array<RxCredits, credit_kinds> rx_;
  std::array<TxCredits, credit_kinds> tx_;
  Connection* connection_;
  /// The same object as `connection_`, for the inline functions.
  const LinkDriver* driver_;
  /// What the budget is charged for the connection itself, while only unread data keeps it alive.
  std::size_t departed_cost_ = 0;
};

}  // namespace verbline::detail
