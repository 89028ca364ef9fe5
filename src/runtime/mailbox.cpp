#include "runtime/mailbox.hpp"

#include <sys/eventfd.h>

#include <cerrno>
#include <utility>

namespace verbline::detail {

Mailbox::Mailbox(EventSet& events) : eventfd_(open_eventfd(EFD_NONBLOCK)) {
  watch(events, eventfd_.get(), EPOLLIN);
}

void Mailbox::wake() const noexcept {
  const int saved = errno;  // The caller may be a signal handler.
  ::eventfd_write(eventfd_.get(), 1);
  errno = saved;
}

void Mailbox::signal() noexcept {
  signalled_.store(true, std::memory_order_release);
  wake();
}

void Mailbox::mark_pending() noexcept {
  if (!has_pending_.exchange(true, std::memory_order_relaxed)) {
    wake();
  }
}

void Mailbox::post(std::function<void()> function) {
  const std::lock_guard lock(mutex_);
  functions_.push_back(std::move(function));
  mark_pending();
}

void Mailbox::submit(RemoteCall& call) noexcept {
  const std::lock_guard lock(mutex_);
  if (!call.linked()) {
    calls_.push_back(call);
  }
  mark_pending();
}

void Mailbox::withdraw(RemoteCall& call) noexcept {
  const std::lock_guard lock(mutex_);
  call.unlink();
}

std::size_t Mailbox::run_pending() {
  std::size_t done = 0;
  std::unique_lock lock(mutex_);
  while (RemoteCall* call = calls_.pop_front()) {
    lock.unlock();
    call->call();
    ++done;
    lock.lock();
  }
  // If a function throws, `has_pending_` stays set, and the rest run in the next iteration.
  for (std::size_t left = functions_.size(); left > 0 && !functions_.empty(); --left) {
    {
      const std::function<void()> function = functions_.pop_front();
      lock.unlock();
      function();
    }
    ++done;
    lock.lock();
  }
  has_pending_.store(!calls_.empty() || !functions_.empty(), std::memory_order_relaxed);
  return done;
}

void Mailbox::discard() noexcept {
  Fifo<std::function<void()>> dropped;
  const std::lock_guard lock(mutex_);
  std::swap(dropped, functions_);
}

bool Mailbox::on_event(std::uint32_t /*events*/) {
  eventfd_t count = 0;
  ::eventfd_read(eventfd_.get(), &count);
  return true;
}

}  // namespace verbline::detail
