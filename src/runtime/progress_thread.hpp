#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/loop.hpp"
#include "runtime/loop_scope.hpp"
#include "runtime/spinner.hpp"
#include "util/os/thread.hpp"

namespace verbline::detail {

/// A thread that serves a worker's links while the application makes no progress. It also runs its
/// own loop, for library tasks that must never wait for the application.
///
/// The thread reads the worker's iteration count at an interval. If the count has not changed, the
/// thread takes over the worker lock, and serves the links until the worker's thread takes the lock
/// back. The periodic check stops while the worker sleeps inside the library, and while the
/// progress thread has taken over and has no work.
class ProgressThread final : Watch, NonMovable {
 public:
  /// Before `start` and after `stop`, the progress thread's loop belongs to the worker's thread.
  explicit ProgressThread(Loop& worker);
  ~ProgressThread() override;

  [[nodiscard]] Loop& loop() const noexcept { return *own_loop_; }

  void start();
  void stop() noexcept;

  /// Shortens the interval to a few milliseconds, for peers that wait for an answer. Until then it
  /// is so long that the checks do not show in the worker's latency.
  void check_often();

  /// Calls `make` on the progress thread, and runs the resulting task on that thread's loop.
  void spawn(std::function<Task<>()> make);

 private:
  void run() noexcept;
  void step();
  bool on_event(std::uint32_t events) override;

  // These three functions return the time until which the thread may sleep.
  Clock::time_point check_worker(Clock::time_point now);
  Clock::time_point resume_takeover(Clock::time_point now);
  Clock::time_point serve_links(Clock::time_point now, WorkerLock::Takeover takeover);

  Loop* worker_;
  Ref<Loop> own_loop_;
  LoopScope tasks_;
  Spinner spinner_;
  std::uint64_t iterations_seen_ = 0;
  std::chrono::microseconds check_interval_;
  Clock::time_point next_check_;
  /// The time at which the pending events of the worker's links are to be handled.
  Clock::time_point serve_at_ = Clock::time_point::max();
  Clock::time_point timer_due_ = Clock::time_point::max();
  bool has_taken_over_ = false;
  bool found_work_ = false;
  bool worker_is_armed_ = false;
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace verbline::detail
