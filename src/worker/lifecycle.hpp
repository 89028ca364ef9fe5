#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <verbline/worker_state.hpp>

#include "runtime/loop.hpp"
#include "runtime/loop_scope.hpp"
#include "util/fifo.hpp"

namespace verbline::detail {

/// A worker's state machine: idle, starting, running, stopping, and idle again. It reports each
/// change to the program's callback.
///
/// The changes that progress makes are posted to the loop's mailbox. So they run outside any task,
/// and an exception from them comes out of `run` or `progress`.
class Lifecycle : NonMovable {
 public:
  using Callback = std::function<void(WorkerState, WorkerState)>;

  /// The worker's resources, which `start` opens and `stop` closes.
  class Subject {
   public:
    virtual void open() = 0;
    virtual void close() noexcept = 0;

   protected:
    ~Subject() = default;
  };

  Lifecycle(Loop& loop, Subject& subject, WorkerState state) noexcept
      : loop_(&loop), subject_(&subject), state_(state) {}

  [[nodiscard]] WorkerState state() const noexcept { return state_; }
  void set_callback(Callback callback);

  void start(std::optional<Task<>> setup);
  void stop();

  /// For a worker that is being destroyed: makes the state idle, without calling the callback.
  void abandon() noexcept;

  /// Waits until the worker is in `state`, or has passed through it. The awaiting task must keep
  /// this object alive.
  Task<> until(WorkerState state);

 private:
  void set_state(WorkerState next);
  /// Stops the worker, and has progress throw `failure` once the worker is idle.
  void fail(std::exception_ptr failure);
  /// Queues `step` for the next progress, unless the worker has been destroyed.
  void post(std::function<void()> step);
  Task<> run_setup(Task<> setup);
  void after_setup();
  /// Makes the worker idle once no task is ready to run, or after `iterations_left` more iterations
  /// of the loop.
  void finish_stop(int iterations_left);

  Loop* loop_;
  Subject* subject_;
  WorkerState state_;
  bool abandoned_ = false;
  /// How often each state has been entered.
  std::array<std::uint64_t, 4> entry_counts_{};
  Condition changed_;

  /// Shared, since the callback may replace itself while it runs.
  std::shared_ptr<Callback> callback_;
  /// The changes that the callback has not been given yet. The callback may cause further changes,
  /// and those wait here until it returns.
  Fifo<std::pair<WorkerState, WorkerState>> pending_changes_;
  bool in_callback_ = false;

  std::exception_ptr failure_;
  bool setting_up_ = false;
  std::optional<LoopScope> setup_;
};

}  // namespace verbline::detail
