#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <verbline/detail/channel_state.hpp>
#include <verbline/error.hpp>
#include <verbline/task.hpp>

namespace verbline {

/// A bounded queue of values between the tasks of one worker. Use it on that worker's thread.
///
/// Any number of tasks may send and receive. Each value is received once, in the order of sending,
/// and waiting tasks are served in the order in which they began to wait. A task that is woken runs
/// later, never inside the call that woke it. The channel allocates memory as it first fills, and
/// then reuses that memory.
///
/// Destroying a channel destroys its values, and fails its waits with `closed`.
template <class T>
class Channel : detail::NonMovable {
  static_assert(std::is_object_v<T> && std::is_nothrow_move_constructible_v<T>,
                "a Channel needs values whose move constructor is noexcept");

 public:
  /// Throws `invalid_argument` if `capacity` is zero.
  explicit Channel(std::size_t capacity) : state_(detail::make_ref<State>(capacity)) {
    if (capacity == 0) {
      throw Error(Errc::invalid_argument, "Channel: the capacity must be at least 1");
    }
  }

  ~Channel() {
    state_->close("the channel was destroyed");
    // Operations may keep the state alive, and a value's destructor may destroy such operations.
    typename State::Nodes values;
    values.swap(state_->queue);
  }

  /// Waits for room, and queues the value. Fails with `closed` if the channel is closed first.
  ///
  /// The operation owns the value. If the send fails or is cancelled, nothing is queued, and the
  /// value is destroyed with the operation. To keep the value in that case, use `send_from`.
  Awaitable<detail::ChannelSend<T>> send(T&& value) {
    return Awaitable<detail::ChannelSend<T>>(std::in_place, state_, std::in_place,
                                             std::move(value));
  }
  Awaitable<detail::ChannelSend<T>> send(const T& value)
    requires std::copy_constructible<T>
  {
    return send(T(value));
  }

  /// Like `send`, but it moves from `value` only at the moment when the value is queued. If the
  /// send fails or is cancelled, `value` is unchanged. `value` must outlive the operation.
  Awaitable<detail::ChannelSend<T>> send_from(T& value) {
    return Awaitable<detail::ChannelSend<T>>(std::in_place, state_, std::addressof(value));
  }

  /// Queues the value if there is room. Otherwise it returns false, and does not move from `value`.
  /// Throws `closed` if the channel is closed.
  [[nodiscard]] bool try_send(T&& value) {
    if (is_closed()) {
      throw Error(Errc::closed, std::string("Channel::try_send: ") + state_->closed_because);
    }
    if (!state_->has_room()) {
      return false;
    }
    typename State::Nodes held;
    state_->reserve(held);
    state_->push(held, std::move(value));
    state_->serve_waits();
    return true;
  }
  [[nodiscard]] bool try_send(const T& value)
    requires std::copy_constructible<T>
  {
    return try_send(T(value));
  }

  /// Waits for the oldest value. Fails with `closed` once the channel is closed and empty.
  ///
  /// Cancelling consumes nothing. If the receive has succeeded, but its task is destroyed before it
  /// resumes or its `when_all` fails, the value returns to its old position in the channel.
  Awaitable<detail::ChannelReceive<T>> recv() {
    return Awaitable<detail::ChannelReceive<T>>(std::in_place, state_);
  }

  /// Takes the oldest value, if there is one, whether or not the channel is closed.
  [[nodiscard]] std::optional<T> try_recv() {
    if (state_->queue.empty()) {
      return std::nullopt;
    }
    typename State::Nodes held;
    state_->pop(held);
    state_->serve_waits();
    return std::optional<T>(std::in_place, state_->take(held));
  }

  /// Fails waiting and later sends with `closed`. Queued values can still be received. Closing
  /// again does nothing.
  void close() { state_->close("the channel is closed"); }

  [[nodiscard]] bool is_closed() const noexcept { return state_->closed_because != nullptr; }

  /// How many values are queued. Values that receives have put back can take this above `capacity`.
  [[nodiscard]] std::size_t size() const noexcept { return state_->queue.size(); }
  [[nodiscard]] std::size_t capacity() const noexcept { return state_->capacity; }

 private:
  using State = detail::ChannelState<T>;

  detail::Ref<State> state_;
};

}  // namespace verbline
