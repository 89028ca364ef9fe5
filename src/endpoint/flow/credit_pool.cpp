#include "endpoint/flow/credit_pool.hpp"

#include <algorithm>

#include "endpoint/flow/rx_credits.hpp"

namespace verbline::detail {
namespace {

/// A small quota may grow to the free part of the reserve divided by this number.
constexpr std::size_t reserve_parts = 16;

constexpr std::size_t minus(std::size_t from, std::size_t amount) noexcept {
  return from - std::min(from, amount);
}

// The two pools get 63/64 of the budget. The remainder is for the frames that a peer may send even
// when its pool is full. With a small budget, the reserve is a larger fraction of each pool.

CreditPool::Sizes data_sizes(std::size_t budget) noexcept {
  const std::size_t total = budget / 64 * 35;
  const std::size_t reserve = std::max(total / 10, std::min(total / 4, 1 * mib));
  return {.total = total,
          .reserve = reserve,
          .unsolicited = total / 2,
          .first_windows = total / 24,
          .small_window = reserve / reserve_parts};
}

/// With the default budget, more than 100,000 RTSs fit beside the reserve and `unsolicited`.
CreditPool::Sizes rndv_sizes(std::size_t budget) noexcept {
  const std::size_t total = budget / 64 * 28;
  const std::size_t reserve = std::max(total / 32, std::min(total / 4, 512 * kib));
  return {.total = total,
          .reserve = reserve,
          .unsolicited = reserve,
          .first_windows = reserve / 8,
          .small_window = 0};
}

}  // namespace

CreditPools::CreditPools(std::size_t total) noexcept
    : total_(total), data_(data_sizes(total)), rndv_(rndv_sizes(total)) {}

bool CreditPools::begin_header_turn(PeerId peer) noexcept {
  const auto now = std::chrono::steady_clock::now();
  if (header_turn_ != PeerId::none && header_turn_ != peer && now < header_turn_end_) {
    return false;
  }
  header_turn_ = peer;
  header_turn_end_ = now + std::chrono::milliseconds(100);
  return true;
}

void CreditPools::end_header_turn(PeerId peer) noexcept {
  if (header_turn_ == peer) {
    header_turn_ = PeerId::none;
    rndv_.retry_awaited();
  }
}

void CreditPool::charge(std::size_t cost) noexcept {
  held_ += cost;
  change_promise(0, cost);
}

void CreditPool::discharge(std::size_t cost) noexcept {
  held_ -= cost;
  change_promise(cost, 0);
}

std::size_t CreditPool::room_for(std::size_t quota) const noexcept {
  const std::size_t free = unpromised();
  // Peers that compete for the pool get equal parts of it.
  const std::size_t equal_part =
      (sizes_.total - sizes_.reserve) / std::max<std::size_t>(waiting_count_, 1);
  return std::max(std::min(minus(free, sizes_.reserve), minus(equal_part, quota)),
                  minus(std::min(free + quota, sizes_.reserve) / reserve_parts, quota));
}

std::size_t CreditPool::first_window() const noexcept {
  return std::min(minus(sizes_.unsolicited, promised_), sizes_.first_windows / (peers_ + 1));
}

std::size_t CreditPool::idle_window() const noexcept {
  return std::min(sizes_.small_window, sizes_.first_windows / std::max<std::size_t>(peers_, 1));
}

void CreditPool::change_promise(std::size_t from, std::size_t to) noexcept {
  promised_ = promised_ - from + to;
  if (to < from && waiting_count_ != 0) [[unlikely]] {
    // A review visits every waiting peer, so it is made only after enough memory has been freed.
    freed_since_review_ += from - to;
    if (freed_since_review_ >= sizes_.reserve / reserve_parts) {
      review_waiting();
    }
  }
}

void CreditPool::review_waiting() noexcept {
  freed_since_review_ = 0;
  waiting_.for_each([](RxCredits& credits) { credits.retry(); });
  retry_awaited();
}

void CreditPool::retry_awaited() noexcept {
  waiting_for_reader_.for_each([](RxCredits& credits) { credits.retry(); });
}

void CreditPool::reclaim_large_windows() noexcept {
  large_windows_.for_each([](RxCredits& credits) { credits.shrink_window(); });
}

}  // namespace verbline::detail
