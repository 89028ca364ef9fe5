#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include <algorithm>
#include <deque>
#include <memory>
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
    fd_ = open_eventfd(EFD_SEMAPHORE);
  }

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }
  [[nodiscard]] bool is_blocking() const noexcept {
    return (::fcntl(fd(), F_GETFL) & O_NONBLOCK) == 0;
  }

  template <class Match>
  [[nodiscard]] bool has(const Match& match) const {
    return std::ranges::any_of(events_, match);
  }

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
        runtime != nullptr && events_.empty() && is_blocking()) {
      runtime->progress().expect_sleep();
    }
    return fd();
  }

 private:
  Fd fd_;
  std::deque<Event> events_;
};

/// A thread that waits for an event shares the queue. So if the program closes the queue meanwhile,
/// the thread goes on waiting, as it does in the kernel.
template <class Event>
using SharedEventQueue = std::shared_ptr<EventQueue<Event>>;

template <class Event>
SharedEventQueue<Event> make_event_queue() {
  return std::make_shared<EventQueue<Event>>();
}

/// The parts of `await_event` that run within a `Call`.
template <class Event, class Source, class... Results>
struct EventWait {
  static int prepare(EventWait* wait, Source source) {
    if (wait->queue == nullptr) {
      wait->queue = wait->queue_of(source);
    }
    return wait->queue->prepare_to_wait();
  }

  static int take(EventWait* wait, Results... results) {
    std::optional<Event> event = wait->queue->pop();
    if (event) {
      wait->deliver(*event, results...);
    }
    return event ? 1 : 0;
  }

  const SharedEventQueue<Event>& (*queue_of)(Source);
  void (*deliver)(Event&, Results...);
  SharedEventQueue<Event> queue{};
};

/// Waits for an event as a read of a kernel device does, with the same behaviour for a non-blocking
/// fd, a signal and the cancellation of the thread. Call it outside a `Call`. The result is 0, or
/// -1 with `errno` set.
template <FunctionName name, class Event, class Source, class... Results>
int await_event(const SharedEventQueue<Event>& (*queue_of)(Source),
                void (*deliver)(Event&, Results...), Source source, Results... results) {
  using Wait = EventWait<Event, Source, Results...>;
  Wait wait{queue_of, deliver};
  while (true) {
    const int fd = entry<name, Wait::prepare, OnFailure::minus_one>(&wait, source);
    eventfd_t count = 0;
    if (fd < 0 || ::read(fd, &count, sizeof count) < 0) {
      return -1;
    }
    if (const int taken = entry<name, Wait::take, OnFailure::minus_one>(&wait, results...);
        taken != 0) {
      return taken < 0 ? -1 : 0;
    }
  }
}

}  // namespace verbline::detail::dropin
