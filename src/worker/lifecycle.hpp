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

/// Takes a worker round its states, and tells the program.
///
/// The steps that progress makes are posted to the loop's mailbox. So they run outside any task,
/// and what they throw comes out of `run` or `progress`.
class Lifecycle : NonMovable {
 public:
  using Callback = std::function<void(WorkerState, WorkerState)>;

  /// What is started and stopped.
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

  /// The worker is being destroyed. It becomes idle, and the callback is not told.
  void abandon() noexcept;

  /// Whoever awaits it keeps the lifecycle alive.
  Task<> until(WorkerState state);

 private:
  void set_state(WorkerState next);
  void fail(std::exception_ptr failure);
  void post(std::function<void()> step);
  Task<> run_setup(Task<> setup);
  void after_setup();
  void finish_stop(int iterations_left);

  Loop* loop_;
  Subject* subject_;
  WorkerState state_;
  bool abandoned_ = false;
  /// How often each state has been entered.
  std::array<std::uint64_t, 4> entry_counts_{};
  Condition changed_;

  /// Shared, since the callback may replace itself.
  std::shared_ptr<Callback> callback_;
  Fifo<std::pair<WorkerState, WorkerState>> pending_changes_;
  bool in_callback_ = false;

  std::exception_ptr failure_;
  bool setting_up_ = false;
  std::optional<LoopScope> setup_;
};

}  // namespace verbline::detail
