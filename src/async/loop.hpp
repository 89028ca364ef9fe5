#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>
#include <verbline/detail/operation.hpp>
#include <verbline/detail/scheduler.hpp>

#include "async/alarm.hpp"
#include "async/event_set.hpp"
#include "async/mailbox.hpp"
#include "async/poller.hpp"
#include "async/timer_heap.hpp"
#include "base/log.hpp"

namespace verbline::detail {

/// A worker's event loop. Each turn polls the active pollers, runs the tasks that are ready, and
/// flushes what those have written. File descriptors and timers need a system call and the clock,
/// so they are looked at only now and then: after a sleep, after a number of turns that shrinks
/// while they bring news, and at each tick of the kernel's coarse clock.
class Loop final : public Scheduler {
 public:
  explicit Loop(Logger logger) : logger_(logger) {}

  /// Returns how much work it did.
  std::size_t turn() { return turn(1, is_stale()); }

  /// A turn that polls for a moment longer if there is nothing to do. `after_idle_turn` says that
  /// no time can have passed unnoticed, which spares a look at the clock.
  std::size_t spin(bool after_idle_turn) {
    return turn(polls_a_spin, !after_idle_turn && is_stale());
  }

  /// Whether the last look at descriptors and timers is more than a tick ago.
  [[nodiscard]] bool is_stale() const noexcept { return coarse_now() != last_tick_; }

  /// Changes every few milliseconds.
  [[nodiscard]] long tick() const noexcept { return last_tick_; }

  /// Parks every poller, and returns true if there is no work. From then on, any work makes
  /// `events().fd()` readable.
  bool arm();

  /// Blocks until there may be work.
  void sleep();

  /// Fails every timer, and runs the tasks until they have had the chance to unwind.
  void shut_down();

  /// Throws if a task of this loop is running, naming `function` as the culprit.
  void forbid_reentry(const char* function) const;

  void activate(Poller& poller) noexcept {
    if (!poller.is_active()) [[unlikely]] {
      poller.last_busy_turn_ = turns_;
      active_.push_back(poller);
      note_work();
    }
  }

  void request_flush(Poller& poller) noexcept {
    if (!poller.Hook<Flushing>::linked()) {
      flushing_.push_back(poller);
      note_work();
    }
  }

  /// Writes out what has been gathered, as the end of a turn does.
  std::size_t flush_all();

  /// Takes a poller out of the loop.
  static void retire(Poller& poller) noexcept {
    poller.Hook<Active>::unlink();
    poller.Hook<Flushing>::unlink();
  }

  /// Drops `share` when no caller can be using its object.
  void release_later(Ref<Counted> share) { retired_.push_back(std::move(share)); }

  /// How pollers end the operations that they serve.
  void finish(Operation& operation) noexcept { operation.finish(); }
  void fail(Operation& operation, Error error) { operation.fail(std::move(error)); }

  void start_timer(Timer& timer, Clock::time_point deadline) override;
  void stop_timer(Timer& timer) noexcept override { timers_.remove(timer); }
  void submit(RemoteCall& call) noexcept override { mailbox_.submit(call); }
  void withdraw(RemoteCall& call) noexcept override { mailbox_.withdraw(call); }
  void report_unobserved(const char* what) noexcept override;

  EventSet& events() noexcept { return events_; }
  Mailbox& mailbox() noexcept { return mailbox_; }
  [[nodiscard]] const Logger& log() const noexcept { return logger_; }
  [[nodiscard]] bool is_shut_down() const noexcept { return shut_down_; }

 private:
  static long coarse_now() noexcept;

  void interrupt_sleep() noexcept override;
  std::size_t look_around(bool block);
  std::size_t expire_timers();
  std::size_t turn(std::uint32_t patience, bool stale);
  std::size_t poll_all(std::uint32_t patience);
  std::size_t run_ready();
  void park_idle();
  bool park(List<Poller, Active>& pollers);
  bool prepare_to_sleep();

  static constexpr std::uint32_t polls_a_spin = 32;
  static constexpr std::uint32_t shortest_interval = 16;
  static constexpr std::uint32_t longest_interval = 4096;

  Logger logger_;
  EventSet events_;
  Mailbox mailbox_{events_};
  Alarm alarm_{events_};
  TimerHeap timers_;
  List<Poller, Active> active_;
  List<Poller, Flushing> flushing_;
  std::vector<Ref<Counted>> retired_;
  std::uint64_t turns_ = 0;
  /// The cost of the polls since the last look around, and the cost at which the next is due.
  std::uint32_t effort_ = 0;
  std::uint32_t interval_ = shortest_interval;
  long last_tick_ = 0;
  bool shut_down_ = false;
};

/// Calls a member function at a time. It is stopped when destroyed, and silent at shutdown.
template <class Owner, void (Owner::*handler)()>
class MemberTimer final : Timer {
 public:
  MemberTimer(Loop& loop, Owner& owner) noexcept : loop_(&loop), owner_(&owner) {}
  ~MemberTimer() override { stop(); }

  /// Does nothing if it is running already.
  void start(Clock::duration delay) {
    if (heap_index == unset) {
      loop_->start_timer(*this, Clock::now() + delay);
    }
  }
  void stop() noexcept { loop_->stop_timer(*this); }

 private:
  void expire(Errc why) override {
    if (why == Errc::timed_out) {
      (owner_->*handler)();
    }
  }

  Loop* loop_;
  Owner* owner_;
};

}  // namespace verbline::detail
