#include "async/event_set.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace verbline::detail {

void Watch::watch(EventSet& set, int fd, std::uint32_t events) {
  unwatch();
  epoll_event event{.events = events, .data = {.ptr = this}};
  if (::epoll_ctl(set.fd(), EPOLL_CTL_ADD, fd, &event) != 0) {
    throw system_error("epoll_ctl");
  }
  set_ = &set;
  fd_ = fd;
}

void Watch::unwatch() noexcept {
  if (set_ == nullptr) {
    return;
  }
  // Closing the fd would not be enough while a forked child holds a copy of it.
  if (!set_->origin_.forked()) {
    ::epoll_ctl(set_->fd(), EPOLL_CTL_DEL, fd_, nullptr);
  }
  for (epoll_event& event : set_->undelivered_) {
    if (event.data.ptr == this) {
      event.data.ptr = nullptr;
    }
  }
  set_ = nullptr;
}

EventSet::EventSet() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) {
    throw system_error("epoll_create1");
  }
}

std::size_t EventSet::dispatch(bool block) {
  const int count =
      ::epoll_wait(fd(), events_.data(), static_cast<int>(events_.size()), block ? -1 : 0);
  if (count < 0 && errno != EINTR) {
    throw system_error("epoll_wait");
  }
  undelivered_ = std::span(events_).first(static_cast<std::size_t>(std::max(count, 0)));
  overflowed_ = undelivered_.size() == events_.size();
  std::size_t news = 0;
  while (!undelivered_.empty()) {
    const epoll_event event = undelivered_.front();
    undelivered_ = undelivered_.subspan(1);
    if (event.data.ptr != nullptr && static_cast<Watch*>(event.data.ptr)->on_event(event.events)) {
      ++news;
    }
  }
  return news;
}

}  // namespace verbline::detail
