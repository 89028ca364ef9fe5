#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <verbline/detail/queued_wait.hpp>
#include <verbline/task.hpp>

namespace verbline {

namespace detail {
class SemaphoreAcquire;

struct SemaphoreState final : Counted {
  explicit SemaphoreState(std::size_t units) noexcept : total(units), available(units) {}

  /// Gives units to the oldest waits, and stops at the first wait that needs more than are left.
  void serve_waits() noexcept;

  List<SemaphoreAcquire, QueuedWait> waits;
  std::size_t total;
  std::size_t available;
  bool is_destroyed = false;
};
}  // namespace detail

/// Holds units of a `Semaphore`, and returns them when it is destroyed. It may outlive the
/// semaphore. Use it on the semaphore's thread.
class [[nodiscard("a permit returns its units when it is destroyed")]] Permit {
 public:
  /// A permit that holds nothing.
  Permit() = default;
  Permit(Permit&& other) noexcept
      : state_(std::move(other.state_)), count_(std::exchange(other.count_, 0)) {}
  Permit& operator=(Permit&& other) noexcept;
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit() { release(); }

  /// Returns the units now. A task that gets them runs later, never inside this call.
  void release() noexcept;

  /// How many units this permit holds.
  [[nodiscard]] std::size_t count() const noexcept { return count_; }

 private:
  friend detail::Internals;

  Permit(detail::SemaphoreState& state, std::size_t count) noexcept;

  detail::Ref<detail::SemaphoreState> state_;
  std::size_t count_ = 0;
};

namespace detail {
class SemaphoreAcquire final : public QueuedWait {
 public:
  using Value = Permit;
  static constexpr bool consumes = true;

  SemaphoreAcquire(Ref<SemaphoreState> state, std::size_t count) noexcept
      : QueuedWait("Semaphore::acquire"), state_(std::move(state)), count_(count) {}
  void start();
  Permit take() noexcept { return std::move(permit_); }

 private:
  friend SemaphoreState;

  void stop(Errc why) override;
  void restore() override { permit_.release(); }

  Ref<SemaphoreState> state_;
  std::size_t count_;
  Permit permit_;
};
}  // namespace detail

/// Limits how many units of something, such as requests or bytes, the tasks of one worker hold at
/// once. Use it on that worker's thread.
///
/// Units are given out strictly in the order of the requests, so small requests cannot starve a
/// large request. Destroying a semaphore fails its waits with `closed`.
class Semaphore : detail::NonMovable {
 public:
  /// Throws `invalid_argument` if `units` is zero.
  explicit Semaphore(std::size_t units);
  ~Semaphore();

  /// Waits for `count` units. Cancelling takes none. Throws `invalid_argument` if `count` is more
  /// than the semaphore has in all.
  Awaitable<detail::SemaphoreAcquire> acquire(std::size_t count = 1);

  /// Like `acquire`, but it returns nothing if it would have to wait.
  [[nodiscard]] std::optional<Permit> try_acquire(std::size_t count = 1);

  /// How many units no permit holds.
  [[nodiscard]] std::size_t available() const noexcept { return state_->available; }

 private:
  void check_count(const char* function, std::size_t count) const;

  detail::Ref<detail::SemaphoreState> state_;
};

}  // namespace verbline
