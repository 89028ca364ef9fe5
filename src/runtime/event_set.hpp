#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/detail/ref.hpp>

#include "util/os/fd.hpp"
#include "util/os/process.hpp"

namespace verbline::detail {

class EventSet;

/// One file descriptor's place in an `EventSet`. It must stop watching before the fd is closed, and
/// before the set is destroyed.
class Watch {
 public:
  Watch() = default;
  Watch(Watch&& /*other*/) noexcept {}
  virtual ~Watch() { unwatch(); }

  /// A watch for the program's tasks is level-triggered. One for a link is touched only under the
  /// worker lock, and the progress thread serves it too.
  enum class For : std::uint8_t { tasks, link };

  void watch(EventSet& set, int fd, std::uint32_t events, For purpose = For::tasks);
  void unwatch() noexcept;

  /// Runs no user code. Returns whether this was news, rather than something that polling would
  /// have found anyway.
  virtual bool on_event(std::uint32_t events) = 0;

 private:
  friend EventSet;

  /// What epoll knows it by. The progress thread can tell the purpose from it, without touching the
  /// watch.
  [[nodiscard]] std::uint64_t token() const noexcept;

  EventSet* set_ = nullptr;
  int fd_ = -1;
  For purpose_ = For::tasks;
};

/// An epoll set.
class EventSet : NonMovable {
 public:
  EventSet();

  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

  /// Delivers events, first waiting for one if `block` is set. Returns how many were news.
  std::size_t dispatch(bool block);

  /// For the progress thread: delivers the events of links, and leaves the rest for the worker.
  std::size_t dispatch_services();

  /// Whether the last `dispatch` may have left events behind.
  [[nodiscard]] bool overflowed() const noexcept { return batch_.overflowed; }

 private:
  friend Watch;

  struct Batch {
    void forget(std::uint64_t token) const noexcept;

    std::array<epoll_event, 64> events{};
    std::span<epoll_event> undelivered;
    bool overflowed = false;
  };

  std::size_t deliver(Batch& batch, bool block, bool links_only) const;

  Fd epoll_;
  ForkGeneration generation_;
  Batch batch_;
  Batch progress_batch_;
};

}  // namespace verbline::detail
