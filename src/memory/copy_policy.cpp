#include "memory/copy_policy.hpp"

#include <ctime>

#include "util/os/memory_map.hpp"
#include "util/units.hpp"

namespace verbline::detail {
namespace {

/// Up to this size, a checked copy costs less than a query of the mappings.
constexpr std::size_t max_short_request = 16 * kib;

// Costs in the unit of the budget, which is one checked copy.
constexpr int query_cost = 8;
constexpr int scan_cost = 256;
/// Once the budget is spent, each range still needs one query in each period. When those queries
/// have cost this much, the remaining ranges get checked copies.
constexpr int max_overdraft = 4096;

std::uint32_t current_period() noexcept {
  constexpr std::uint32_t periods_per_second = 10;
  constexpr std::uint32_t period_ns = 1'000'000'000 / periods_per_second;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return 1 + (static_cast<std::uint32_t>(now.tv_sec) * periods_per_second) +
         (static_cast<std::uint32_t>(now.tv_nsec) / period_ns);
}

}  // namespace

bool CopyPolicy::decide(Bytes range, MappingInfo& info, CopyStep step) noexcept {
  if (const std::uint32_t period = current_period(); period != period_) {
    period_ = period;
    budget_ = full_budget_;
  }
  clock_read_at_ = loop_ != nullptr ? loop_->event_polls() : 0;
  spent_in_ = budget_ > 0 ? no_period : period_;
  const bool is_known = info.queried_in == period_;
  if (is_known && (budget_ <= 0 || step.continues || safe_in(info, step) != period_)) {
    return safe_in(info, step) != period_;
  }
  if (budget_ > 0 && step.size <= max_short_request) {
    --budget_;
    return true;
  }
  if (budget_ <= -max_overdraft) {
    return true;
  }
  const SafeAccess access = safe_access_to(range);
  budget_ -= access.was_scanned ? scan_cost : query_cost;
  info = {.queried_in = period_,
          .readable_in = access.read ? period_ : 0,
          .writable_in = access.write ? period_ : 0};
  return safe_in(info, step) != period_;
}

}  // namespace verbline::detail
