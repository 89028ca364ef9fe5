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
  solicited,  ///< Receives whose sender asked for it, and every failure.
};

/// Collects the completions of posted requests. Use it on its worker's thread. Queue pairs that use
/// it may outlive it; their completions are then dropped.
class CompletionQueue {
 public:
  /// An empty handle. Its functions throw `invalid_argument`.
  CompletionQueue() = default;

  /// A completion that finds it full is lost, as on a card: the queue takes no more, there is a
  /// `completion_overrun` event, and its queue pairs go into error.
  explicit CompletionQueue(Worker& worker, std::size_t capacity = 1024);

  /// Unique among the worker's queues.
  [[nodiscard]] std::uint32_t number() const;

  /// Takes the oldest completions, and returns how many. If there are none it moves data first,
  /// unless the worker is armed, so a loop of this alone will do. It runs no task: a worker without
  /// an agent must also make progress until the queue pair has reached its peer.
  std::size_t poll(std::span<Completion> completions);

  /// Waits for the oldest completion, whatever its status. Cancelling consumes none. Fails with
  /// `closed` if the queue is destroyed, or is empty while the worker is stopped, and with
  /// `queue_full` once it is empty after an overrun.
  Task<Completion> next();

  /// Has the next such completion signal the worker, once: its event fd becomes readable, and
  /// `Worker::wait` returns. Completions that are here already do not count, so poll after this.
  ///
  /// A card cannot tell solicited completions from others while a task awaits this queue, or one of
  /// its requests, so then any completion may notify.
  void request_notification(NotifyOn which = NotifyOn::any);

  /// Whether that has happened since this last returned true.
  bool take_notification();

 private:
  friend class detail::QpFactory;

  detail::Handle<detail::Cq> queue_;
};

}  // namespace verbline
