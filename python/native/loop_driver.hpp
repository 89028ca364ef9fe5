#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "driver.hpp"
#include "util/skip_backoff.hpp"

namespace verbline::python {

/// Makes a worker progress on the thread of an asyncio loop.
///
/// The loop calls `turn` when the event fd is readable, after any operation has started, and again
/// for as long as `turn` asks for it. Call these functions with the GIL.
class LoopDriver final : public Driver {
 public:
  LoopDriver(const Context& context, const WorkerOptions& options);

  /// Polls briefly for a request that has just started, since a reply often comes in less time than
  /// an iteration of the loop takes. Returns zero if the task may take the result at once.
  /// Otherwise the task must wait until `turn` returns the ticket that this returns.
  std::uint64_t poll(Request& request);

  struct Turn {
    /// The tickets of the requests that have ended.
    std::vector<std::uint64_t> ended;
    /// If true, the event fd becomes readable when there is work.
    bool is_armed = false;
  };
  Turn turn();

 private:
  enum class Polled : std::uint8_t { done, idle, busy };

  void on_end(Request& request) override;

  template <class IsDone>
  Polled poll_until(IsDone is_done, Clock::duration idle_limit, Clock::time_point deadline);
  void poll_inline(Request& request, Clock::time_point deadline);
  bool should_sleep();

  Clock::duration spin_;
  std::uint64_t last_ticket_ = 0;
  std::vector<std::uint64_t> ended_;
  /// When tasks must let the loop run again. It is set by the first operation after a `turn`.
  std::optional<Clock::time_point> slice_end_;

  detail::SkipBackoff inline_backoff_;
  unsigned inline_successes_ = 0;

  detail::SkipBackoff idle_backoff_;
  /// When the present series of turns without work began.
  std::optional<Clock::time_point> idle_since_;
};

}  // namespace verbline::python
