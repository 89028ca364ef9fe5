#include <exception>
#include <utility>

#include "runtime/loop.hpp"

// The functions of `Loop` that deal with the progress thread: the work that this thread does for
// the worker, and the results that it queues for the worker's thread.

namespace verbline::detail {

void Loop::start_link_timer(Timer& timer, Clock::time_point deadline) {
  timer.deadline = deadline;
  link_timers_.insert(timer);
  if (!held_by_progress_thread() && armed_) {
    alarm_.expire_by(deadline);
  }
}

void Loop::fail(Operation& operation, Error error) {
  if (held_by_progress_thread()) {
    deferred_results_.push_back({.operation = &operation, .error = std::move(error)});
  } else {
    operation.fail(std::move(error));
  }
}

void Loop::finish_later(Operation& operation) noexcept {
  deferred_results_.push_back({.operation = &operation, .error = std::nullopt});
}

void Loop::notify(Condition& condition) noexcept {
  if (!held_by_progress_thread()) {
    condition.notify_all();
  } else if (!condition.linked()) {
    notified_.push_back(condition);
  }
}

void Loop::post_locked(std::function<void()> callback) {
  {
    const std::lock_guard lock(callbacks_mutex_);
    callbacks_.push_back(std::move(callback));
    has_callbacks_ = true;
  }
  mailbox_.wake();
}

std::vector<std::function<void()>> Loop::take_callbacks() noexcept {
  const std::lock_guard lock(callbacks_mutex_);
  has_callbacks_ = false;
  return std::exchange(callbacks_, {});
}

std::size_t Loop::run_callbacks() noexcept {
  if (!has_callbacks()) {
    return 0;
  }
  const auto callbacks = take_callbacks();
  for (const auto& callback : callbacks) {
    try {
      callback();
    } catch (const std::exception& error) {
      logger_.write(LogLevel::warning, "a new connection was dropped: {}", error.what());
    }
  }
  return callbacks.size();
}

bool Loop::request_wake_up() noexcept {
  SleepState seen = SleepState::asleep;
  return sleep_state_.compare_exchange_strong(seen, SleepState::both_asleep) ||
         seen == SleepState::both_asleep;
}

Loop::SleepScope::SleepScope(Loop& loop) noexcept : loop_(&loop) {
  loop.sleep_state_ = SleepState::asleep;
}

Loop::SleepScope::~SleepScope() {
  if (loop_->sleep_state_.exchange(SleepState::awake) == SleepState::both_asleep) {
    loop_->wake_progress_thread();
  }
}

void Loop::wake_progress_thread() const noexcept {
  if (progress_mailbox_ != nullptr) {
    progress_mailbox_->wake();
  }
}

std::size_t Loop::poll_for_worker() {
  ++event_polls_;
  std::size_t work = events_.dispatch_links() + run_callbacks() + expire(link_timers_);
  active_.for_each([&](Poller& poller) { work += poller.poll(); });
  work += flush_all();
  std::erase_if(retired_, [](const Ref<Counted>& reference) { return reference->is_private(); });
  // Wake the worker: it may be waiting for this work on file descriptors that are now drained.
  if (work != 0 && !std::exchange(progress_thread_has_worked_, true)) {
    mailbox_.wake();
  }
  return work;
}

bool Loop::park_for_worker(Clock::time_point& timer_due) {
  const bool parked = flushing_.empty() && park_all();
  const Timer* timer = link_timers_.first();
  timer_due = timer != nullptr ? timer->deadline : Clock::time_point::max();
  return parked;
}

void Loop::on_takeover_ended() noexcept {
  wake_progress_thread();
  for (DeferredResult& result : deferred_results_) {
    result.error ? result.operation->fail(*std::move(result.error)) : result.operation->finish();
  }
  deferred_results_.clear();
  while (Condition* condition = notified_.pop_front()) {
    condition->notify_all();
  }
  if (!active_.empty() || !flushing_.empty()) {
    note_work();
  }
}

}  // namespace verbline::detail
