#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include <deque>
#include <optional>
#include <utility>

#include "dropin/device/call.hpp"
#include "dropin/device/runtime.hpp"
#include "util/iovec.hpp"

namespace verbline::detail::dropin {

/// Events for the program, with an eventfd that counts them. The program may poll the eventfd, and
/// may make it non-blocking. Use it within a `Call`.
template <class Event>
class EventQueue {
 public:
  EventQueue() {
    make_room_for_fds(1);
    fd_ = Fd::open([] { return ::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE); });
    if (!fd_) {
      throw system_error("eventfd");
    }
  }

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

  void push(Event event) {
    events_.push_back(std::move(event));
    ::eventfd_write(fd(), 1);
  }

  /// For the caller of a successful `await_event`. It is empty if the event has been removed since.
  std::optional<Event> pop() {
    if (events_.empty()) {
      return std::nullopt;
    }
    std::optional<Event> event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  /// Removes the events that match, and returns them in their order.
  template <class Match>
  std::deque<Event> extract_if(const Match& match) {
    std::deque<Event> removed;
    for (Event& event : std::exchange(events_, {})) {
      (match(event) ? removed : events_).push_back(std::move(event));
    }
    // A thread in `await_event` may have taken a count already, so the read must not block.
    eventfd_t count = 0;
    const iovec range = local_range(bytes_of(count));
    for (std::size_t left = removed.size(); left > 0; --left) {
      static_cast<void>(::preadv2(fd(), &range, 1, -1, RWF_NOWAIT));
    }
    return removed;
  }

  /// Returns the fd for `await_event`. If that is going to block, the service thread takes over.
  int prepare_to_wait() {
    if (Runtime* runtime = Runtime::existing();
        runtime != nullptr && events_.empty() && (::fcntl(fd(), F_GETFL) & O_NONBLOCK) == 0) {
      runtime->progress().expect_sleep();
    }
    return fd();
  }

 private:
  Fd fd_;
  std::deque<Event> events_;
};

/// Waits for an event as a read of a kernel device does, with the same behaviour for a non-blocking
/// fd, a signal and the cancellation of the thread. Call it outside a `Call`. `prepare` returns an
/// fd or -1, and `take` returns 1 with an event, 0 without, or -1. The result is 0, or -1 with
/// `errno` set.
template <class Source, class... Results>
int await_event(int (*prepare)(Source), int (*take)(Source, Results...), Source source,
                Results... results) {
  while (true) {
    const int fd = prepare(source);
    eventfd_t count = 0;
    if (fd < 0 || ::read(fd, &count, sizeof count) < 0) {
      return -1;
    }
    if (const int taken = take(source, results...); taken != 0) {
      return taken < 0 ? -1 : 0;
    }
  }
}

}  // namespace verbline::detail::dropin
