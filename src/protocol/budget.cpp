#include "protocol/budget.hpp"

#include <algorithm>
#include <verbline/active_message.hpp>

#include "protocol/frames.hpp"

namespace verbline::detail {
namespace {

/// Room for two announcements.
constexpr std::size_t smallest_share = 1 * kib;
static_assert(2 * announce_cost <= smallest_share);

constexpr std::size_t dearest_firm = announce_cost + max_am_header;

}  // namespace

std::size_t Budget::base_share() const noexcept { return std::max(smallest_share, total_ / 4096); }

std::size_t Budget::fair_share() const noexcept { return total_ / 4 * 3 / peers_; }

std::size_t Budget::lendable() const noexcept {
  return std::max(total_ / 4 * 3, promised_) - promised_;
}

void Budget::feed_hungry() {
  // One that cannot grow must not keep a newcomer behind it from its base share.
  hungry_.for_each([](Account& account) {
    if (account.grow()) {
      account.Hook<Hungry>::unlink();
    }
    account.plan();
    if (account.free() >= account.due_at_) {
      account.channel_->want_to_send();
    }
  });
}

void Account::open(Budget& budget) {
  budget_ = &budget;
  budget.accounts_.push_back(*this);
  ++budget.peers_;
  if (budget.total_ == Budget::endless) {
    // More than a machine holds, and there is enough for a quarter of a million peers.
    resize(Budget::endless >> 18U);
  } else {
    // While there is plenty, a first burst should not have to ask.
    wanted_ = std::max(budget.base_share(), budget.lendable() / 64);
    grow();
  }
  credit_ = share_;
  channel_->control(frame(FrameType::credit, credit_));
  plan();
}

void Account::close() {
  if (Hook<Budget>::linked()) {
    Hook<Budget>::unlink();
    Hook<Hungry>::unlink();
    --budget_->peers_;
    credit_ = need_ = limit_ = 0;
    settle();
  }
}

void Account::release(std::size_t cost) {
  held_ -= cost;
  budget_->held_ -= cost;
  review();
}

void Account::on_starved(std::size_t cost, bool firm) {
  need_is_firm_ = firm && cost > announce_cost && cost <= dearest_firm;
  const std::size_t most = budget_->total_ / 2;
  // If the credit suffices, some of it is still on its way.
  need_ = cost > credit_ ? cost : 0;
  if (limit_ == unlimited || share_ < least_share()) {
    limit_ = unlimited;
    wanted_ = std::min(most, std::max({2 * share_, 4 * std::min(cost, most), smallest_share}));
    if (!grow() && !Hook<Hungry>::linked()) {
      budget_->hungry_.push_back(*this);
      const std::size_t fair = budget_->fair_share();
      budget_->accounts_.for_each([&](Account& other) {
        if (&other != this) {
          other.trim_to(fair);
        }
      });
    }
  }
  settle();
}

void Account::on_refund(std::size_t amount) {
  spend(amount);
  settle();
}

void Account::resize(std::size_t share) noexcept {
  budget_->promised_ = budget_->promised_ - share_ + share;
  share_ = share;
}

bool Account::grow() noexcept {
  const Budget& budget = *budget_;
  const std::size_t lent = std::min(wanted_, share_ + budget.lendable());
  const std::size_t most = share_ + budget.total_ - budget.promised_;
  // All or nothing, or several could each hold a part and wait for the rest.
  const std::size_t firm = firm_need() <= most ? firm_need() : 0;
  resize(std::max({share_, lent, std::min(budget.base_share(), most), firm}));
  return share_ >= std::min(wanted_, std::max(budget.fair_share(), least_share()));
}

void Account::trim_to(std::size_t limit) {
  if (share_ > limit && limit_ > limit && !Hook<Hungry>::linked()) {
    limit_ = limit;
    reclaim_due_ = true;
    channel_->want_to_send();
    settle();
  }
}

void Account::settle() {
  if (limit_ != unlimited) {
    const std::size_t limit = std::max(limit_, firm_need());
    resize(std::max(std::min(limit, share_), credit_ + held_));
    if (share_ <= limit && Hook<Budget>::linked()) {
      limit_ = unlimited;
    }
    budget_->feed_hungry();
  }
  plan();
  if (free() >= due_at_) {
    channel_->want_to_send();
  }
}

bool Account::is_capped() const noexcept {
  return !need_is_firm_ && need_ > std::max(share_ / 2, announce_cost);
}

std::size_t Account::firm_need() const noexcept {
  return need_is_firm_ && need_ != 0 ? dearest_firm : 0;
}

std::size_t Account::least_share() const noexcept { return std::max(smallest_share, firm_need()); }

void Account::plan() noexcept {
  if (limit_ != unlimited) {
    due_at_ = 1;
  } else if (need_ != 0) {
    const std::size_t enough = is_capped() ? announce_cost : need_;
    // A trim may have left too little for good. Any credit has the peer ask again, and so grow.
    const bool is_stranded = share_ < enough && !Hook<Hungry>::linked();
    due_at_ = is_stranded ? 0 : std::max(enough, credit_) - credit_;
  } else {
    due_at_ = std::max<std::size_t>(share_ / 4, 1);
  }
}

void Account::produce() {
  // Unlike a control frame this waits for room, so a peer that does not read gets no more credit,
  // and that bounds the answers which its announcements can pile up.
  Output& output = channel_->output();
  if (limit_ == unlimited && free() >= due_at_ &&
      output.put(frame(FrameType::credit, free(), 0, is_capped() ? flag::capped : 0))) {
    credit_ += free();
    need_ = 0;
    plan();
    // It may have grown past its part since the others were last trimmed.
    if (!budget_->hungry_.empty()) {
      trim_to(budget_->fair_share());
    }
  }
  if (reclaim_due_ && (limit_ == unlimited || output.put(frame(FrameType::reclaim)))) {
    reclaim_due_ = false;
  }
}

bool Wallet::ensure(std::size_t cost, bool firm) {
  const bool must_ask = !awaiting_credit_ || cost < asked_for_;
  if (!has(cost) && must_ask &&
      channel_->output().put(frame(FrameType::starved, cost, 0, firm ? flag::firm : 0))) {
    awaiting_credit_ = true;
    asked_for_ = cost;
    has_asked_firmly_ = firm;
    ++stalls_;
  }
  return has(cost);
}

void Wallet::on_credit(std::size_t amount, bool capped) noexcept {
  balance_ += std::min(amount, SIZE_MAX - balance_);
  // Credit for a firm request lifts no cap, or its frame would go back to the dearer form.
  if (capped || !has_asked_firmly_) {
    capped_from_ = capped ? std::max(asked_for_, announce_cost + 1) : SIZE_MAX;
  }
  has_asked_firmly_ = has_asked_firmly_ && !has(asked_for_);
  awaiting_credit_ = false;
  channel_->want_to_send();
}

void Wallet::on_reclaim() noexcept {
  refund_due_ = true;
  channel_->want_to_send();
}

void Wallet::produce() {
  if (refund_due_ && channel_->output().put(frame(FrameType::refund, balance_))) {
    refund_due_ = false;
    balance_ = 0;
  }
}

}  // namespace verbline::detail
