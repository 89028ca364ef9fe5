#pragma once

#include <verbline/detail/operation.hpp>

namespace verbline::detail {

/// An operation that waits in the queue of an event, a semaphore or a channel.
///
/// Those objects do not know their worker. So a queued wait holds a timer that is never due, which
/// the worker expires with `closed` when it is destroyed.
class QueuedWait : public Operation, public Hook<QueuedWait>, Timer {
 public:
  /// `name` is the name of the operation in error messages.
  explicit QueuedWait(const char* name) noexcept : name_(name) {}

  /// Leaves the queue, and succeeds.
  void succeed() noexcept;

  /// Leaves the queue, and fails with `closed` because of `cause`.
  void fail_closed(const char* cause);

 protected:
  template <class Wait>
  void wait_in(List<Wait, QueuedWait>& queue) {
    start_timer();
    queue.push_back(*this);
  }

  void stop(Errc why) override;

 private:
  void start_timer();
  void leave_queue() noexcept;
  void expire(Errc why) final { stop(why); }

  const char* name_;
};

}  // namespace verbline::detail
