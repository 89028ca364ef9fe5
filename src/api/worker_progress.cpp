#include <cstdint>
#include <utility>
#include <verbline/worker.hpp>

#include "worker/worker_core.hpp"

namespace verbline {

using detail::Loop;

namespace {

Task<> wait_for_state(detail::Ref<detail::WorkerCore> worker, WorkerState state) {
  co_await worker->lifecycle().until(state);
}

}  // namespace

void Worker::drive(Runner& runner, Idle idle, const std::function<bool()>& launch) {
  // Hold a reference, because a task may destroy this worker.
  const detail::Ref self(core());
  Loop& loop = self->loop();
  loop.forbid_reentry(idle == Idle::sleep ? "run" : "polling");
  runner.loop = detail::Ref<detail::Scheduler>(loop);
  runner.scheduler = &loop;
  // Poll even if the program's operations all complete at once, so that it still notices its peers.
  if (loop.is_stale()) {
    loop.run_once();
  }
  {
    const Loop::UserCode user_code(loop);
    runner.woken = launch();
  }
  loop.flush_outside_tasks();

  detail::Spinner& spinner = self->spinner();
  bool busy = true;
  while (!runner.woken) {
    busy = loop.spin(!busy) != 0;
    if (busy) {
      spinner.note_work();
    } else if (loop.is_shut_down()) [[unlikely]] {
      throw detail::stopped_error("run", Errc::closed);
    } else if (idle == Idle::sleep && spinner.should_sleep()) {
      loop.sleep();
    }
  }
}

WorkerState Worker::state() const { return core().lifecycle().state(); }

void Worker::on_state_change(std::function<void(WorkerState, WorkerState)> callback) {
  core().lifecycle().set_callback(std::move(callback));
}

void Worker::start() { core().lifecycle().start(std::nullopt); }

void Worker::start(Task<> setup) { core().lifecycle().start(std::move(setup)); }

void Worker::stop() { core().lifecycle().stop(); }

Task<> Worker::until_state(WorkerState state) { return wait_for_state(detail::Ref(core()), state); }

std::size_t Worker::progress() {
  // Hold a reference, because a task may destroy this worker.
  const detail::Ref self(core());
  Loop& loop = self->loop();
  loop.forbid_reentry("progress");
  return loop.run_once();
}

bool Worker::arm() {
  Loop& loop = core().loop();
  loop.forbid_reentry("arm");
  return loop.arm();
}

bool Worker::wait(std::optional<std::chrono::nanoseconds> limit) {
  Loop& loop = core().loop();
  loop.forbid_reentry("wait");
  return loop.wait(limit);
}

int Worker::event_fd() const { return core().loop().events().fd(); }

void Worker::signal() noexcept {
  if (core_) {
    core_->loop().mailbox().signal();
  }
}

void Worker::post(std::function<void()> function) {
  if (!function) {
    throw Error(Errc::invalid_argument, "post: the function is empty");
  }
  core().loop().mailbox().post(std::move(function));
}

}  // namespace verbline
