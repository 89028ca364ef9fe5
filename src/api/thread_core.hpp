#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>
#include <verbline/detail/submission.hpp>
#include <verbline/scope.hpp>
#include <verbline/worker.hpp>

#include "util/os/thread.hpp"

namespace verbline::detail {

/// The state behind a `WorkerThread`. Submissions and `Shared` objects keep it alive after its
/// thread has ended.
class ThreadCore : NonMovable {
 public:
  static std::shared_ptr<ThreadCore> start(const Context& context, const WorkerOptions& options);
  void stop() noexcept;

  /// Null unless the caller is a worker thread.
  [[nodiscard]] static ThreadCore* current() noexcept;
  [[nodiscard]] bool is_this_thread() const noexcept { return current() == this; }
  /// Whether this process is a forked child, in which the thread does not exist.
  [[nodiscard]] bool is_inherited() const noexcept { return generation_.forked(); }

  void enqueue(std::shared_ptr<Submission> submission);

  /// For the worker's thread.
  void add(Resident& resident) noexcept { residents_.push_back(resident); }

  /// Returns once the object of `resident` has been destroyed.
  void release(Resident& resident) noexcept;

  enum class OnCycle : std::uint8_t { go_on, give_up };

  /// Blocks this worker thread until `is_done`, which needs the thread of `other`. It destroys its
  /// own released objects meanwhile, since `other` may be waiting for that. It returns false if it
  /// gives up, because `other` waits for this thread in some other way.
  bool wait_for(const ThreadCore& other, const std::function<bool()>& is_done,
                OnCycle on_cycle) noexcept;

 private:
  struct Wait {
    const ThreadCore* other = nullptr;
    const std::function<bool()>* is_done = nullptr;
  };

  static Task<> execute(std::shared_ptr<Submission> submission, Worker& worker);

  void serve(Worker& worker);
  void shut_down();
  /// Makes the worker's thread call `take_work`. It needs `mutex_`.
  void request_work();
  void take_work();
  /// Returns false if no object has been released.
  bool destroy_next_released() noexcept;
  void destroy(Resident& resident) noexcept;
  [[nodiscard]] bool has_released() const noexcept;
  [[nodiscard]] bool waits_for_itself() const noexcept;

  Thread thread_;
  ForkGeneration generation_;
  std::stop_source stop_;
  std::atomic<bool> has_shut_down_ = false;
  /// What the worker's thread is blocked on. One mutex guards this member of all worker threads.
  Wait wait_;

  // Only the worker's thread uses these.
  std::optional<Scope> scope_;
  List<Resident, Resident> residents_;

  mutable std::mutex mutex_;
  /// Null once the thread takes no more work.
  Worker* worker_ = nullptr;
  bool is_work_requested_ = false;
  std::vector<std::shared_ptr<Submission>> submitted_;
  std::deque<Resident*> released_;
  std::condition_variable destroyed_;
};

}  // namespace verbline::detail
