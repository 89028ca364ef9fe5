#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/detail/ref.hpp>

#include "util/os/fd.hpp"

namespace verbline::detail {

class EventSet;

/// Which threads handle the events of a `Watch`.
enum class WatchKind : std::uint8_t {
  /// Only the worker's thread. Such a watch must be level-triggered.
  task,
  /// Also the progress thread. Such a watch is used only with the worker lock held.
  link,
};

/// The registration of one file descriptor in an `EventSet`, with its event handler. Call `unwatch`
/// before the fd is closed, and before the set is destroyed.
class Watch {
 public:
  Watch() = default;
  Watch(Watch&& /*other*/) noexcept {}
  virtual ~Watch() { unwatch(); }

  void watch(EventSet& set, int fd, std::uint32_t events, WatchKind kind = WatchKind::task);
  void unwatch() noexcept;

  /// Handles epoll events, and runs no user code. Returns whether the events brought new work that
  /// the pollers would not have found anyway.
  virtual bool on_event(std::uint32_t events) = 0;

 private:
  friend EventSet;

  /// The epoll user data: this object's address, with the kind in the lowest bit. The progress
  /// thread can thus tell the kind without touching a watch that belongs to the worker's thread.
  [[nodiscard]] std::uint64_t token() const noexcept;

  EventSet* set_ = nullptr;
  int fd_ = -1;
  WatchKind kind_ = WatchKind::task;
};

/// An epoll set that dispatches events to `Watch` objects.
class EventSet : NonMovable {
 public:
  EventSet();

  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

  /// Calls the handlers of the pending events. If `block` is set, it first waits for an event.
  /// Returns how many handlers reported new work.
  std::size_t dispatch(bool block);

  /// For the progress thread: dispatches the events of links, and leaves the others for the worker.
  std::size_t dispatch_links();

  /// Whether the last `dispatch` filled its batch, so that more events may be pending.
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
  Batch batch_;
  Batch progress_batch_;
};

}  // namespace verbline::detail
