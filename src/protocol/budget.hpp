#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/detail/list.hpp>
#include <verbline/detail/ref.hpp>

#include "transport/channel.hpp"

namespace verbline::detail {

class Account;
struct Hungry;

/// A worker's memory for unread messages, streams and notices, divided into a share for each peer.
///
/// The shares never add up to more than the whole. One that its peer finds too small doubles, up to
/// half of the whole, but only out of the first three quarters: the rest is kept for the base
/// shares of newcomers, and for frames that have no cheaper form. When a peer cannot get even an
/// equal part, the larger shares are trimmed.
class Budget : Pinned {
 public:
  static constexpr std::size_t smallest = 64 * kib;
  static constexpr std::size_t endless = std::size_t{1} << 62U;

  explicit Budget(std::size_t total) noexcept : total_(total) {}

  [[nodiscard]] std::size_t total() const noexcept { return total_; }
  [[nodiscard]] std::size_t held() const noexcept { return held_; }

 private:
  friend Account;

  [[nodiscard]] std::size_t base_share() const noexcept;
  [[nodiscard]] std::size_t fair_share() const noexcept;
  [[nodiscard]] std::size_t lendable() const noexcept;
  void feed_hungry();

  std::size_t total_;
  std::size_t promised_ = 0;
  std::size_t held_ = 0;
  std::size_t peers_ = 0;
  List<Account, Budget> accounts_;
  List<Account, Hungry> hungry_;
};

/// One peer's share, at the receiver. Each byte of it is the peer's credit, or held, or free.
class Account : public Hook<Budget>, public Hook<Hungry> {
 public:
  explicit Account(Channel& channel) noexcept : channel_(&channel) {}

  /// Sends the first credit.
  void open(Budget& budget);

  /// Gives up all but what is held, and the rest as it is released.
  void close();

  [[nodiscard]] bool covers(std::size_t cost) const noexcept { return cost <= credit_; }
  void check(std::size_t cost) const {
    if (!covers(cost)) [[unlikely]] {
      violation("it spent {} bytes of credit, and had {}", cost, credit_);
    }
  }

  /// A frame has arrived.
  void spend(std::size_t cost) {
    check(cost);
    spend_covered(cost);
  }
  void spend_covered(std::size_t cost) noexcept { credit_ -= cost; }

  /// What was just spent has to wait in memory.
  void hold(std::size_t cost) noexcept {
    held_ += cost;
    budget_->held_ += cost;
  }
  void release(std::size_t cost);

  [[nodiscard]] std::size_t held() const noexcept { return held_; }
  [[nodiscard]] std::size_t credit() const noexcept { return credit_; }
  [[nodiscard]] std::size_t share() const noexcept { return share_; }

  /// Asks the channel for a round if credit is due.
  void review() {
    if (free() >= due_at_) [[unlikely]] {
      settle();
    }
  }

  /// Sends the credit that is due.
  void produce();

  void on_starved(std::size_t cost, bool firm);
  void on_refund(std::size_t amount);

 private:
  friend Budget;
  static constexpr std::size_t unlimited = SIZE_MAX;

  [[nodiscard]] std::size_t free() const noexcept { return share_ - credit_ - held_; }
  [[nodiscard]] bool is_capped() const noexcept;
  [[nodiscard]] std::size_t firm_need() const noexcept;
  [[nodiscard]] std::size_t least_share() const noexcept;
  void resize(std::size_t share) noexcept;
  bool grow() noexcept;
  void trim_to(std::size_t limit);
  void settle();
  void plan() noexcept;

  Channel* channel_;
  Budget* budget_ = nullptr;
  std::size_t share_ = 0;
  std::size_t credit_ = 0;
  std::size_t held_ = 0;
  /// How much must be free before there is anything to do.
  std::size_t due_at_ = unlimited;
  /// The cost of the frame that the peer is waiting to send, or zero.
  std::size_t need_ = 0;
  /// The size to which the share is growing or shrinking.
  std::size_t wanted_ = 0;
  std::size_t limit_ = unlimited;
  bool need_is_firm_ = false;
  bool reclaim_due_ = false;
};

/// The credit that this side has with its peer.
class Wallet {
 public:
  explicit Wallet(Channel& channel) noexcept : channel_(&channel) {}

  [[nodiscard]] bool has(std::size_t cost) const noexcept { return cost <= balance_; }
  void spend(std::size_t cost) noexcept { balance_ -= cost; }
  void take_back(std::size_t cost) noexcept { balance_ += cost; }

  [[nodiscard]] std::size_t balance() const noexcept { return balance_; }

  /// How often it has asked for more.
  [[nodiscard]] std::uint64_t stalls() const noexcept { return stalls_; }

  /// Like `has`, but if there is too little it asks for more. The peer never caps a `firm` request.
  bool ensure(std::size_t cost, bool firm = false);

  /// Whether the peer has said that it cannot give this much.
  [[nodiscard]] bool is_out_of_reach(std::size_t cost) const noexcept {
    return !has(cost) && cost >= capped_from_;
  }

  void on_credit(std::size_t amount, bool capped) noexcept;
  void on_reclaim() noexcept;

  /// Sends the refund that is due. Whatever waits for credit must have had its turn.
  void produce();

 private:
  Channel* channel_;
  std::size_t balance_ = 0;
  std::size_t asked_for_ = 0;
  std::size_t capped_from_ = SIZE_MAX;
  std::uint64_t stalls_ = 0;
  /// The first credit comes unasked.
  bool awaiting_credit_ = true;
  bool has_asked_firmly_ = false;
  bool refund_due_ = false;
};

}  // namespace verbline::detail
