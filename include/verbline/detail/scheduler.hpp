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

/// A task, a combinator or a scope that waits for an operation.
struct Waiter : Hook<> {
  Waiter() = default;
  Waiter(Waiter&&) noexcept = default;
  virtual ~Waiter() = default;

  /// Runs from the ready queue, so it may run user code.
  virtual void wake() = 0;

  Scheduler* scheduler = nullptr;
  /// For a task: the operation that the task is waiting for.
  Operation* awaited = nullptr;
  /// For a task: an operation with `consumes` whose result the task has not taken yet.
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
  /// Marks a scope in which tasks run, so that the loop refuses to be entered recursively.
  class UserCode : NonMovable {
   public:
    explicit UserCode(Scheduler& scheduler) noexcept : scheduler_(scheduler) {
      ++scheduler_->depth_;
    }
    ~UserCode() { --scheduler_->depth_; }

   private:
    Ref<Scheduler> scheduler_;
  };

  /// Queues `waiter` to be woken in the current iteration of the loop, or in the next iteration if
  /// the loop is not running.
  void post(Waiter& waiter) noexcept {
    ready_.push_back(waiter);
    note_work();
  }

  /// Counts an operation that finished without waiting. After too many in a row, this queues
  /// `waiter` for the next iteration and returns true, so that one task cannot starve the others.
  bool yield_if_due(Waiter& waiter) noexcept {
    if (--inline_completions_left_ > 0) [[likely]] {
      return false;
    }
    defer(waiter);
    return true;
  }

  /// Queues `waiter` for the next iteration of the loop.
  void defer(Waiter& waiter) noexcept {
    deferred_.push_back(waiter);
    note_work();
  }

  /// Counts expensive work as `operations` further operations for `yield_if_due`.
  void charge(int operations) noexcept { inline_completions_left_ -= operations; }

  virtual void start_timer(Timer& timer, Clock::time_point deadline) = 0;
  virtual void stop_timer(Timer& timer) noexcept = 0;

  /// Safe from any thread.
  virtual void submit(RemoteCall& call) noexcept = 0;
  virtual void withdraw(RemoteCall& call) noexcept = 0;

  /// Logs a failure that no waiter is left to receive.
  virtual void report_unobserved(const char* what) noexcept = 0;

 protected:
  /// Work that appears after `arm()` must make the event fd readable.
  void note_work() noexcept {
    if (armed_) [[unlikely]] {
      interrupt_sleep();
    }
  }
  virtual void interrupt_sleep() noexcept = 0;

  static constexpr int max_inline_completions = 128;

  List<Waiter> ready_;
  List<Waiter> deferred_;
  int inline_completions_left_ = max_inline_completions;
  int depth_ = 0;
  bool armed_ = false;
};

}  // namespace verbline::detail
