#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>
#include <verbline/detail/operation.hpp>
#include <verbline/detail/scheduler.hpp>

#include "runtime/alarm.hpp"
#include "runtime/condition.hpp"
#include "runtime/event_set.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/poller.hpp"
#include "runtime/timer_heap.hpp"
#include "runtime/worker_lock.hpp"
#include "util/log.hpp"
#include "util/units.hpp"

namespace verbline::detail {

/// A worker's event loop. Each iteration polls the active pollers, runs the tasks that are ready,
/// and flushes what those tasks have written. Checking file descriptors and timers (`poll_events`)
/// needs a system call and the clock, so it happens less often: after a sleep, at each tick of the
/// kernel's coarse clock, and after a number of iterations that is small while the checks find
/// work.
///
/// Tasks, their timers and the ready queue belong to the worker's thread. Pollers and link timers
/// belong to the thread that holds the worker lock. Operations that complete on the progress thread
/// are queued, and are finished when the worker's thread next takes the lock.
class Loop final : public Scheduler, public WorkerLock {
 public:
  explicit Loop(Logger logger) : logger_(std::move(logger)) {}

  // For the worker's thread

  /// Runs one iteration, and returns how much work it did.
  std::size_t run_once() { return run_once(1, is_stale()); }

  /// Like `run_once`, but polls a little longer if there is no work. `after_idle_iteration`
  /// promises that the previous iteration was idle and has just ended, which saves reading the
  /// clock.
  std::size_t spin(bool after_idle_iteration) {
    return run_once(polls_per_spin, !after_idle_iteration && is_stale());
  }

  /// Runs one iteration without running tasks. It does nothing if the loop is armed, so that the
  /// loop stays ready to sleep.
  void poll_links();

  /// Flushes the pollers' buffered output. Inside a task it does nothing, because the end of the
  /// iteration flushes.
  void flush_outside_tasks();

  /// Whether the holder of the worker lock is running a task.
  [[nodiscard]] bool is_in_task() const noexcept {
    return !held_by_progress_thread() && depth_ != 0;
  }

  /// Whether the coarse clock has ticked since file descriptors and timers were last checked.
  [[nodiscard]] bool is_stale() const noexcept { return coarse_now() != last_tick_; }

  [[nodiscard]] bool has_ready_tasks() const noexcept { return !ready_.empty(); }

  /// Parks every poller, and returns true if there is no work. From then on, any work makes
  /// `events().fd()` readable.
  bool arm();

  /// Arms and blocks, as `Worker::wait`.
  bool wait(std::optional<std::chrono::nanoseconds> limit);

  /// Blocks until there may be work.
  void sleep();

  /// Fails every timer, and runs the tasks so that they can unwind.
  void shut_down();

  /// Throws if a task of this loop is running. The error message names `function`.
  void forbid_reentry(const char* function) const;

  void start_timer(Timer& timer, Clock::time_point deadline) override;
  void stop_timer(Timer& timer) noexcept override { timers_.remove(timer); }
  void report_unobserved(const char* what) noexcept override;
  [[nodiscard]] bool is_shut_down() const noexcept { return shut_down_; }

  /// Sets the mailbox that wakes the progress thread, or null if there is no progress thread.
  void set_progress_mailbox(const Mailbox* mailbox) noexcept { progress_mailbox_ = mailbox; }

  // For the thread that holds the worker lock

  /// The coarse clock at the last `poll_events`. It changes every few milliseconds.
  [[nodiscard]] long tick() const noexcept { return last_tick_; }

  /// Counts the checks of file descriptors and timers. It changes at least as often as `tick`, and
  /// also while the progress thread has taken over.
  [[nodiscard]] std::uint64_t event_polls() const noexcept { return event_polls_; }

  /// Whether no task is ready, and only one poller is active or, with `or_two`, at most two. It is
  /// false for the progress thread, which must not look at the tasks.
  [[nodiscard]] bool waits_for_one_poller(bool or_two) const noexcept {
    const Poller* first = active_.first();
    return !held_by_progress_thread() &&
           (first == active_.last() || (or_two && active_.after(*first) == active_.last())) &&
           ready_.empty() && deferred_.empty() && flushing_.empty();
  }

  /// Returns whether an operation may copy `bytes` immediately, as it starts. If not, this
  /// iteration has used up its copy budget, and the operation must leave the copy to a poller, so
  /// that many operations together cannot stall the loop.
  bool spend_copy_budget(std::size_t bytes) noexcept {
    copied_ += bytes;
    return copied_ <= copy_budget;
  }

  void activate(Poller& poller) noexcept {
    if (!poller.is_active()) [[unlikely]] {
      poller.last_busy_iteration_ = iterations();
      active_.push_back(poller);
      note_link_work();
    }
  }

  void request_flush(Poller& poller) noexcept {
    if (!poller.Hook<Flushing>::linked()) {
      flushing_.push_back(poller);
      note_link_work();
    }
  }

  /// Makes this iteration flush between its polls and its tasks too.
  void flush_before_tasks() noexcept { flushes_before_tasks_ = true; }

  /// Takes a poller out of the loop.
  static void retire(Poller& poller) noexcept {
    poller.Hook<Active>::unlink();
    poller.Hook<Flushing>::unlink();
  }

  /// Releases `reference` later, when no function on the call stack can be using its object.
  void release_later(Ref<Counted> reference) { retired_.push_back(std::move(reference)); }

  /// Pollers must end operations through these two functions. On the progress thread the result is
  /// queued until the worker's thread takes the worker lock, so an operation's `stop` may find the
  /// operation done after it has taken the lock.
  void finish(Operation& operation) noexcept {
    if (held_by_progress_thread()) [[unlikely]] {
      finish_later(operation);
    } else {
      operation.finish();
    }
  }
  void fail(Operation& operation, Error error);

