#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>
#include <verbline/detail/list.hpp>
#include <verbline/task.hpp>

// The state behind `OperationHandle` and `Shared`, apart from their types.

namespace verbline {
class Worker;
}  // namespace verbline

namespace verbline::detail {

class ThreadCore;

/// An object that only the thread of a `WorkerThread` may use and destroy.
class Resident : public Hook<Resident>, NonMovable {
 public:
  /// Call it on that thread.
  explicit Resident(std::shared_ptr<ThreadCore> thread) noexcept;
  virtual ~Resident() = default;

  /// Throws unless this is that thread, and the object exists.
  void check_access() const;

  /// Has that thread destroy the object, waits for that, and deletes `resident`.
  static void release(Resident* resident) noexcept;

 private:
  friend ThreadCore;

  virtual void destroy_object() noexcept = 0;

  std::shared_ptr<ThreadCore> thread_;
  /// Guarded by the mutex of `thread_`.
  bool is_destroyed_ = false;
};

template <class T>
class ResidentObject final : public Resident {
 public:
  ResidentObject(std::shared_ptr<ThreadCore> thread, T value)
      : Resident(std::move(thread)), object(std::move(value)) {}

  std::optional<T> object;

 private:
  void destroy_object() noexcept override { object.reset(); }
};

/// One function that has been given to `WorkerThread::submit`.
class Submission : NonMovable {
 public:
  explicit Submission(std::shared_ptr<ThreadCore> thread) noexcept : thread_(std::move(thread)) {}
  virtual ~Submission() = default;

  // For any thread

  [[nodiscard]] bool has_ended() const noexcept {
    return has_ended_.load(std::memory_order_acquire);
  }

  /// Returns false if `deadline` passed first.
  bool wait(std::optional<Clock::time_point> deadline);
  void abort() noexcept { stop_.request_stop(); }
  void detach() noexcept { is_detached_.store(true); }

  /// Throws the failure of a submission that has ended, if there is one.
  void raise_if_failed() const;

  /// The last handle is being destroyed.
  void abandon() noexcept;

 protected:
  [[nodiscard]] const std::shared_ptr<ThreadCore>& thread() const noexcept { return thread_; }
  [[nodiscard]] std::stop_token stop_token() const noexcept { return stop_.get_token(); }

 private:
  friend ThreadCore;

  /// Calls the function, and stores its result.
  virtual Task<> run(Worker& worker) = 0;
  virtual void destroy_function() noexcept = 0;
  virtual void destroy_result() noexcept = 0;

  void end(std::exception_ptr failure) noexcept;
  /// Returns false if the wait could never end.
  bool block(std::optional<Clock::time_point> deadline) noexcept;

  std::shared_ptr<ThreadCore> thread_;
  std::stop_source stop_;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::atomic<bool> has_ended_ = false;
  std::atomic<bool> is_detached_ = false;
};

template <class T>
class SubmissionOf : public Submission {
 public:
  using Submission::Submission;

  std::optional<T> result;

 private:
  void destroy_result() noexcept final { result.reset(); }
};

template <>
class SubmissionOf<void> : public Submission {
 public:
  using Submission::Submission;

 private:
  void destroy_result() noexcept final {}
};

}  // namespace verbline::detail
