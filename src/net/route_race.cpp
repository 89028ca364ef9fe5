#include "net/route_race.hpp"

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>
#include <verbline/combinators.hpp>

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

constexpr std::chrono::microseconds max_attempt_delay = std::chrono::milliseconds(250);

/// With many routes the delay is shorter, so that the last attempt starts within this time.
constexpr std::chrono::microseconds max_total_delay = std::chrono::seconds(2);

constexpr std::size_t max_causes_named = 6;

}  // namespace

RouteRace::RouteRace(Loop& loop, Attempt attempt, IsRetryable is_retryable)
    : attempt_(std::move(attempt)), is_retryable_(is_retryable), tasks_(loop) {}

void RouteRace::add(const std::vector<Route>& routes) {
  untried_.insert(untried_.end(), routes.begin(), routes.end());
  route_count_ += routes.size();
}

void RouteRace::add_later(Task<std::vector<Route>> lookup) {
  tasks_.spawn(run_lookup(std::move(lookup)));
}

Task<> RouteRace::run() {
  while (!has_winner_) {
    const Clock::time_point now = Clock::now();
    if (now >= give_up_at_ || (untried_.empty() && running_ == 0)) {
      throw final_failure_ ? Error(*final_failure_) : all_failed();
    }
    if (untried_.empty() || now < next_start_) {
      const auto until = untried_.empty() ? give_up_at_ : std::min(next_start_, give_up_at_);
      co_await when_any(changed_.wait("connecting"), sleep_until(until));
    } else {
      const auto share = max_total_delay / static_cast<std::ptrdiff_t>(route_count_);
      next_start_ = Clock::now() + std::min(max_attempt_delay, share);
      Route route = std::move(untried_.front());
      untried_.pop_front();
      tasks_.spawn(run_attempt(std::move(route)));
    }
  }
}

Task<> RouteRace::run_attempt(Route route) {
  ++running_;
  try {
    Task<> attempt = attempt_(std::move(route));
    co_await std::move(attempt);
    has_winner_ = true;
  } catch (const Error& error) {
    note_failure(error);
  } catch (const std::bad_alloc&) {
    note_failure(system_error("connecting", ENOMEM));
  }
  --running_;
  changed_.notify_all();
}

Task<> RouteRace::run_lookup(Task<std::vector<Route>> lookup) {
  ++running_;
  const Result<std::vector<Route>> routes = co_await as_result(std::move(lookup));
  routes ? add(routes.value()) : note_failure(routes.error());
  --running_;
  changed_.notify_all();
}

void RouteRace::note_failure(const Error& error) {
  if (!final_failure_ && !is_retryable_(error)) {
    final_failure_ = error;
    give_up_at_ = Clock::now() + max_attempt_delay;
  }
  failures_.push_back(error);
  next_start_ = {};
}

Error RouteRace::all_failed() const {
  const std::size_t named = std::min(failures_.size(), max_causes_named);
  std::string causes;
  for (const Error& failure : std::span(failures_).first(named)) {
    causes += causes.empty() ? "" : "; ";
    causes += failure.what();
  }
  if (named < failures_.size()) {
    causes += fmt::format("; and {} more attempts failed", failures_.size() - named);
  }
  // That an address leads nowhere says the least.
  const auto telling = std::ranges::find_if(
      failures_, [](const Error& failure) { return failure.code() != Errc::unreachable; });
  return {telling != failures_.end() ? telling->code() : Errc::unreachable, causes};
}

}  // namespace verbline::detail
