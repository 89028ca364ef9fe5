#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>
#include <verbline/scope.hpp>
#include <verbline/worker.hpp>

#include "fair_mutex.hpp"
#include "request.hpp"
#include "util/log.hpp"
#include "util/os/fork_gate.hpp"
#include "util/units.hpp"

namespace verbline::python {

using detail::Clock;

/// Owns a worker, and the lock under which any Python thread may use the worker and its objects.
/// A subclass decides which thread makes the worker progress.
///
/// Two rules prevent deadlocks. No thread waits for the lock while it holds the GIL. And no thread
/// touches Python while it holds the lock, so a finalizer never finds the lock held by its thread.
class Driver : detail::NonMovable {
 public:
  /// From this size on, an operation's copies are worth releasing the GIL for.
  static constexpr std::size_t long_transfer = 64 * detail::kib;

  /// Use it only with `make_driver`.
  Driver(const Context& context, const WorkerOptions& options);
  virtual ~Driver();

  // For a thread that holds the GIL

  /// Whether this is a forked child, which must not touch the worker or its objects.
  [[nodiscard]] bool is_inherited() const noexcept { return generation_.forked(); }
  void check_process() const;

  /// Calls `function` with the lock. The GIL is released if `is_slow`, or if the lock is busy.
  template <class F>
  auto locked(F function, bool is_slow = false) {
    check_process();
    if (!is_slow && mutex_.try_lock()) [[likely]] {
      const std::lock_guard lock(mutex_, std::adopt_lock);
      return function();
    }
    const WithoutGil released;
    const std::lock_guard lock(mutex_);
    return function();
  }

  /// Lets an operation go on without a handle. Its failure is logged.
  void detach(std::unique_ptr<Request> request);

  /// Releases the buffers of the detached operations that have ended.
  void release_detached() {
    if (has_ended_detached_.load(std::memory_order_relaxed)) [[unlikely]] {
      release_detached_now();
    }
  }

  /// Destroys the worker, which fails its operations. With `linger`, it first gives the open
  /// connections a short time to deliver what has been sent.
  void close(bool linger);

  // For a thread that holds the lock

  /// Throws `closed` after `close`.
  Worker& worker();
  [[nodiscard]] bool is_closed() const noexcept { return !worker_; }

  void launch(Request& request, Timeout timeout);
  void note_end(Request& request);

  /// Runs a task that nobody waits for, and that does not fail.
  void spawn(Task<> task) { background_->spawn(std::move(task)); }

  /// For a condition that a few iterations bring about, whatever the peers do.
  void progress_until(const std::function<bool()>& is_done);

  /// Closes every open connection, which delivers its data. It fails only if it times out.
  Task<> close_endpoints();

  // For any thread

  /// Closes the workers that are still open when the interpreter has ended.
  static void close_all() noexcept;

 protected:
  /// These are called with the lock. `on_use` follows any progress or change that a thread which
  /// sleeps on the event fd could miss.
  virtual void on_end(Request& request) = 0;
  virtual void on_use() noexcept {}
  /// Called without the lock or the GIL, after the worker has been destroyed.
  virtual void on_closed() noexcept {}

  FairMutex& mutex() noexcept { return mutex_; }
  [[nodiscard]] const detail::Logger& log() const noexcept { return log_; }

  /// Safe without the lock.
  [[nodiscard]] bool has_long_transfer() const noexcept {
    return long_transfers_.load(std::memory_order_relaxed) != 0;
  }

 private:
  template <class D>
  friend std::shared_ptr<D> make_driver(const Context& context, const WorkerOptions& options);

  static void track(Driver& driver);
  static void destroy(Driver* driver) noexcept;
  /// Finishes a request that has ended, if it is detached.
  void retire(Request& request);
  void release_detached_now();
  void shut_down(bool linger) noexcept;

  detail::ForkGeneration generation_;
  detail::Logger log_;
  FairMutex mutex_;
  std::optional<Worker> worker_;
  std::optional<Scope> background_;
  std::atomic<std::size_t> long_transfers_ = 0;
  std::unordered_map<Request*, std::unique_ptr<Request>> detached_;
  std::vector<std::unique_ptr<Request>> ended_detached_;
  std::atomic<bool> has_ended_detached_ = false;
};

/// Release the last reference with the GIL. That closes the driver, with `linger`.
template <class D>
std::shared_ptr<D> make_driver(const Context& context, const WorkerOptions& options) {
  std::shared_ptr<D> driver(new D(context, options), Driver::destroy);
  Driver::track(*driver);
  return driver;
}

}  // namespace verbline::python
