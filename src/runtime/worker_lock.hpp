#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <verbline/detail/ref.hpp>

#include "util/os/barrier.hpp"

namespace verbline::detail {

/// The right to touch a worker's links and all that their frames reach. It is a lock that is biased
/// towards the worker's thread, which takes it with two plain stores and a load.
///
/// The worker marks itself as inside, and then looks for the progress thread's claim. The progress
/// thread makes its claim, pays for both fences with a heavy barrier, and then looks for the mark.
/// So at least one sees the other. A claim stands until the worker next enters; meanwhile the
/// progress thread works in stretches under a mutex, and the worker waits for the present one at
/// most. Each claim is good for one stretch at least, so a worker that keeps entering cannot shut
/// the progress thread out.
class WorkerLock {
 public:
  /// Holds the worker lock for the worker's thread. These nest, and none is kept while user code
  /// runs.
  class Guard : NonMovable {
   public:
    explicit Guard(WorkerLock& worker_lock) noexcept : worker_lock_(&worker_lock) { enter(); }

    /// With null there is nothing to hold.
    explicit Guard(WorkerLock* worker_lock) noexcept : worker_lock_(worker_lock) {
      if (worker_lock_ != nullptr) [[likely]] {
        enter();
      }
    }

    ~Guard() {
      if (worker_lock_ != nullptr) [[likely]] {
        worker_lock_->entries_.store(outer_entries_, std::memory_order_release);
      }
    }

   private:
    void enter() noexcept {
      outer_entries_ = worker_lock_->entries_.load(std::memory_order_relaxed);
      worker_lock_->entries_.store(outer_entries_ + 1, std::memory_order_release);
      light_barrier();
      if (worker_lock_->flags_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        worker_lock_->contend(outer_entries_);
      }
    }

    WorkerLock* worker_lock_;
    std::uint32_t outer_entries_ = 0;
  };

  enum class Claim : std::uint8_t { anew, standing };

  /// Holds it for the progress thread. A new claim fails if the worker stays inside, and a standing
  /// one if the worker has entered since.
  class ProgressGuard : NonMovable {
   public:
    ProgressGuard(WorkerLock& worker_lock, Claim claim);
    ~ProgressGuard();

    explicit operator bool() const noexcept { return lock_.owns_lock(); }

   private:
    WorkerLock* worker_lock_;
    std::unique_lock<std::mutex> lock_;
  };

  WorkerLock(const WorkerLock&) = delete;
  WorkerLock& operator=(const WorkerLock&) = delete;

  /// A cheaper entry for the start of an operation, which is never inside another. It runs
  /// `short_cut` and gives its result, or gives false if entering would take any effort.
  template <class ShortCut>
  [[gnu::always_inline]] bool try_quickly(const ShortCut& short_cut) {
    struct Leave {
      ~Leave() { entries->store(0, std::memory_order_release); }
      std::atomic<std::uint32_t>* entries;
    } const leave{&entries_};
    entries_.store(1, std::memory_order_release);
    light_barrier();
    return flags_.load(std::memory_order_relaxed) == 0 && short_cut();
  }

  /// For the worker's thread, before a progress thread starts.
  void expect_progress_thread() noexcept;

  [[nodiscard]] bool is_claimed() const noexcept { return (flags_.load() & claimed) != 0; }

 protected:
  WorkerLock() = default;
  ~WorkerLock() = default;

  /// For whoever holds the worker lock: whether that is the progress thread.
  [[nodiscard]] bool held_by_progress_thread() const noexcept { return held_by_progress_thread_; }

  /// Runs on the worker's thread, when that has ended a claim.
  virtual void on_taken_back() noexcept = 0;

 private:
  static constexpr std::uint32_t claimed = 1;
  /// There are no heavy barriers, so the worker must fence for itself.
  static constexpr std::uint32_t no_membarrier = 2;

  bool try_claim() noexcept;
  void contend(std::uint32_t outer_entries) noexcept;

  std::atomic<std::uint32_t> entries_ = 0;
  std::atomic<std::uint32_t> flags_ = 0;
  bool held_by_progress_thread_ = false;
  /// Whether the claim has succeeded. The mutex guards it.
  bool granted_ = false;
  std::mutex mutex_;
};

using WorkerGuard = WorkerLock::Guard;

}  // namespace verbline::detail
