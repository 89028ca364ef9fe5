#pragma once

#include <chrono>
#include <cstdint>
#include <unordered_map>

#include "ib/ibv_context.hpp"
#include "runtime/loop.hpp"

namespace verbline::detail::ib {

/// For the event that says that a queue pair has let go of its shared queue. Some drivers lack it.
inline constexpr std::chrono::milliseconds max_release(10);

/// Whoever a queue pair's completions and events are for. These run no user code and destroy no
/// client, but they may have completion queues drained again.
class CompletionHandler {
 public:
  virtual ~CompletionHandler() = default;
  virtual void on_completion(const ibv_wc& completion) = 0;

  /// An event of its queue pair, or a fatal one of the device or of a queue.
  virtual void on_async_event(ibv_event_type event) = 0;
};

/// Brings an adapter's completion channel and asynchronous events into a loop, and finds the client
/// of each. Only its constructor and `channel` need no worker lock.
class CompletionDemux : NonMovable {
 public:
  /// `orphans` gets the completions of queue pairs that have no client. It may be null.
  CompletionDemux(const IbvContext& ibv, CompletionHandler* orphans);

  [[nodiscard]] const IbvContext& ibv() const noexcept { return *ibv_; }
  [[nodiscard]] ibv_comp_channel* channel() const noexcept { return channel_.get(); }

  void attach(Loop& loop);
  void detach() noexcept;

  /// It is attached.
  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] bool is_attached() const noexcept { return loop_ != nullptr; }

  void add(std::uint32_t queue_pair, CompletionHandler& handler) {
    handlers_[queue_pair] = &handler;
  }
  void remove(std::uint32_t queue_pair) noexcept { handlers_.erase(queue_pair); }
  void deliver(const ibv_wc& completion);

  // These take what is there without waiting for the loop, and return whether there was any.
  bool read_notifications();
  bool read_async_events();

 private:
  template <bool (CompletionDemux::*read)()>
  struct Reader final : Watch {
    explicit Reader(CompletionDemux& of) noexcept : owner(&of) {}
    bool on_event(std::uint32_t /*events*/) override { return (owner->*read)(); }

    CompletionDemux* owner;
  };

  void tell_all(ibv_event_type event);

  const IbvContext* ibv_;
  CompletionHandler* orphans_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  CloseOnFork channel_on_fork_{channel_->fd};
  Loop* loop_ = nullptr;
  ForkGeneration generation_;
  std::unordered_map<std::uint32_t, CompletionHandler*> handlers_;
  Reader<&CompletionDemux::read_notifications> notifications_{*this};
  Reader<&CompletionDemux::read_async_events> async_events_{*this};
};

}  // namespace verbline::detail::ib
