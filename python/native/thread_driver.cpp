#include "thread_driver.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <exception>
#include <thread>
#include <utility>

#include "runtime/alarm.hpp"

namespace verbline::python {
namespace {

using namespace std::chrono_literals;

/// A signal ends the sleep of the thread that makes the progress. Any other wait notices the signal
/// within this time.
constexpr auto signal_interval = 100ms;

/// The background thread takes over when the program has made no call for this long.
constexpr auto pause_before_takeover = 2ms;

constexpr unsigned iterations_per_clock_read = 64;

WorkerOptions without_agent(WorkerOptions options) noexcept {
  options.agent = false;
  return options;
}

}  // namespace

ThreadDriver::Poller::Poller(std::chrono::nanoseconds spin)
    : spinner(spin), wake_up(detail::open_eventfd(EFD_NONBLOCK)) {}

ThreadDriver::ThreadDriver(const Context& context, const WorkerOptions& options)
    : Driver(context, without_agent(options)),
      caller_(options.spin),
      background_poller_(options.spin) {
  detail::NoFork::expect_thread_steps();
  thread_ = detail::Thread("verbline-worker", [this] { serve(); });
}

void ThreadDriver::on_end(Request& /*request*/) {
  if (followers_ != 0) {
    changed_.notify_all();
  }
  wake_pollers();
}

void ThreadDriver::on_use() noexcept {
  ++uses_;
  is_handed_over_ = is_handed_over_ && has_long_transfer();
  wake_pollers();
  if (is_closed()) {
    resume_.notify_all();
  }
}

void ThreadDriver::wake_pollers() noexcept {
  for (Poller* poller : {&caller_, &background_poller_}) {
    if (std::exchange(poller->is_asleep, false)) {
      ::eventfd_write(poller->wake_up.get(), 1);
    }
  }
}

bool ThreadDriver::sleep(Poller& poller, std::optional<Clock::time_point> deadline) {
  std::array<pollfd, 2> watched{{{.fd = worker().event_fd(), .events = POLLIN, .revents = 0},
                                 {.fd = poller.wake_up.get(), .events = POLLIN, .revents = 0}}};
  const timespec span =
      detail::to_timespec(deadline ? std::max(*deadline - Clock::now(), {}) : Clock::duration());
  poller.is_asleep = true;
  mutex().unlock();
  const int ready = ::ppoll(watched.data(), watched.size(), deadline ? &span : nullptr, nullptr);
  mutex().lock();
  if (!std::exchange(poller.is_asleep, false)) {
    eventfd_t count = 0;
    ::eventfd_read(poller.wake_up.get(), &count);
  }
  return ready > 0;
}

template <class IsDone>
void ThreadDriver::drive(Poller& poller, IsDone is_done,
                         std::optional<Clock::time_point> deadline) {
  for (unsigned iteration = 1; !is_closed() && !is_done(); ++iteration) {
    bool has_worked = false;
    bool is_armed = false;
    {
      // Without the GIL, nothing else keeps another thread from forking in the middle of this.
      const detail::NoFork working(detail::NoFork::During::thread_step);
      has_worked = worker().progress() != 0;
      is_armed = !has_worked && poller.spinner.should_sleep() && worker().arm();
    }
    if (has_worked) {
      poller.spinner.note_work();
    }
    if (is_armed) {
      if (!sleep(poller, deadline)) {
        return;
      }
    } else if (mutex().has_waiters()) {
      mutex().yield();
    }
    if (deadline && (has_worked || iteration % iterations_per_clock_read == 0) && !is_done() &&
        Clock::now() >= *deadline) {
      return;
    }
  }
}

void ThreadDriver::wait_until(Request& request, Clock::time_point deadline) {
  ++followers_;
  changed_.wait_until(mutex(), deadline, [&] { return request.has_ended() || !has_leader_; });
  --followers_;
  if (request.has_ended() || has_leader_) {
    return;
  }
  struct Leader {
    ~Leader() {
      self->has_leader_ = false;
      ++self->uses_;
      self->is_handed_over_ = self->has_long_transfer();
      if (self->followers_ != 0) {
        self->changed_.notify_all();
      }
      if (self->is_background_parked_ || self->is_handed_over_) {
        self->resume_.notify_all();
      }
    }
    ThreadDriver* self;
  } const leader{this};
  has_leader_ = true;
  on_use();
  drive(caller_, [&] { return request.has_ended(); }, deadline);
}

bool ThreadDriver::wait(Request& request, Timeout timeout) {
  if (request.has_ended()) {
    return true;
  }
  Clock::time_point now = Clock::now();
  const Clock::time_point deadline = timeout ? now + *timeout : Clock::time_point::max();
  while (true) {
    locked([&] { wait_until(request, std::min(deadline, now + signal_interval)); }, true);
    if (request.has_ended()) {
      return true;
    }
    check_signals();
    now = Clock::now();
    if (now >= deadline) {
      return false;
    }
  }
}

void ThreadDriver::hand_over() {
  locked([this] {
    if (!has_leader_) {
      is_handed_over_ = true;
      resume_.notify_all();
    }
  });
}

void ThreadDriver::serve() {
  const std::lock_guard lock(mutex());
  std::uint64_t seen = uses_;
  const auto is_needed = [&] { return !has_leader_ && (is_handed_over_ || uses_ == seen); };
  while (!is_closed()) {
    const bool was_needed = is_needed();
    seen = uses_;
    if (was_needed) {
      try {
        drive(background_poller_, [&] { return !is_needed(); }, std::nullopt);
        continue;
      } catch (const std::exception& error) {
        log().write(LogLevel::error, "the worker's thread failed: {}", error.what());
      }
    }
    is_background_parked_ = has_leader_ && caller_.is_asleep;
    if (is_background_parked_) {
      resume_.wait(mutex());
    } else if (!is_closed()) {
      resume_.wait_for(mutex(), pause_before_takeover);
    }
    is_background_parked_ = false;
  }
}

}  // namespace verbline::python
