#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>
#include <verbline/detail/queued_wait.hpp>

namespace verbline::detail {

template <class T>
class ChannelSend;
template <class T>
class ChannelReceive;

/// The values and the waits of a `Channel`.
///
/// Each value is in a list node, and nodes are reused. A receive that has succeeded holds its node
/// until its task takes the value. So the value can be put back without allocating, even if senders
/// have filled the channel meanwhile.
template <class T>
struct ChannelState final : Counted {
  struct Node {
    std::optional<T> value;
    /// How many values were sent before this value.
    std::uint64_t position = 0;
  };
  using Nodes = std::list<Node>;

  explicit ChannelState(std::size_t limit) noexcept : capacity(limit) {}

  /// Senders wait only while the channel is full, so a send that finds room overtakes no other.
  [[nodiscard]] bool has_room() const noexcept { return queue.size() < capacity; }

  /// Puts an empty node in `held`. Nothing else here allocates.
  void reserve(Nodes& held) {
    if (spare.empty()) {
      held.emplace_back();
    } else {
      held.splice(held.end(), spare, spare.begin());
    }
  }

  void recycle(Nodes& held) noexcept { spare.splice(spare.begin(), held); }

  /// Queues `value` in the node of `held`. Call `serve_waits` next.
  void push(Nodes& held, T&& value) noexcept {
    held.front().value.emplace(std::move(value));
    held.front().position = sent++;
    queue.splice(queue.end(), held);
  }

  /// Moves the node of the oldest value to `held`. Call `serve_waits` next.
  void pop(Nodes& held) noexcept { held.splice(held.end(), queue, queue.begin()); }

  T take(Nodes& held) noexcept {
    T value(*std::move(held.front().value));
    held.front().value.reset();
    recycle(held);
    return value;
  }

  /// Returns the value in `held` to its old position.
  void put_back(Nodes& held) noexcept {
    const auto is_later = [&](const Node& node) { return node.position > held.front().position; };
    queue.splice(std::ranges::find_if(queue, is_later), held);
    serve_waits();
  }

  void serve_waits() noexcept {
    for (;;) {
      if (!receives.empty() && !queue.empty()) {
        receives.first()->complete();
      } else if (!sends.empty() && has_room()) {
        sends.first()->complete();
      } else {
        return;
      }
    }
  }

  /// Receives wait only while the channel is empty, so no waiting receive misses a value.
  void close(const char* cause) {
    closed_because = cause;
    sends.for_each([cause](QueuedWait& wait) { wait.fail_closed(cause); });
    receives.for_each([cause](QueuedWait& wait) { wait.fail_closed(cause); });
  }

  Nodes queue;
  Nodes spare;
  List<ChannelSend<T>, QueuedWait> sends;
  List<ChannelReceive<T>, QueuedWait> receives;
  std::size_t capacity;
  std::uint64_t sent = 0;
  /// Null while the channel is open.
  const char* closed_because = nullptr;
};

template <class T>
class ChannelSend final : public QueuedWait {
 public:
  using Value = void;

  /// The operation owns the value.
  ChannelSend(Ref<ChannelState<T>> state, std::in_place_t /*tag*/, T&& value) noexcept
      : QueuedWait("Channel::send"), state_(std::move(state)), owned_(std::move(value)) {}
  /// The caller owns the value until the operation succeeds.
  ChannelSend(Ref<ChannelState<T>> state, T* source) noexcept
      : QueuedWait("Channel::send_from"), state_(std::move(state)), source_(source) {}
  ChannelSend(ChannelSend&&) noexcept = default;
  ~ChannelSend() override {
    if (!held_.empty()) {
      state_->recycle(held_);
    }
  }

  void start() {
    if (state_->closed_because != nullptr) {
      fail_closed(state_->closed_because);
      return;
    }
    state_->reserve(held_);
    if (state_->has_room()) {
      complete();
      state_->serve_waits();
    } else {
      wait_in(state_->sends);
    }
  }

  void complete() noexcept {
    state_->push(held_, std::move(owned_ ? *owned_ : *source_));
    succeed();
  }

  void take() const noexcept {}

 private:
  Ref<ChannelState<T>> state_;
  std::optional<T> owned_;
  T* source_ = nullptr;
  typename ChannelState<T>::Nodes held_;
};

template <class T>
class ChannelReceive final : public QueuedWait {
 public:
  using Value = T;
  static constexpr bool consumes = true;

  explicit ChannelReceive(Ref<ChannelState<T>> state) noexcept
      : QueuedWait("Channel::recv"), state_(std::move(state)) {}
  ChannelReceive(ChannelReceive&&) noexcept = default;
  ~ChannelReceive() override { put_back(); }

  void start() {
    if (!state_->queue.empty()) {
      complete();
      state_->serve_waits();
    } else if (state_->closed_because != nullptr) {
      fail_closed(state_->closed_because);
    } else {
      wait_in(state_->receives);
    }
  }

  void complete() noexcept {
    state_->pop(held_);
    succeed();
  }

  T take() noexcept { return state_->take(held_); }

 private:
  void restore() override { put_back(); }
  void put_back() noexcept {
    if (!held_.empty()) {
      state_->put_back(held_);
    }
  }

  Ref<ChannelState<T>> state_;
  typename ChannelState<T>::Nodes held_;
};

}  // namespace verbline::detail
