#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <verbline/detail/list.hpp>

#include "runtime/loop.hpp"

namespace verbline::detail::ib {

class CompletionDemux;
class IbvContext;

/// Reads the asynchronous events of one `ibv_context`, and passes each to the `CompletionDemux`
/// that it concerns. A worker's queue pairs and its links have a demultiplexer each, but share the
/// context, which has only one event fd. Use it with the worker lock held.
class AsyncEventReader final : Watch, NonMovable {
 public:
  explicit AsyncEventReader(const IbvContext& ibv);

  /// The event fd is watched while there is a subscriber. All subscribers must use the same loop.
  void subscribe(CompletionDemux& demux, Loop& loop);
  void unsubscribe(CompletionDemux& demux) noexcept;

  /// Delivers the pending events without waiting for the loop. Returns whether there were any.
  bool read();

  /// Whether `IBV_EVENT_DEVICE_FATAL` has been read. This needs no worker lock.
  [[nodiscard]] bool has_device_failed() const noexcept { return has_device_failed_; }

 private:
  bool on_event(std::uint32_t /*events*/) override { return read(); }

  const IbvContext* ibv_;
  Loop* loop_ = nullptr;
  List<CompletionDemux, AsyncEventReader> subscribers_;
  std::atomic<bool> has_device_failed_ = false;
};

}  // namespace verbline::detail::ib
