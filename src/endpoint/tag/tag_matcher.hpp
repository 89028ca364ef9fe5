#pragma once

#include <optional>

#include "endpoint/message/message_receiver.hpp"
#include "endpoint/message/unexpected_queue.hpp"
#include "endpoint/tag/posted_receives.hpp"
#include "runtime/loop.hpp"

namespace verbline::detail {

/// Tag matching for one worker: the posted receives, the probes that wait, and the unexpected
/// messages. It needs the worker lock.
class TagMatcher : NonMovable {
 public:
  TagMatcher(Loop& loop, const CreditPools& budget) : loop_(&loop), unexpected_(budget) {}

  PostedReceives& posted() noexcept { return posted_; }
  PostedReceives& probes() noexcept { return probes_; }
  UnexpectedQueue& unexpected() noexcept { return unexpected_; }

  /// Gives `receive` the oldest unexpected message that matches, or posts it. The receive has its
  /// sequence number already, so a receive that is posted again keeps its old position.
  void post(ReceiveRequest& receive);
  void probe(ProbeRequest& probe);
  [[nodiscard]] std::optional<TagInfo> peek(const TagFilter& filter);

  /// Drops the unexpected messages that match, and returns their number.
  std::size_t discard(const TagFilter& filter);

  /// Queues a message that no receive matches, and completes the probes that match it.
  void add_unexpected(TagDesc& desc);

  /// Both complete a receive or a probe that is not posted.
  void finish(TagRequest& request, const TagInfo& info) noexcept {
    request.Hook<InOrder>::unlink();
    request.info = info;
    loop_->finish(request);
  }
  void fail(TagRequest& request, Error error);

  /// Fails the receives and probes that wait for the peer of a connection that has ended.
  void fail_source_matched(Connection& connection);

  /// The receiving sides of the stalled connections whose messages have matched receives.
  List<MessageReceiver, Stalled>& stalled() noexcept { return stalled_; }

  /// Takes receives away from stalled senders, where an unexpected message matches them too.
  void yield_stalled_receives() {
    stalled_.for_each([](MessageReceiver& each) { each.yield_receives(); });
  }

  /// Fails every receive and probe.
  void shut_down() noexcept;

 private:
  TagDesc* find(const TagFilter& filter);
  TagDesc* find(const TagRequest& request);

  Loop* loop_;
  PostedReceives posted_;
  UnexpectedQueue unexpected_;
  PostedReceives probes_;
  List<MessageReceiver, Stalled> stalled_;
};

}  // namespace verbline::detail
