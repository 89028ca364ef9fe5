#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "ib/cq_poller.hpp"
#include "transport/verbs/bounce_pool.hpp"
#include "transport/verbs/region_keys.hpp"

namespace verbline::detail::verbs {

class MessageQp;

/// How many segments of one link may be on their way or unread.
inline constexpr std::uint32_t credit_window = 64;

/// What a worker's links share on a card: one completion queue, one shared receive queue, the
/// segments, and a protection domain in which no memory has a remote key.
///
/// Its constructor and what never changes need no worker lock.
class VerbsIface final : CompletionHandler, NonMovable {
 public:
  explicit VerbsIface(const LinkSettings& settings);
  ~VerbsIface() override;

  [[nodiscard]] const std::shared_ptr<const IbvContext>& ibv() const noexcept { return ibv_; }
  [[nodiscard]] const Pd& domain() const noexcept { return domain_; }
  [[nodiscard]] ibv_srq* shared_queue() const noexcept { return shared_queue_.get(); }
  [[nodiscard]] std::chrono::milliseconds keep_alive() const noexcept { return keep_alive_; }
  [[nodiscard]] RetryAttrs retry_attrs() const noexcept;

  CompletionDemux& demux() noexcept { return demux_; }
  CqPoller& cq_poller() noexcept { return cq_poller_; }
  RegionKeys& region_keys() noexcept { return region_keys_; }

  /// A link comes, and brings room for its credit with it.
  void add_link(Loop& loop);

  /// Takes over the line of a link that has gone, until the card has done with it.
  void retire(std::unique_ptr<MessageQp> message_qp) noexcept;

  /// A retired line can be destroyed.
  void note_spent() noexcept;

  /// As `LinkFactory::close`.
  void close() noexcept;

  /// Whether so many segments can be taken for sending now.
  bool has_segments(std::size_t count) noexcept;
  BouncePool& outgoing() noexcept { return outgoing_; }

  /// Whether the pool for sending has failed to grow, so that none should be kept for long.
  [[nodiscard]] bool is_short_of_segments() const noexcept { return short_of_segments_; }

  /// Has a segment that was received into posted again.
  void recycle(BounceBuffer& segment) noexcept;

  /// Says, the first time loudly, that memory could not be registered and so is copied.
  void note_unregistered(const Error& cause) noexcept;

 private:
  void on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type /*event*/) override {}
  void post_receives() noexcept;
  void reap();

  std::shared_ptr<const IbvContext> ibv_;
  std::chrono::milliseconds keep_alive_;
  Pd domain_;
  BouncePool outgoing_{*ibv_, domain_};
  BouncePool incoming_{*ibv_, domain_};
  RegionKeys region_keys_;
  CompletionDemux demux_{*ibv_, this};
  CqPoller cq_poller_{demux_, 3072};
  std::size_t max_incoming_;
  Srq shared_queue_;

  std::size_t links_ = 0;
  bool short_of_segments_ = false;
  bool has_warned_ = false;
  Clock::time_point next_growth_;
  ForkGeneration generation_;
  std::vector<std::unique_ptr<MessageQp>> retired_;
  std::optional<MemberTimer<VerbsIface, &VerbsIface::reap>> reaper_;
};

}  // namespace verbline::detail::verbs
