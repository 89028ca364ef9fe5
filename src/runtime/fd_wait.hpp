#pragma once

#include <cstdint>
#include <verbline/task.hpp>

#include "runtime/loop.hpp"

namespace verbline::detail {

/// Waits for epoll events on a file descriptor that nothing else in the loop is watching.
class FdWait final : public Operation, Watch, Timer {
 public:
  using Value = void;

  /// `name` is the name of the operation in error messages.
  FdWait(Loop& loop, int fd, std::uint32_t events,
         const char* name = "waiting for the other side") noexcept
      : loop_(&loop), fd_(fd), events_(events), name_(name) {}

  void start() {
    watch(loop_->events(), fd_, events_);
    // This timer expires only when the loop shuts down, and then fails the wait.
    loop_->start_timer(*this, Clock::time_point::max());
  }
  void take() const noexcept {}

 private:
  void disarm() noexcept {
    unwatch();
    loop_->stop_timer(*this);
  }
  bool on_event(std::uint32_t /*events*/) override {
    disarm();
    finish();
    return true;
  }
  void stop(Errc why) override {
    disarm();
    fail(stopped_error(name_, why));
  }
  void expire(Errc why) override { stop(why); }

  Loop* loop_;
  int fd_;
  std::uint32_t events_;
  const char* name_;
};

/// An operation that returns the loop of the task that awaits it.
struct OwnLoop final : Operation {
  using Value = Loop*;

  void start() noexcept {
    loop = static_cast<Loop*>(&scheduler());
    finish_at_once();
  }
  void stop(Errc /*why*/) override {}
  [[nodiscard]] Loop* take() const noexcept { return loop; }

  Loop* loop = nullptr;
};

inline Awaitable<OwnLoop> own_loop() { return Awaitable<OwnLoop>(std::in_place); }

inline Awaitable<FdWait> until_readable(Loop& loop, int fd) {
  return Awaitable<FdWait>(std::in_place, loop, fd, EPOLLIN);
}

inline Awaitable<FdWait> until_writable(Loop& loop, int fd) {
  return Awaitable<FdWait>(std::in_place, loop, fd, EPOLLOUT);
}

}  // namespace verbline::detail
