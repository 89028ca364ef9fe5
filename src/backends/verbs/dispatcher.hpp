#pragma once

#include <chrono>
#include <cstdint>
#include <unordered_map>

#include "backends/verbs/adapter.hpp"

namespace verbline::detail::verbs {

/// For the event that says that a queue pair has let go of its shared queue. Some drivers lack it.
inline constexpr std::chrono::milliseconds longest_release(10);

/// Whoever a queue pair's completions and events are for. These run no user code and destroy no
/// client, but they may have completion queues drained again.
class Client {
 public:
  virtual ~Client() = default;
  virtual void on_completion(const ibv_wc& completion) = 0;

  /// An event of its queue pair, or a fatal one of the device or of a queue.
  virtual void on_async_event(ibv_event_type event) = 0;
};

/// Brings an adapter's completion channel and asynchronous events into a loop, and finds the client
/// of each. Only its constructor and `channel` need no baton.
class Dispatcher : Pinned {
 public:
  /// `orphans` gets the completions of queue pairs that have no client. It may be null.
  Dispatcher(const Adapter& adapter, Client* orphans);

  [[nodiscard]] const Adapter& adapter() const noexcept { return *adapter_; }
  [[nodiscard]] ibv_comp_channel* channel() const noexcept { return channel_.get(); }

  void attach(Loop& loop);
  void detach() noexcept;

  /// It is attached.
  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] bool is_attached() const noexcept { return loop_ != nullptr; }

  void add(std::uint32_t queue_pair, Client& client) { clients_[queue_pair] = &client; }
  void remove(std::uint32_t queue_pair) noexcept { clients_.erase(queue_pair); }
  void deliver(const ibv_wc& completion);

  // These take what is there without waiting for the loop, and return whether there was any.
  bool read_notifications();
  bool read_async_events();

 private:
  template <bool (Dispatcher::*read)()>
  struct Reader final : Watch {
    explicit Reader(Dispatcher& of) noexcept : owner(&of) {}
    bool on_event(std::uint32_t /*events*/) override { return (owner->*read)(); }

    Dispatcher* owner;
  };

  void tell_all(ibv_event_type event);

  const Adapter* adapter_;
  Client* orphans_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  CloseOnFork channel_on_fork_{channel_->fd};
  Loop* loop_ = nullptr;
  Origin origin_;
  std::unordered_map<std::uint32_t, Client*> clients_;
  Reader<&Dispatcher::read_notifications> notifications_{*this};
  Reader<&Dispatcher::read_async_events> async_events_{*this};
};

}  // namespace verbline::detail::verbs
