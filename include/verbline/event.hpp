#pragma once

#include <utility>
#include <verbline/detail/queued_wait.hpp>
#include <verbline/task.hpp>

namespace verbline {

namespace detail {
class EventWait;

struct EventState final : Counted {
  List<EventWait, QueuedWait> waits;
  bool is_set = false;
  bool is_destroyed = false;
};

class EventWait final : public QueuedWait {
 public:
  using Value = void;

  explicit EventWait(Ref<EventState> state) noexcept
      : QueuedWait("Event::wait"), state_(std::move(state)) {}
  void start();
  void take() const noexcept {}

 private:
  Ref<EventState> state_;
};
}  // namespace detail

/// A flag that the tasks of one worker can wait for. Use it on that worker's thread; another thread
/// can set it through `Worker::post`. It begins unset.
///
/// Destroying an event fails its waits with `closed`.
class Event : detail::NonMovable {
 public:
  Event();
  ~Event();

  /// Sets the flag, and ends every pending wait, even if `reset` follows at once. The waiting tasks
  /// run later, in the order in which they began to wait, and never inside this call.
  void set() noexcept;

  /// Clears the flag, so that later waits wait for the next `set`.
  void reset() noexcept { state_->is_set = false; }

  [[nodiscard]] bool is_set() const noexcept { return state_->is_set; }

  /// Waits until the flag is set. Neither a wait nor its cancellation changes the flag.
  Awaitable<detail::EventWait> wait() {
    return Awaitable<detail::EventWait>(std::in_place, state_);
  }

 private:
  detail::Ref<detail::EventState> state_;
};

}  // namespace verbline
