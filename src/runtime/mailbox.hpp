#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <mutex>
#include <verbline/detail/scheduler.hpp>

#include "runtime/event_set.hpp"
#include "util/fifo.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail {

/// The queue through which other threads pass functions to a loop, with the eventfd that wakes the
/// loop.
class Mailbox final : Watch {
 public:
  explicit Mailbox(EventSet& events);
  ~Mailbox() override { unwatch(); }

  // These five functions are safe from any thread. `wake` only makes the eventfd readable, and
  // `signal` also sets the flag for `take_signal`.
  void wake() const noexcept;
  void signal() noexcept;
  void post(std::function<void()> function);
  void submit(RemoteCall& call) noexcept;
  void withdraw(RemoteCall& call) noexcept;

  [[nodiscard]] bool has_pending() const noexcept {
    return has_pending_.load(std::memory_order_relaxed);
  }

  /// Whether `signal` was called since the last time this returned true.
  bool take_signal() noexcept { return signalled_.exchange(false, std::memory_order_acquire); }

  /// Runs the calls and the functions that are already queued, and returns their number.
  std::size_t run_pending();

  /// Drops the functions that have not run.
  void discard() noexcept;

 private:
  bool on_event(std::uint32_t events) override;
  void mark_pending() noexcept;

  Fd eventfd_;
  std::mutex mutex_;
  List<RemoteCall, RemoteCall> calls_;
  Fifo<std::function<void()>> functions_;
  std::atomic<bool> has_pending_ = false;
  std::atomic<bool> signalled_ = false;
};

}  // namespace verbline::detail
