#pragma once

#include <condition_variable>
#include <cstdint>

#include "driver.hpp"
#include "runtime/spinner.hpp"
#include "util/os/fd.hpp"
#include "util/os/thread.hpp"

namespace verbline::python {

/// Makes a worker progress for programs without an event loop.
///
/// A thread that waits for a request makes the progress itself, so a blocking call needs no switch
/// of threads. Further threads wait until their request ends, or until it is their turn. While no
/// thread waits, a background thread makes the progress. That thread never touches Python.
class ThreadDriver final : public Driver {
 public:
  ThreadDriver(const Context& context, const WorkerOptions& options);

  /// Waits without the GIL. Returns false after `timeout`, and raises what a signal handler raises.
  bool wait(Request& request, Timeout timeout);

  /// Has the background thread take over at once. Call it with the GIL.
  void hand_over();

 private:
  /// One of the two threads that may make progress.
  struct Poller {
    explicit Poller(std::chrono::nanoseconds spin);

    detail::Spinner spinner;
    /// An eventfd. The worker's own is not enough, because another thread's progress drains it.
    detail::Fd wake_up;
    bool is_asleep = false;
  };

  void on_end(Request& request) override;
  void on_use() noexcept override;
  void on_closed() noexcept override { thread_.join(); }

  void wake_pollers() noexcept;

  // These need the lock, and release it while they sleep.
  void wait_until(Request& request, Clock::time_point deadline);
  template <class IsDone>
  void drive(Poller& poller, IsDone is_done, std::optional<Clock::time_point> deadline);
  bool sleep(Poller& poller, std::optional<Clock::time_point> deadline);
  void serve();

  Poller caller_;
  Poller background_poller_;
  /// Whether a waiting thread is making the progress, and how many others wait.
  bool has_leader_ = false;
  unsigned followers_ = 0;
  std::condition_variable_any changed_;

  /// Counts the program's calls, so that the background thread can see when they pause.
  std::uint64_t uses_ = 0;
  bool is_handed_over_ = false;
  bool is_background_parked_ = false;
  std::condition_variable_any resume_;
  detail::Thread thread_;
};

}  // namespace verbline::python
