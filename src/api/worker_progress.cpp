#include <poll.h>

#include <algorithm>
#include <utility>
#include <verbline/worker.hpp>

#include "api/worker_state.hpp"

namespace verbline {

using detail::Loop;

void Worker::drive(Runner& runner, Idle idle, const std::function<bool()>& launch) {
  // A task may destroy this worker.
  const detail::Ref self(state());
  Loop& loop = self->loop();
  loop.forbid_reentry(idle == Idle::sleep ? "run" : "polling");
  runner.loop = detail::Ref<detail::Scheduler>(loop);
  runner.scheduler = &loop;
  // A program whose operations all end at once must still hear of its peers.
  if (loop.is_stale()) {
    loop.turn();
  }
  {
    const Loop::UserCode user_code(loop);
    runner.woken = launch();
  }
  loop.flush_all();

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

std::size_t Worker::progress() {
  Loop& loop = state().loop();
  loop.forbid_reentry("progress");
  return loop.turn();
}

bool Worker::arm() {
  Loop& loop = state().loop();
  loop.forbid_reentry("arm");
  return loop.arm();
}

bool Worker::wait(std::optional<std::chrono::nanoseconds> limit) {
  Loop& loop = state().loop();
  loop.forbid_reentry("wait");
  if (!loop.arm()) {
    return true;
  }
  pollfd watch{.fd = loop.events().fd(), .events = POLLIN, .revents = 0};
  const timespec span =
      detail::to_timespec(std::max(limit.value_or(std::chrono::nanoseconds()), {}));
  const bool woken = ::ppoll(&watch, 1, limit ? &span : nullptr, nullptr) != 0;
  return loop.mailbox().take_signal() || woken;
}

int Worker::event_fd() const { return state().loop().events().fd(); }

void Worker::signal() noexcept {
  if (state_) {
    state_->loop().mailbox().signal();
  }
}

void Worker::post(std::function<void()> function) {
  if (!function) {
    throw Error(Errc::invalid_argument, "post: the function is empty");
  }
  state().loop().mailbox().post(std::move(function));
}

}  // namespace verbline
