#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "net/tcp_socket.hpp"
#include "runtime/condition.hpp"
#include "runtime/loop.hpp"
#include "runtime/loop_scope.hpp"

namespace verbline::detail {

/// Tries several routes to one peer until an attempt succeeds, as in RFC 8305. Attempts overlap:
/// each starts a short time after the previous attempt, or as soon as an attempt has failed.
/// Destroying the race ends the attempts that still run.
class RouteRace : NonMovable {
 public:
  /// Connects along a route, and keeps the result. Two attempts may succeed at the same instant.
  using Attempt = std::function<Task<>(Route)>;
  /// Whether a failure concerns only one route. Any other failure ends the race, after a moment in
  /// which another route may still win, since this route may have led to a wrong host.
  using IsRetryable = bool (*)(const Error&);

  RouteRace(Loop& loop, Attempt attempt, IsRetryable is_retryable);

  void add(const std::vector<Route>& routes);

  /// Adds the routes that `lookup` gives, once it has ended.
  void add_later(Task<std::vector<Route>> lookup);

  /// At least one route or lookup must have been added. If every attempt fails, the error lists
  /// the causes.
  Task<> run();

 private:
  Task<> run_attempt(Route route);
  Task<> run_lookup(Task<std::vector<Route>> lookup);
  void note_failure(const Error& error);
  [[nodiscard]] Error all_failed() const;

  Attempt attempt_;
  IsRetryable is_retryable_;
  std::deque<Route> untried_;
  std::size_t route_count_ = 0;
  /// The attempts and lookups that have not ended.
  std::size_t running_ = 0;
  Clock::time_point next_start_;
  Clock::time_point give_up_at_ = Clock::time_point::max();
  bool has_winner_ = false;
  std::optional<Error> final_failure_;
  std::vector<Error> failures_;
  Condition changed_;
  LoopScope tasks_;
};

}  // namespace verbline::detail
