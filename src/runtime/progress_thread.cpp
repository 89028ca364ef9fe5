#include "runtime/progress_thread.hpp"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "util/os/fork_gate.hpp"

namespace verbline::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::microseconds long_check_interval = 100ms;
constexpr std::chrono::microseconds short_check_interval = 4ms;
constexpr auto max_spin = 50us;

/// The shorter interval after a takeover that found work. The worker may have taken the lock back
/// without going on to make progress, and its peers are known to be active.
constexpr std::chrono::microseconds busy_check_interval = 500us;

/// An armed worker is woken by the same events as its progress thread. The progress thread waits
/// this long, to let the worker handle them.
constexpr auto head_start = 1ms;

constexpr Clock::time_point never = Clock::time_point::max();

}  // namespace

ProgressThread::ProgressThread(Loop& worker)
    : worker_(&worker),
      own_loop_(make_ref<Loop>(worker.log())),
      tasks_(*own_loop_),
      spinner_(max_spin),
      check_interval_(long_check_interval) {}

ProgressThread::~ProgressThread() { stop(); }

void ProgressThread::start() {
  NoFork::expect_thread_steps();
  worker_->expect_progress_thread();
  thread_ = Thread("verbline-agent", [this] { run(); });
  worker_->set_progress_mailbox(&own_loop_->mailbox());
}

void ProgressThread::stop() noexcept {
  if (!thread_.joinable()) {
    return;
  }
  worker_->set_progress_mailbox(nullptr);
  stopping_ = true;
  own_loop_->mailbox().signal();
  thread_.join();
  unwatch();
}

void ProgressThread::check_often() {
  own_loop_->mailbox().post([this] {
    check_interval_ = short_check_interval;
    next_check_ = {};
  });
}

void ProgressThread::spawn(std::function<Task<>()> make) {
  own_loop_->mailbox().post([this, make = std::move(make)] { tasks_.spawn(make()); });
}

void ProgressThread::run() noexcept {
  while (!stopping_) {
    try {
      step();
    } catch (const std::exception& error) {
      own_loop_->log().write(LogLevel::error, "the agent has to try again: {}", error.what());
      std::this_thread::sleep_for(100ms);
    }
  }
}

void ProgressThread::step() {
  Clock::time_point until;
  {
    const NoFork working(NoFork::During::thread_step);
    own_loop_->run_once();
    // Arming drains the eventfds, so the state that they signal must be checked after arming.
    const bool idle = own_loop_->arm();
    const Clock::time_point now = Clock::now();
    until = has_taken_over_ ? resume_takeover(now) : check_worker(now);
    if (!idle || until <= now || stopping_) {
      return;
    }
  }
  pollfd watch{.fd = own_loop_->events().fd(), .events = POLLIN, .revents = 0};
  const timespec span = to_timespec(std::max(until - Clock::now(), {}));
  ::ppoll(&watch, 1, until == never ? nullptr : &span, nullptr);
}

Clock::time_point ProgressThread::check_worker(Clock::time_point now) {
  if (now < next_check_) {
    return next_check_;
  }
  next_check_ = now + check_interval_;
  const std::uint64_t iterations = worker_->iterations();
  if (std::exchange(iterations_seen_, iterations) != iterations) {
    return next_check_;
  }
  if (worker_->request_wake_up()) {
    return never;
  }
  // Edge-triggered, because the tasks' events, which this thread does not handle, keep the worker's
  // epoll set readable.
  watch(own_loop_->events(), worker_->events().fd(), EPOLLIN | EPOLLET);
  return serve_links(now, WorkerLock::Takeover::start);
}

Clock::time_point ProgressThread::resume_takeover(Clock::time_point now) {
  if (worker_->has_callbacks()) {
    serve_at_ = now;
  }
  if (const Clock::time_point due = std::min(serve_at_, timer_due_);
      now < due && worker_->is_takeover_requested()) {
    return due;
  }
  return serve_links(now, WorkerLock::Takeover::resume);
}

Clock::time_point ProgressThread::serve_links(Clock::time_point now,
                                              WorkerLock::Takeover takeover) {
  const WorkerLock::ProgressGuard guard(*worker_, takeover);
  has_taken_over_ = static_cast<bool>(guard);
  if (!has_taken_over_) {
    unwatch();
    return next_check_ =
               now + (std::exchange(found_work_, false) ? busy_check_interval : check_interval_);
  }
  worker_is_armed_ = worker_->was_armed();
  serve_at_ = now;
  if (worker_->poll_for_worker() != 0) {
    spinner_.note_work();
    found_work_ = true;
  } else if (spinner_.should_sleep() && worker_->park_for_worker(timer_due_)) {
    serve_at_ = never;
  }
  return std::min(serve_at_, timer_due_);
}

bool ProgressThread::on_event(std::uint32_t /*events*/) {
  serve_at_ = std::min(serve_at_, Clock::now() + (worker_is_armed_ ? head_start : 0ms));
  return true;
}

}  // namespace verbline::detail
