#include "worker/lifecycle.hpp"

#include <ostream>
#include <verbline/combinators.hpp>

#include "util/errors.hpp"

namespace verbline {

std::string_view to_string(WorkerState state) noexcept {
  switch (state) {
    case WorkerState::starting:
      return "starting";
    case WorkerState::running:
      return "running";
    case WorkerState::stopping:
      return "stopping";
    case WorkerState::idle:
      break;
  }
  return "idle";
}

std::ostream& operator<<(std::ostream& out, WorkerState state) { return out << to_string(state); }

namespace detail {
namespace {

/// A limit, so that tasks that keep waking each other cannot prevent the worker from becoming idle.
constexpr int max_stop_iterations = 1000;

}  // namespace

void Lifecycle::set_callback(Callback callback) {
  callback_ = callback ? std::make_shared<Callback>(std::move(callback)) : nullptr;
}

void Lifecycle::start(std::optional<Task<>> setup) {
  if (state_ != WorkerState::idle || abandoned_) {
    throw make_error(Errc::invalid_argument, "start: the worker is {}, not idle",
                     abandoned_ ? "destroyed" : to_string(state_));
  }
  subject_->open();
  set_state(WorkerState::starting);
  if (state_ != WorkerState::starting) {
    return;
  }
  if (setup) {
    setting_up_ = true;
    setup_.emplace(*loop_).spawn(run_setup(*std::move(setup)));
  } else {
    after_setup();
  }
}

Task<> Lifecycle::run_setup(Task<> setup) {
  try {
    // Yield first, so that the callback is told of `starting` before the setup task runs, even if
    // the callback itself called `start`.
    co_await yield();
    co_await std::move(setup);
  } catch (...) {
    // If the worker is stopping already, the stop has caused the failure, so it is not reported.
    if (state_ == WorkerState::starting) {
      fail(std::current_exception());
    }
  }
  setting_up_ = false;
  after_setup();
}

void Lifecycle::after_setup() {
  post([this] {
    if (state_ == WorkerState::starting) {
      set_state(WorkerState::running);
    }
  });
  if (state_ == WorkerState::stopping) {
    post([this] { finish_stop(max_stop_iterations); });
  }
}

void Lifecycle::stop() {
  if (state_ != WorkerState::starting && state_ != WorkerState::running) {
    return;
  }
  subject_->close();
  if (setting_up_) {
    setup_->cancel();
  } else {
    post([this] { finish_stop(max_stop_iterations); });
  }
  set_state(WorkerState::stopping);
}

void Lifecycle::finish_stop(int iterations_left) {
  if (loop_->has_ready_tasks() && iterations_left > 0) {
    post([this, iterations_left] { finish_stop(iterations_left - 1); });
    return;
  }
  setup_.reset();
  // Take the failure first: the callback may start the worker again, and that start may fail too.
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  set_state(WorkerState::idle);
  if (failure) {
    std::rethrow_exception(failure);
  }
}

void Lifecycle::fail(std::exception_ptr failure) {
  if (state_ == WorkerState::idle) {
    post([failure] { std::rethrow_exception(failure); });
    return;
  }
  if (!failure_) {
    failure_ = std::move(failure);
  }
  stop();
}

void Lifecycle::set_state(WorkerState next) {
  pending_changes_.push_back({std::exchange(state_, next), next});
  ++entry_counts_[static_cast<std::size_t>(next)];
  changed_.notify_all();
  if (std::exchange(in_callback_, true)) {
    return;
  }
  const Loop::UserCode user_code(*loop_);
  while (!pending_changes_.empty()) {
    const auto [from, to] = pending_changes_.pop_front();
    try {
      if (const std::shared_ptr<Callback> callback = callback_) {
        (*callback)(from, to);
      }
    } catch (...) {
      fail(std::current_exception());
    }
  }
  in_callback_ = false;
}

void Lifecycle::post(std::function<void()> step) {
  if (!abandoned_) {
    loop_->mailbox().post(std::move(step));
  }
}

void Lifecycle::abandon() noexcept {
  abandoned_ = true;
  state_ = WorkerState::idle;
  callback_.reset();
  changed_.notify_all();
  if (setting_up_) {
    setup_->cancel();
  }
}

Task<> Lifecycle::until(WorkerState state) {
  const std::uint64_t& entry_count = entry_counts_[static_cast<std::size_t>(state)];
  for (const std::uint64_t before = entry_count; entry_count == before;) {
    if (abandoned_) {
      throw stopped_error("until", Errc::closed);
    }
    if (state_ == state) {
      break;
    }
    co_await changed_.wait("until");
  }
}

}  // namespace detail
}  // namespace verbline
