#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <verbline/detail/ref.hpp>

#include "util/os/barrier.hpp"

namespace verbline::detail {

/// The lock that protects a worker's links, and all the state that incoming frames can change. It
/// is biased towards the worker's thread, which takes and releases it with two plain stores and a
/// load.
///
/// The worker's thread sets `hold_count_`, and then checks for a takeover request. The progress
/// thread sets the request, calls `heavy_barrier`, which acts as the fence for both threads, and
/// then checks `hold_count_`. So at least one thread sees the other. A takeover lasts until the
/// worker's thread next takes the lock. During a takeover, the progress thread works in short
/// sections under a mutex, and the worker's thread waits for at most the current section. Each
/// takeover gets at least one section, so a worker that takes the lock often cannot starve the
/// progress thread.
class WorkerLock {
 public:
  /// Holds the worker lock on the worker's thread. Guards may be nested, and no guard is held while
  /// user code runs.
  class Guard : NonMovable {
   public:
    explicit Guard(WorkerLock& worker_lock) noexcept : worker_lock_(&worker_lock) { lock(); }

    /// Does nothing if `worker_lock` is null.
    explicit Guard(WorkerLock* worker_lock) noexcept : worker_lock_(worker_lock) {
      if (worker_lock_ != nullptr) [[likely]] {
        lock();
      }
    }

    ~Guard() {
      if (worker_lock_ != nullptr) [[likely]] {
        worker_lock_->hold_count_.store(outer_holds_, std::memory_order_release);
      }
    }

   private:
    void lock() noexcept {
      outer_holds_ = worker_lock_->hold_count_.load(std::memory_order_relaxed);
      worker_lock_->hold_count_.store(outer_holds_ + 1, std::memory_order_release);
      light_barrier();
      if (worker_lock_->flags_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        worker_lock_->contend(outer_holds_);
      }
    }

    WorkerLock* worker_lock_;
    std::uint32_t outer_holds_ = 0;
  };

  enum class Takeover : std::uint8_t { start, resume };

  /// Holds the worker lock on the progress thread, for one section. `Takeover::start` fails if the
  /// worker's thread keeps holding the lock. `Takeover::resume` fails if that thread has taken the
  /// lock since the takeover started.
  class ProgressGuard : NonMovable {
   public:
    ProgressGuard(WorkerLock& worker_lock, Takeover takeover);
    ~ProgressGuard();

    explicit operator bool() const noexcept { return lock_.owns_lock(); }

   private:
    WorkerLock* worker_lock_;
    std::unique_lock<std::mutex> lock_;
  };

  WorkerLock(const WorkerLock&) = delete;
  WorkerLock& operator=(const WorkerLock&) = delete;

  /// A cheaper alternative to `Guard` for the start of an operation, when the lock is never already
  /// held. Runs `fast_path` under the lock and returns its result. If taking the lock would need
  /// the slow path, it returns false without running `fast_path`.
  template <class FastPath>
  [[gnu::always_inline]] bool try_fast_path(const FastPath& fast_path) {
    struct Unlock {
      ~Unlock() { hold_count->store(0, std::memory_order_release); }
      std::atomic<std::uint32_t>* hold_count;
    } const unlock{&hold_count_};
    hold_count_.store(1, std::memory_order_release);
    light_barrier();
    if (flags_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      return false;
    }
    return fast_path();
  }

  /// The worker's thread calls this before it starts a progress thread.
  void expect_progress_thread() noexcept;

  [[nodiscard]] bool is_takeover_requested() const noexcept {
    return (flags_.load() & takeover_requested) != 0;
  }

  /// Whether the current holder of the worker lock is the progress thread. Only the holder may ask.
  [[nodiscard]] bool held_by_progress_thread() const noexcept { return held_by_progress_thread_; }

 protected:
  WorkerLock() = default;
  ~WorkerLock() = default;

  /// Called on the worker's thread after that thread has ended a takeover.
  virtual void on_takeover_ended() noexcept = 0;

 private:
  static constexpr std::uint32_t takeover_requested = 1;
  /// Set if `membarrier` is unavailable, so that the worker's thread needs a real fence.
  static constexpr std::uint32_t no_membarrier = 2;

  bool try_take_over() noexcept;
  void contend(std::uint32_t outer_holds) noexcept;

  std::atomic<std::uint32_t> hold_count_ = 0;
  std::atomic<std::uint32_t> flags_ = 0;
  bool held_by_progress_thread_ = false;
  /// Whether the takeover request has succeeded. Guarded by `mutex_`.
  bool takeover_granted_ = false;
  std::mutex mutex_;
};

using WorkerGuard = WorkerLock::Guard;

}  // namespace verbline::detail
