#include "runtime/loop.hpp"

#include <poll.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "util/errors.hpp"
#include "util/os/barrier.hpp"

namespace verbline::detail {
namespace {

/// Tasks that keep waking each other must not keep the loop from polling.
constexpr std::size_t max_wakes_per_iteration = 1024;

/// Many busy pollers must not delay timers and tasks, so a round of polls ends early when the
/// coarse clock has ticked. The clock is read once for this many polls that found work.
constexpr std::uint32_t busy_polls_per_clock_read = 8;

/// A poller is parked once the product of its idle iterations, its poll cost and the number of
/// active pollers exceeds this limit. So the more pollers are active, the sooner each is parked.
constexpr std::uint64_t max_idle_cost = 16384;

}  // namespace

long Loop::coarse_now() noexcept {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_nsec ^ (now.tv_sec << 32);
}

std::size_t Loop::run_once(std::uint32_t spin_budget, bool stale) {
  const UserCode user_code(*this);
  std::size_t work = begin_iteration(spin_budget, stale);
  if (mailbox_.has_pending()) [[unlikely]] {
    work += mailbox_.run_pending();
  }
  work += run_ready();
  return work + end_iteration();
}

void Loop::poll_links() {
  if (!armed_) {
    begin_iteration(1, is_stale());
    end_iteration();
  }
}

inline std::size_t Loop::begin_iteration(std::uint32_t spin_budget, bool stale) {
  const WorkerGuard locked(*this);
  iterations_.store(iterations() + 1, std::memory_order_relaxed);
  std::size_t work = 0;
  if (armed_ || cost_since_events_ >= event_interval_ || stale || progress_thread_has_worked_)
      [[unlikely]] {
    work += poll_events(false);
    park_idle();
  }
  work += poll_all(ready_.empty() && deferred_.empty() && flushing_.empty() ? spin_budget : 1);
  if (flushes_before_tasks_) [[unlikely]] {
    flushes_before_tasks_ = false;
    work += flush_all();
  }
  return work;
}

inline std::size_t Loop::end_iteration() {
  const WorkerGuard locked(*this);
  const std::size_t work = flushing_.empty() ? 0 : flush_all();
  if (!retired_.empty()) [[unlikely]] {
    retired_.clear();
  }
  return work;
}

void Loop::flush_outside_tasks() {
  if (depth_ == 0) {
    const WorkerGuard locked(*this);
    if (!flushing_.empty()) {
      flush_all();
    }
  }
}

std::size_t Loop::poll_events(bool block) {
  armed_ = was_armed_ = false;
  const std::size_t work = events_.dispatch(block) + (progress_thread_has_worked_ ? 1 : 0);
  progress_thread_has_worked_ = false;
  last_tick_ = coarse_now();
  ++event_polls_;
  cost_since_events_ = 0;
  event_interval_ = work != 0 ? min_interval : std::min(2 * event_interval_, max_interval);
  return work + run_callbacks() + expire(link_timers_) + expire(timers_);
}

std::size_t Loop::expire(TimerHeap& timers) const {
  if (timers.first() == nullptr) {
    return 0;
  }
  const Clock::time_point now = Clock::now();
  std::size_t expired = 0;
  for (Timer* timer = timers.first(); timer != nullptr && (timer->deadline <= now || shut_down_);
       timer = timers.first()) {
    timers.remove(*timer);
    timer->expire(shut_down_ ? Errc::closed : Errc::timed_out);
    ++expired;
  }
  return expired;
}

inline std::size_t Loop::poll_one(Poller& poller, std::uint32_t& cost) const {
  cost += poller.poll_cost_;
  const std::size_t done = poller.poll();
  if (done != 0) {
    poller.last_busy_iteration_ = iterations();
  }
  return done;
}

inline std::size_t Loop::poll_all(std::uint32_t spin_budget) {
  if (active_.first() != active_.last()) {
    return poll_many(spin_budget);
  }
  // The latency of one busy link depends on how short this loop is.
  std::size_t work = 0;
  std::uint32_t cost = 0;
  for (Poller* only = active_.first(); only != nullptr; only = active_.first()) {
    work = poll_one(*only, cost);
    if (work != 0 || cost >= spin_budget) {
      break;
    }
  }
  cost_since_events_ += cost + 1;
  return work;
}

[[gnu::noinline]] std::size_t Loop::poll_many(std::uint32_t spin_budget) {
  std::size_t work = 0;
  std::uint32_t cost = 0;
  std::uint32_t busy = 0;
  do {
    for (Poller* next = active_.first(); next != nullptr;) {
      const std::size_t done = poll_one(*std::exchange(next, active_.after(*next)), cost);
      work += done;
      if (done != 0 && ++busy % busy_polls_per_clock_read == 0 && next != nullptr && is_stale())
          [[unlikely]] {
        poll_first_next_time(*next);
        break;
      }
    }
  } while (work == 0 && cost < spin_budget && !active_.empty());
  cost_since_events_ += cost + 1;
  return work;
}

void Loop::poll_first_next_time(const Poller& poller) noexcept {
  while (poller.is_active() && active_.first() != &poller) {
    active_.push_back(*active_.pop_front());
  }
}

inline std::size_t Loop::run_ready() {
  ready_.splice(deferred_);
  std::size_t woken = 0;
  copied_ = 0;
  // Stopping at half of the copy budget leaves enough for all that one task can copy before it has
  // to yield.
  for (; woken < max_wakes_per_iteration && copied_ < copy_budget / 2; ++woken) {
    Waiter* waiter = ready_.pop_front();
    if (waiter == nullptr) {
      break;
    }
    inline_completions_left_ = max_inline_completions;
    waiter->wake();
  }
  return woken;
}

std::size_t Loop::flush_all() {
  List<Poller, Flushing> due;
  due.splice(flushing_);
  std::size_t flushed = 0;
  while (Poller* poller = due.pop_front()) {
    poller->flush();
    ++flushed;
  }
  return flushed;
}

void Loop::park_idle() {
  std::uint64_t count = 0;
  active_.for_each([&](Poller& /*poller*/) { ++count; });
  if (count < 2) {
    return;
  }
  List<Poller, Active> idle;
  active_.for_each([&](Poller& poller) {
    if ((iterations() - poller.last_busy_iteration_) * poller.poll_cost_ * count > max_idle_cost) {
      poller.Hook<Active>::unlink();
      idle.push_back(poller);
    }
  });
  park(idle);
}

bool Loop::park(List<Poller, Active>& pollers) {
  bool needs_barrier = false;
  pollers.for_each([&](Poller& poller) { needs_barrier |= poller.prepare_to_park(); });
  if (needs_barrier) {
    heavy_barrier();
  }
  bool all_parked = true;
  while (Poller* poller = pollers.pop_front()) {
    if (!poller->try_park()) {
      activate(*poller);
      all_parked = false;
    }
  }
  return all_parked;
}

bool Loop::park_all() {
  List<Poller, Active> all;
  all.splice(active_);
  return park(all);
}

bool Loop::prepare_to_sleep() {
  if (!ready_.empty() || !deferred_.empty() || !flushing_.empty() || mailbox_.has_pending()) {
    return false;
  }
  retired_.clear();
  if (!park_all()) {
    return false;
  }
  for (const Timer* timer : {timers_.first(), link_timers_.first()}) {
    if (timer != nullptr) {
      alarm_.expire_by(timer->deadline);
    }
  }
  return true;
}

bool Loop::arm() {
  const WorkerGuard locked(*this);
  // The application may have checked for the results of this work before the work was done.
  const bool has_unseen_work = progress_thread_has_worked_ || has_callbacks();
  // Drain the epoll set, because an edge-triggered watcher is not told of events that are already
  // pending.
  poll_events(false);
  if (mailbox_.take_signal() || events_.overflowed() || has_unseen_work) {
    return false;
  }
  armed_ = was_armed_ = prepare_to_sleep();
  return armed_;
}

bool Loop::wait(std::optional<std::chrono::nanoseconds> limit) {
  const WorkerGuard locked(*this);
  if (!arm()) {
    return true;
  }
  const SleepScope sleep_scope(*this);
  pollfd watch{.fd = events_.fd(), .events = POLLIN, .revents = 0};
  const timespec span = to_timespec(std::max(limit.value_or(std::chrono::nanoseconds()), {}));
  const bool woken = ::ppoll(&watch, 1, limit ? &span : nullptr, nullptr) != 0;
  // The application now knows that there is work, so `poll_links` may consume that work.
  if (woken) {
    armed_ = false;
    cost_since_events_ = event_interval_;
  }
  return mailbox_.take_signal() || woken;
}

void Loop::sleep() {
  const WorkerGuard locked(*this);
  if (prepare_to_sleep()) {
    const SleepScope sleep_scope(*this);
    poll_events(true);
  }
}

void Loop::shut_down() {
  // A task that catches every error and tries again would otherwise keep this loop going for ever.
  constexpr int max_rounds = 1000;
  shut_down_ = true;
  mailbox_.discard();
  const bool inside_task = depth_ != 0;
  const UserCode user_code(*this);
  for (int round = 0; round < max_rounds; ++round) {
    expire(timers_);
    if (inside_task || run_ready() == 0) {
      break;
    }
  }
  retired_.clear();
}

void Loop::forbid_reentry(const char* function) const {
  if (depth_ != 0) [[unlikely]] {
    throw make_error(Errc::invalid_argument,
                     "{} was called from one of the worker's own tasks; use co_await there",
                     function);
  }
}

void Loop::start_timer(Timer& timer, Clock::time_point deadline) {
  timer.deadline = deadline;
  timers_.insert(timer);
  if (armed_) {
    alarm_.expire_by(deadline);
  }
}

void Loop::report_unobserved(const char* what) noexcept {
  if (!shut_down_) {
    logger_.write(LogLevel::warning, "a task failed, and its scope was never joined: {}", what);
  }
}

void Loop::interrupt_sleep() noexcept {
  armed_ = false;
  cost_since_events_ = event_interval_;
  mailbox_.wake();
}

}  // namespace verbline::detail
