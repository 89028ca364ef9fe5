#include "dropin/device/progress.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <thread>

#include "dropin/device/call.hpp"

namespace verbline::detail::dropin {
namespace {

using namespace std::chrono_literals;

/// The time between two looks at the poll count doubles between these two.
constexpr std::chrono::nanoseconds min_check_interval = 100us;
constexpr std::chrono::nanoseconds max_check_interval = 2ms;

/// A program that polls again within this time has not waited for anything else.
constexpr auto quick_return = 3us;
constexpr std::uint32_t quick_returns_to_keep_loop = 16;

constexpr std::uint32_t polls_before_sleep = 8;
constexpr std::uint32_t idle_polls_before_yield = 512;
constexpr std::uint32_t idle_polls_per_yield = 32;

/// From Linux 6.12 on, a thread with a short time slice preempts a spinning thread when it wakes.
void ask_for_short_slice() noexcept {
  struct SchedAttr {
    std::uint32_t size = sizeof(SchedAttr);
    std::uint32_t policy = 0;
    std::uint64_t flags = 0;
    std::int32_t nice = 0;
    std::uint32_t priority = 0;
    std::uint64_t runtime = 0;
    std::uint64_t deadline = 0;
    std::uint64_t period = 0;
  } attributes;
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0) {
    attributes.runtime = std::chrono::nanoseconds(100us).count();
    ::syscall(SYS_sched_setattr, 0, &attributes, 0);
  }
}

}  // namespace

Progress::Progress(Loop& loop)
    : loop_(&loop),
      epoll_(Fd::open([] { return ::epoll_create1(EPOLL_CLOEXEC); })),
      timer_(
          Fd::open([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })) {
  epoll_event timer{.events = EPOLLIN, .data = {.fd = timer_.get()}};
  epoll_event work{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = -1}};
  if (!epoll_ || !timer_ || ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, timer_.get(), &timer) != 0 ||
      ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, loop.events().fd(), &work) != 0) {
    throw system_error("starting the service thread");
  }
  loop.mailbox().wake();
  thread_ = Thread("verbline-device", [this] { run(); });
}

void Progress::poll() {
  if (thread_has_loop_.load(std::memory_order_relaxed)) [[unlikely]] {
    if (passive_polls_ != 0) {
      --passive_polls_;
      return;
    }
    take_loop();
  }
  polls_.store(polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (loop_->run_once() != 0) {
    idle_polls_ = 0;
  } else if (++idle_polls_ == idle_polls_before_yield + idle_polls_per_yield) [[unlikely]] {
    idle_polls_ = idle_polls_before_yield;
    yields_ = true;
  }
}

void Progress::expect_sleep() {
  passive_polls_ = polls_before_sleep;
  hand_over();
}

void Progress::catch_up() {
  // Arming checks the file descriptors, which a single iteration may skip.
  loop_->arm();
  loop_->run_once();
  loop_->mailbox().wake();
}

void Progress::take_loop() {
  thread_has_loop_ = false;
  if (hands_over_early_) {
    quick_returns_ = Clock::now() - handed_over_at_ < quick_return ? quick_returns_ + 1 : 0;
    hands_over_early_ = quick_returns_ < quick_returns_to_keep_loop;
  }
  set_timer(min_check_interval);
}

void Progress::hand_over() {
  if (!thread_has_loop_.exchange(true)) {
    set_timer({});
    if (!loop_->arm()) {
      loop_->mailbox().wake();
    }
    watch_loop();
  }
  handed_over_at_ = Clock::now();
}

void Progress::watch_loop() const noexcept {
  epoll_event work{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = -1}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, loop_->events().fd(), &work);
}

void Progress::set_timer(std::chrono::nanoseconds delay) const noexcept {
  const itimerspec once{.it_interval = {}, .it_value = to_timespec(delay)};
  ::timerfd_settime(timer_.get(), 0, &once, nullptr);
}

void Progress::run() noexcept {
  ask_for_short_slice();
  while (true) {
    try {
      serve(wait_for_turn());
    } catch (const std::exception& error) {
      loop_->log().write(LogLevel::error, "the service thread has to try again: {}", error.what());
      std::this_thread::sleep_for(100ms);
      set_timer(min_check_interval);
    }
  }
}

std::uint64_t Progress::wait_for_turn() {
  std::chrono::nanoseconds interval = min_check_interval;
  std::uint64_t seen = polls_.load(std::memory_order_relaxed);
  while (true) {
    epoll_event event{};
    if (::epoll_wait(epoll_.get(), &event, 1, -1) < 0 && errno != EINTR) {
      throw system_error("epoll_wait");
    }
    std::uint64_t expirations = 0;
    const bool is_due =
        event.data.fd == timer_.get() && ::read(timer_.get(), &expirations, sizeof expirations) > 0;
    const std::uint64_t polls = polls_.load(std::memory_order_relaxed);
    if (thread_has_loop_ || (is_due && polls == seen)) {
      return polls;
    }
    if (is_due) {
      seen = polls;
      set_timer(std::exchange(interval, std::min(2 * interval, max_check_interval)));
    }
  }
}

void Progress::serve(std::uint64_t polls_seen) {
  for (bool is_first = true;; is_first = false) {
    const Call call;
    const bool takes_loop = !thread_has_loop_;
    if (is_stopped_) {
      return;
    }
    if (takes_loop && (!is_first || polls_.load(std::memory_order_relaxed) != polls_seen)) {
      set_timer(min_check_interval);
      return;
    }
    thread_has_loop_ = true;
    if (loop_->run_once() != 0) {
      spinner_.note_work();
      if (takes_loop) {
        hands_over_early_ = true;
        quick_returns_ = 0;
      }
    } else if (spinner_.should_sleep() && loop_->arm()) {
      watch_loop();
      return;
    }
  }
}

}  // namespace verbline::detail::dropin
