#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <verbline/detail/handle.hpp>
#include <verbline/task.hpp>
#include <verbline/work_request.hpp>

namespace verbline {

class Worker;

namespace detail {
class Cq;
class QpFactory;
}  // namespace detail

/// Which completions end a wait for a notification.
enum class NotifyOn : std::uint8_t {
  any,
  solicited,  ///< Receives of messages that were sent as `solicited`, and every failure.
};

/// Collects the completions of posted requests. Use it on its worker's thread. Queue pairs may
/// outlive their completion queue; their completions are then dropped.
class CompletionQueue {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  CompletionQueue() = default;

  /// As on an RDMA device, a completion that finds the queue full is lost. The queue then accepts
  /// no more completions, a `completion_overrun` event is raised, and the queue pairs that use the
  /// queue enter the error state.
  explicit CompletionQueue(Worker& worker, std::size_t capacity = 1024);

  /// Unique among the worker's queues.
  [[nodiscard]] std::uint32_t number() const;

  /// Removes the oldest completions, and returns their number. If the queue is empty and the worker
  /// is not armed, it first moves data, so a loop that only calls `poll` is enough. It runs no
  /// task, so a worker without a progress thread (`WorkerOptions::agent`) must also make progress
  /// until the queue pair has reached its peer.
  std::size_t poll(std::span<Completion> completions);

  /// Waits for the oldest completion, whatever its status. Cancelling consumes no completion. Fails
  /// with `closed` if the queue is destroyed, or is empty while the worker is stopped. Fails with
  /// `queue_full` once the queue is empty after an overrun.
  Task<Completion> next();

  /// Requests one notification, like `ibv_req_notify_cq`. The next completion that matches `which`
  /// signals the worker: its event fd becomes readable, and `Worker::wait` returns. Completions
  /// that are already in the queue do not count, so poll after this call.
  ///
  /// On an RDMA device, any completion may notify while a task awaits this queue or one of its
  /// requests, because solicited completions cannot be told from others then.
  void request_notification(NotifyOn which = NotifyOn::any);

  /// Whether a requested notification has occurred since this function last returned true.
  bool take_notification();

 private:
  friend class detail::QpFactory;

  detail::Handle<detail::Cq> queue_;
};

}  // namespace verbline
