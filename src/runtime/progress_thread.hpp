#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "runtime/loop.hpp"
#include "runtime/loop_scope.hpp"
#include "runtime/spinner.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

/// A thread that stands in for a worker whose program has stopped making progress. It also has a
/// loop of its own, for the library's tasks that must never wait for the program.
///
/// It looks at the worker's count of turns every few milliseconds. If that has not moved, it claims
/// the worker lock and serves the links until the worker is back. While the worker sleeps inside
/// the library, and while the progress thread stands in with nothing to do, it has no timer.
class ProgressThread final : Watch, NonMovable {
 public:
  /// Until `start`, and after `stop`, its loop belongs to the worker's thread.
  explicit ProgressThread(Loop& worker);
  ~ProgressThread() override;

  [[nodiscard]] Loop& loop() const noexcept { return *own_; }

  void start();
  void stop() noexcept;

  /// Has the task that `make` gives run on the progress thread's loop.
  void spawn(std::function<Task<>()> make);

 private:
  void run() noexcept;
  void step();
  bool on_event(std::uint32_t events) override;

  // These give the time until which the thread may sleep.
  Clock::time_point keep_watch(Clock::time_point now);
  Clock::time_point take_over(Clock::time_point now);
  Clock::time_point serve(Clock::time_point now, WorkerLock::Claim claim);

  Loop* worker_;
  Ref<Loop> own_;
  LoopScope tasks_;
  Spinner spinner_;
  std::uint64_t turns_seen_ = 0;
  Clock::time_point next_look_;
  /// When the events that have come are to be served.
  Clock::time_point serve_at_ = Clock::time_point::max();
  Clock::time_point timer_due_ = Clock::time_point::max();
  bool has_taken_over_ = false;
  bool found_work_ = false;
  bool worker_is_armed_ = false;
  std::atomic<bool> stopping_ = false;
  ForkGeneration generation_;
  std::thread thread_;
};

}  // namespace verbline::detail
