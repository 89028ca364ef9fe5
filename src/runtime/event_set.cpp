#include "runtime/event_set.hpp"

#include <algorithm>

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

constexpr std::uint64_t link_bit = 1;

}  // namespace

std::uint64_t Watch::token() const noexcept {
  return reinterpret_cast<std::uintptr_t>(this) | (kind_ == WatchKind::link ? link_bit : 0);
}

void Watch::watch(EventSet& set, int fd, std::uint32_t events, WatchKind kind) {
  unwatch();
  kind_ = kind;
  epoll_event event{.events = events, .data = {.u64 = token()}};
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
  // Closing the fd would not remove it from the set while another process holds a duplicate. In a
  // forked child the epoll fd is -1, so this call cannot change the parent's set.
  ::epoll_ctl(set_->fd(), EPOLL_CTL_DEL, fd_, nullptr);
  set_->batch_.forget(token());
  if (kind_ == WatchKind::link) {
    set_->progress_batch_.forget(token());
  }
  set_ = nullptr;
}

void EventSet::Batch::forget(std::uint64_t token) const noexcept {
  for (epoll_event& event : undelivered) {
    if (event.data.u64 == token) {
      event.data.u64 = 0;
    }
  }
}

EventSet::EventSet() : epoll_(Fd::open([] { return ::epoll_create1(EPOLL_CLOEXEC); })) {
  if (!epoll_) {
    throw system_error("epoll_create1");
  }
}

std::size_t EventSet::dispatch(bool block) { return deliver(batch_, block, false); }

std::size_t EventSet::dispatch_links() {
  // The tasks' events stay pending, and epoll reports them again after the other events. A full
  // batch may therefore hide a link's event.
  constexpr int max_batches = 64;
  std::size_t work = deliver(progress_batch_, false, true);
  for (int batches = 1; progress_batch_.overflowed && batches < max_batches; ++batches) {
    work += deliver(progress_batch_, false, true);
  }
  return work;
}

std::size_t EventSet::deliver(Batch& batch, bool block, bool links_only) const {
  const int count = ::epoll_wait(fd(), batch.events.data(), static_cast<int>(batch.events.size()),
                                 block ? -1 : 0);
  if (count < 0 && errno != EINTR) {
    throw system_error("epoll_wait");
  }
  batch.undelivered = std::span(batch.events).first(static_cast<std::size_t>(std::max(count, 0)));
  batch.overflowed = batch.undelivered.size() == batch.events.size();
  std::size_t work = 0;
  while (!batch.undelivered.empty()) {
    const epoll_event event = batch.undelivered.front();
    batch.undelivered = batch.undelivered.subspan(1);
    const std::uint64_t token = event.data.u64;
    if (token != 0 && (!links_only || (token & link_bit) != 0) &&
        reinterpret_cast<Watch*>(token & ~link_bit)->on_event(event.events)) {
      ++work;
    }
  }
  return work;
}

}  // namespace verbline::detail
