#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "runtime/loop.hpp"
#include "runtime/spinner.hpp"
#include "util/os/thread.hpp"

namespace verbline::detail::dropin {

/// Decides who runs the loop: the program while it polls, and otherwise the service thread.
///
/// The service thread has the loop at first, and sleeps on the armed loop's event fd. The program's
/// first empty poll takes the loop. The service thread then only looks at the count of polls now
/// and then, without the lock, and takes the loop back when the count stands still.
///
/// That costs a peer some hundred microseconds each time, which is too long for a program that
/// polls for a completion and then watches its memory. So once the service thread has found work
/// waiting, the program hands the loop over with each completion that it gets, until it has come
/// straight back several times in a row.
///
/// All functions need a `Call`. The object is never destroyed.
class Progress : NonMovable {
 public:
  explicit Progress(Loop& loop);

  /// The program has found a CQ empty.
  void poll();
  void note_completions() {
    if (hands_over_early_) [[unlikely]] {
      hand_over();
    }
  }

  /// The program is probably about to sleep, after a few more polls.
  void expect_sleep();

  /// Handles all that the peers have sent so far.
  void catch_up();

  /// Whether the program has polled in vain for so long that its peer may need this core.
  [[nodiscard]] bool take_yield() noexcept { return std::exchange(yields_, false); }

  /// The service thread no longer touches the loop.
  void stop() noexcept { is_stopped_ = true; }

 private:
  void take_loop();
  void hand_over();
  void watch_loop() const noexcept;
  void set_timer(std::chrono::nanoseconds delay) const noexcept;

  // On the service thread
  [[noreturn]] void run() noexcept;
  /// Sleeps until the loop has work or the program has stopped polling. Returns the poll count.
  std::uint64_t wait_for_turn();
  void serve(std::uint64_t polls_seen);

  Loop* loop_;
  Fd epoll_;
  Fd timer_;
  std::atomic<bool> thread_has_loop_ = true;
  std::atomic<std::uint64_t> polls_ = 0;
  std::uint32_t idle_polls_ = 0;
  /// How many more empty polls leave the loop with the service thread.
  std::uint32_t passive_polls_ = 0;
  std::uint32_t quick_returns_ = 0;
  Clock::time_point handed_over_at_;
  bool hands_over_early_ = false;
  bool yields_ = false;
  bool is_stopped_ = false;
  Spinner spinner_{std::chrono::microseconds(50)};
  Thread thread_;
};

}  // namespace verbline::detail::dropin
