#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <verbline/detail/list.hpp>
#include <verbline/detail/ref.hpp>
#include <verbline/error.hpp>

namespace verbline::detail {

using Clock = std::chrono::steady_clock;

/// The value of an `Errc` that holds no error.
inline constexpr Errc no_error{};

class Operation;
class Scheduler;

/// Whoever waits for an operation: a task, a combinator or a scope.
struct Waiter : Hook<> {
  Waiter() = default;
  Waiter(Waiter&&) noexcept = default;
  virtual ~Waiter() = default;

  /// Runs from the ready queue, so it may run user code.
  virtual void wake() = 0;

  Scheduler* scheduler = nullptr;
  /// Of a task: the operation that it is waiting for.
  Operation* awaited = nullptr;
  /// Of a task: the operation that `consumes`, and whose result it has not taken yet.
  Operation* unclaimed = nullptr;
  /// Once set, operations started for this waiter fail at once.
  Errc cancelled = no_error;
};

struct Timer {
  static constexpr std::size_t unset = std::numeric_limits<std::size_t>::max();

  Timer() = default;
  Timer(Timer&& /*other*/) noexcept {}
  virtual ~Timer() = default;

  /// `why` is `timed_out`, or `closed` when the worker is being destroyed. Runs no user code.
  virtual void expire(Errc why) = 0;

  Clock::time_point deadline;
  std::size_t heap_index = unset;
};

/// A call that another thread can hand to the worker's thread without allocating.
struct RemoteCall : Hook<RemoteCall> {
  RemoteCall() = default;
  RemoteCall(RemoteCall&&) noexcept = default;
  virtual ~RemoteCall() = default;

  virtual void call() = 0;
};

/// The part of a worker's loop that operations use.
class Scheduler : public Counted {
 public:
  /// Marks a stretch in which tasks run, and so the loop must not be entered again.
  class UserCode : NonMovable {
   public:
    explicit UserCode(Scheduler& scheduler) noexcept : scheduler_(scheduler) {
      ++scheduler_->depth_;
    }
    ~UserCode() { --scheduler_->depth_; }

   private:
    Ref<Scheduler> scheduler_;
  };

  /// Queues `waiter` to be woken in this turn of the loop, or in the next if none is running.
  void post(Waiter& waiter) noexcept {
    ready_.push_back(waiter);
    note_work();
  }

  /// Counts an operation that finished without waiting. When too many did in a row, it queues
  /// `waiter` for the next turn and returns true, so that one task cannot starve the rest.
  bool yield_if_due(Waiter& waiter) noexcept {
    if (--streak_left_ > 0) [[likely]] {
      return false;
    }
    defer(waiter);
    return true;
  }

  /// Queues `waiter` for the next turn.
  void defer(Waiter& waiter) noexcept {
    deferred_.push_back(waiter);
    note_work();
  }

  /// Counts costly work as `operations` more.
  void charge(int operations) noexcept { streak_left_ -= operations; }

  virtual void start_timer(Timer& timer, Clock::time_point deadline) = 0;
  virtual void stop_timer(Timer& timer) noexcept = 0;

  /// Safe from any thread.
  virtual void submit(RemoteCall& call) noexcept = 0;
  virtual void withdraw(RemoteCall& call) noexcept = 0;

  /// Logs a failure that nobody is left to hear of.
  virtual void report_unobserved(const char* what) noexcept = 0;

 protected:
  /// Work that appears after `arm()` must make the event fd readable.
  void note_work() noexcept {
    if (armed_) [[unlikely]] {
      interrupt_sleep();
    }
  }
  virtual void interrupt_sleep() noexcept = 0;

  static constexpr int max_streak = 128;

  List<Waiter> ready_;
  List<Waiter> deferred_;
  int streak_left_ = max_streak;
  int depth_ = 0;
  bool armed_ = false;
};

}  // namespace verbline::detail
