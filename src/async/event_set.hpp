#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/detail/ref.hpp>

#include "base/fd.hpp"
#include "base/process.hpp"

namespace verbline::detail {

class EventSet;

/// One file descriptor's place in an `EventSet`. It must stop watching before the fd is closed, and
/// before the set is destroyed.
class Watch {
 public:
  Watch() = default;
  Watch(Watch&& /*other*/) noexcept {}
  virtual ~Watch() { unwatch(); }

  void watch(EventSet& set, int fd, std::uint32_t events);
  void unwatch() noexcept;

  /// Runs no user code. Returns whether this was news, rather than something that polling would
  /// have found anyway.
  virtual bool on_event(std::uint32_t events) = 0;

 private:
  EventSet* set_ = nullptr;
  int fd_ = -1;
};

/// An epoll set.
class EventSet : Pinned {
 public:
  EventSet();

  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

  /// Delivers events, first waiting for one if `block` is set. Returns how many were news.
  std::size_t dispatch(bool block);

  /// Whether the last dispatch may have left events behind.
  [[nodiscard]] bool overflowed() const noexcept { return overflowed_; }

 private:
  friend Watch;

  Fd epoll_;
  Origin origin_;
  std::array<epoll_event, 64> events_{};
  std::span<epoll_event> undelivered_;
  bool overflowed_ = false;
};

}  // namespace verbline::detail
