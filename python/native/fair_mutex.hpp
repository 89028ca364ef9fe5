#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace verbline::python {

/// A mutex whose holder can see that other threads wait, and let them go first. A thread that polls
/// would otherwise take an ordinary mutex again before any waiter has woken up.
class FairMutex {
 public:
  bool try_lock() noexcept { return mutex_.try_lock(); }
  void lock() {
    if (!try_lock()) {
      ++waiters_;
      mutex_.lock();
      --waiters_;
      ++handovers_;
    }
  }
  void unlock() noexcept { mutex_.unlock(); }

  [[nodiscard]] bool has_waiters() const noexcept {
    return waiters_.load(std::memory_order_relaxed) != 0;
  }

  /// For the holder, if there are waiters. Returns with the mutex, after a waiter has had it.
  void yield() {
    const unsigned seen = handovers_;
    unlock();
    while (handovers_ == seen) {
      std::this_thread::yield();
    }
    lock();
  }

 private:
  std::mutex mutex_;
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<unsigned> handovers_ = 0;
};

}  // namespace verbline::python