  /// Wakes the tasks that wait on `condition`. On the progress thread this is queued like `finish`.
  /// A task that checks state under the worker lock and then waits must not take the lock again in
  /// between, or it could miss the notification.
  void notify(Condition& condition) noexcept;

  void start_link_timer(Timer& timer, Clock::time_point deadline);
  void stop_link_timer(Timer& timer) noexcept { link_timers_.remove(timer); }

  // For the progress thread

  [[nodiscard]] std::uint64_t iterations() const noexcept {
    return iterations_.load(std::memory_order_relaxed);
  }

  /// If the worker is asleep inside the library, this returns true, and the worker will wake the
  /// progress thread when the worker itself wakes.
  bool request_wake_up() noexcept;

  /// These three functions need the worker lock. `was_armed` tells whether the worker has armed
  /// since its last iteration.
  [[nodiscard]] bool was_armed() const noexcept { return was_armed_; }
  std::size_t poll_for_worker();
  bool park_for_worker(Clock::time_point& timer_due);

  // For any thread

  /// Queues `callback` to be run soon by the thread that holds the worker lock.
  void post_locked(std::function<void()> callback);
  [[nodiscard]] bool has_callbacks() const noexcept { return has_callbacks_; }
  std::vector<std::function<void()>> take_callbacks() noexcept;

  void submit(RemoteCall& call) noexcept override { mailbox_.submit(call); }
  void withdraw(RemoteCall& call) noexcept override { mailbox_.withdraw(call); }

  EventSet& events() noexcept { return events_; }
  Mailbox& mailbox() noexcept { return mailbox_; }
  [[nodiscard]] const Logger& log() const noexcept { return logger_; }

 private:
  enum class SleepState : std::uint8_t { awake, asleep, both_asleep };

  /// Marks a sleep with the worker lock held. During such a sleep, the progress thread does not
  /// need to check the worker periodically.
  class SleepScope : NonMovable {
   public:
    explicit SleepScope(Loop& loop) noexcept;
    ~SleepScope();

   private:
    Loop* loop_;
  };

  struct DeferredResult {
    Operation* operation = nullptr;
    std::optional<Error> error;
  };

  static long coarse_now() noexcept;

  void note_link_work() noexcept {
    if (!held_by_progress_thread()) {
      note_work();
    }
  }
  void interrupt_sleep() noexcept override;
  std::size_t poll_events(bool block);
  std::size_t expire(TimerHeap& timers) const;
  std::size_t run_once(std::uint32_t spin_budget, bool stale);
  std::size_t begin_iteration(std::uint32_t spin_budget, bool stale);
  std::size_t end_iteration();
  std::size_t poll_all(std::uint32_t spin_budget);
  std::size_t poll_one(Poller& poller, std::uint32_t& cost) const;
  std::size_t poll_many(std::uint32_t spin_budget);
  void poll_first_next_time(const Poller& poller) noexcept;
  std::size_t run_ready();
  std::size_t flush_all();
  void park_idle();
  bool park_all();
  bool park(List<Poller, Active>& pollers);
  bool prepare_to_sleep();

  void finish_later(Operation& operation) noexcept;
  std::size_t run_callbacks() noexcept;
  void wake_progress_thread() const noexcept;
  void on_takeover_ended() noexcept override;

  static constexpr std::size_t copy_budget = 4 * mib;
  static constexpr std::uint32_t polls_per_spin = 32;
  static constexpr std::uint32_t min_interval = 16;
  static constexpr std::uint32_t max_interval = 4096;

  List<Poller, Active> active_;
  List<Poller, Flushing> flushing_;
  std::vector<Ref<Counted>> retired_;
  std::atomic<std::uint64_t> iterations_ = 0;
  /// The cost of the polls since the last `poll_events`, and the cost at which the next is due.
  std::uint32_t cost_since_events_ = 0;
  std::uint32_t event_interval_ = min_interval;
  long last_tick_ = 0;
  std::uint64_t event_polls_ = 0;
  /// The bytes passed to `spend_copy_budget` since `run_ready` last began.
  std::size_t copied_ = 0;
  bool shut_down_ = false;
  bool was_armed_ = false;
  bool flushes_before_tasks_ = false;
  /// Whether the progress thread has done work since the worker's last `poll_events`.
  bool progress_thread_has_worked_ = false;

  Logger logger_;
  EventSet events_;
  Mailbox mailbox_{events_};
  Alarm alarm_{events_};
  TimerHeap timers_;
  TimerHeap link_timers_;

  const Mailbox* progress_mailbox_ = nullptr;
  std::atomic<SleepState> sleep_state_ = SleepState::awake;
  std::vector<DeferredResult> deferred_results_;
  List<Condition, Condition> notified_;
  std::mutex callbacks_mutex_;
  std::vector<std::function<void()>> callbacks_;
  std::atomic<bool> has_callbacks_ = false;
};

/// A link timer that calls a member function, with the worker lock held. Destroying it stops it.
template <class Owner, void (Owner::*handler)()>
class MemberTimer final : Timer {
 public:
  MemberTimer(Loop& loop, Owner& owner) noexcept : loop_(&loop), owner_(&owner) {}
  ~MemberTimer() override { stop(); }

  [[nodiscard]] bool is_running() const noexcept { return heap_index != unset; }

  /// Does nothing if the timer is already running.
  void start(Clock::duration delay) {
    if (!is_running()) {
      loop_->start_link_timer(*this, Clock::now() + delay);
    }
  }
  void stop() noexcept { loop_->stop_link_timer(*this); }

 private:
  void expire(Errc /*why*/) override { (owner_->*handler)(); }

  Loop* loop_;
  Owner* owner_;
};

}  // namespace verbline::detail
