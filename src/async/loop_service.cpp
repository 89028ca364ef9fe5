#include <exception>
#include <utility>

#include "async/loop.hpp"

// The part of a loop that an agent shares: what it does for the worker, and what it leaves to it.

namespace verbline::detail {

void Loop::start_service_timer(Timer& timer, Clock::time_point deadline) {
  timer.deadline = deadline;
  service_timers_.insert(timer);
  if (!agent_holds() && armed_) {
    alarm_.ring_by(deadline);
  }
}

void Loop::fail(Operation& operation, Error error) {
  if (agent_holds()) {
    ends_.push_back({.operation = &operation, .error = std::move(error)});
  } else {
    operation.fail(std::move(error));
  }
}

void Loop::finish_later(Operation& operation) noexcept {
  ends_.push_back({.operation = &operation, .error = std::nullopt});
}

void Loop::notify(Condition& condition) noexcept {
  if (!agent_holds()) {
    condition.notify_all();
  } else if (!condition.linked()) {
    notified_.push_back(condition);
  }
}

void Loop::hand_in(std::function<void()> chore) {
  {
    const std::lock_guard lock(chores_mutex_);
    chores_.push_back(std::move(chore));
    has_chores_ = true;
  }
  mailbox_.ring();
}

std::vector<std::function<void()>> Loop::take_chores() noexcept {
  const std::lock_guard lock(chores_mutex_);
  has_chores_ = false;
  return std::exchange(chores_, {});
}

std::size_t Loop::run_chores() noexcept {
  if (!has_chores()) {
    return 0;
  }
  const auto chores = take_chores();
  for (const auto& chore : chores) {
    try {
      chore();
    } catch (const std::exception& error) {
      logger_.write(LogLevel::warning, "a new connection was dropped: {}", error.what());
    }
  }
  return chores.size();
}

bool Loop::ring_on_waking() noexcept {
  Rest seen = Rest::asleep;
  return rest_.compare_exchange_strong(seen, Rest::both_asleep) || seen == Rest::both_asleep;
}

Loop::Resting::Resting(Loop& loop) noexcept : loop_(&loop) { loop.rest_ = Rest::asleep; }

Loop::Resting::~Resting() {
  if (loop_->rest_.exchange(Rest::awake) == Rest::both_asleep) {
    loop_->ring_agent();
  }
}

void Loop::ring_agent() const noexcept {
  if (agent_bell_ != nullptr) {
    agent_bell_->ring();
  }
}

std::size_t Loop::serve_for_worker() {
  ++event_polls_;
  std::size_t work = events_.dispatch_services() + run_chores() + expire(service_timers_);
  active_.for_each([&](Poller& poller) { work += poller.poll(); });
  work += flush_all();
  std::erase_if(retired_, [](const Ref<Counted>& share) { return share->is_private(); });
  // The worker may be waiting for what was just served, on descriptors that are now drained.
  if (work != 0 && !std::exchange(agent_has_worked_, true)) {
    mailbox_.ring();
  }
  return work;
}

bool Loop::park_for_worker(Clock::time_point& timer_due) {
  const bool parked = flushing_.empty() && park_all();
  const Timer* timer = service_timers_.first();
  timer_due = timer != nullptr ? timer->deadline : Clock::time_point::max();
  return parked;
}

void Loop::on_taken_back() noexcept {
  ring_agent();
  for (End& end : ends_) {
    end.error ? end.operation->fail(*std::move(end.error)) : end.operation->finish();
  }
  ends_.clear();
  while (Condition* condition = notified_.pop_front()) {
    condition->notify_all();
  }
  if (!active_.empty() || !flushing_.empty()) {
    note_work();
  }
}

}  // namespace verbline::detail
