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

/// Tasks that keep waking each other must not keep the worker from becoming idle.
constexpr int max_turns_to_wind_down = 1000;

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
  change(WorkerState::starting);
  if (state_ != WorkerState::starting) {
    return;
  }
  if (setup) {
    setting_up_ = true;
    setup_.emplace(*loop_).spawn(set_up(*std::move(setup)));
  } else {
    after_setup();
  }
}

Task<> Lifecycle::set_up(Task<> setup) {
  try {
    // From progress, so that the callback hears of `starting` first even if it called `start`.
    co_await yield();
    co_await std::move(setup);
  } catch (...) {
    // Once the worker is stopping, a failure is only the consequence.
    if (state_ == WorkerState::starting) {
      fail(std::current_exception());
    }
  }
  setting_up_ = false;
  after_setup();
}

void Lifecycle::after_setup() {
  later([this] {
    if (state_ == WorkerState::starting) {
      change(WorkerState::running);
    }
  });
  if (state_ == WorkerState::stopping) {
    later([this] { wind_down(max_turns_to_wind_down); });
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
    later([this] { wind_down(max_turns_to_wind_down); });
  }
  change(WorkerState::stopping);
}

void Lifecycle::wind_down(int turns_left) {
  if (loop_->has_ready_tasks() && turns_left > 0) {
    later([this, turns_left] { wind_down(turns_left - 1); });
    return;
  }
  setup_.reset();
  // The callback may start the worker again, and that may fail in its own way.
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  change(WorkerState::idle);
  if (failure) {
    std::rethrow_exception(failure);
  }
}

void Lifecycle::fail(std::exception_ptr failure) {
  if (state_ == WorkerState::idle) {
    later([failure] { std::rethrow_exception(failure); });
    return;
  }
  if (!failure_) {
    failure_ = std::move(failure);
  }
  stop();
}

void Lifecycle::change(WorkerState next) {
  untold_.push_back({std::exchange(state_, next), next});
  ++entries_[static_cast<std::size_t>(next)];
  changed_.notify_all();
  if (std::exchange(telling_, true)) {
    return;
  }
  const Loop::UserCode user_code(*loop_);
  while (!untold_.empty()) {
    const auto [from, to] = untold_.pop_front();
    try {
      if (const std::shared_ptr<Callback> callback = callback_) {
        (*callback)(from, to);
      }
    } catch (...) {
      fail(std::current_exception());
    }
  }
  telling_ = false;
}

void Lifecycle::later(std::function<void()> step) {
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
  const std::uint64_t& entries = entries_[static_cast<std::size_t>(state)];
  for (const std::uint64_t before = entries; entries == before;) {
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
