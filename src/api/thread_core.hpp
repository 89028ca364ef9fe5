#pragma once

#include <condition_variable>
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

  [[nodiscard]] bool is_this_thread() const noexcept;
  /// Whether this process is a forked child, in which the thread does not exist.
  [[nodiscard]] bool is_inherited() const noexcept { return generation_.forked(); }

  void enqueue(std::shared_ptr<Submission> submission);

  /// For the worker's thread.
  void add(Resident& resident) noexcept { residents_.push_back(resident); }

  /// Returns once the object of `resident` has been destroyed.
  void release(Resident& resident) noexcept;

 private:
  static Task<> execute(std::shared_ptr<Submission> submission, Worker& worker);

  void serve(Worker& worker);
  void shut_down();
  /// Makes the worker's thread call `take_work`. It needs `mutex_`.
  void request_work();
  void take_work();
  void destroy(Resident& resident) noexcept;

  Thread thread_;
  ForkGeneration generation_;
  std::stop_source stop_;

  // Only the worker's thread uses these.
  std::optional<Scope> scope_;
  List<Resident, Resident> residents_;

  std::mutex mutex_;
  /// Null once the thread takes no more work.
  Worker* worker_ = nullptr;
  bool is_work_requested_ = false;
  std::vector<std::shared_ptr<Submission>> submitted_;
  std::vector<Resident*> released_;
  std::condition_variable destroyed_;
};

}  // namespace verbline::detail
