#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/verbs/pump.hpp"
#include "backends/verbs/region_keys.hpp"
#include "backends/verbs/segments.hpp"

namespace verbline::detail::verbs {

class Line;

/// How many segments of one link may be on their way or unread.
inline constexpr std::uint32_t credit_window = 64;

/// What a worker's links share on a card: one completion queue, one shared receive queue, the
/// segments, and a protection domain in which no memory has a remote key.
///
/// Its constructor and what never changes need no baton.
class Fabric final : Client, Pinned {
 public:
  explicit Fabric(const LinkSettings& settings);
  ~Fabric() override;

  [[nodiscard]] const std::shared_ptr<const Adapter>& adapter() const noexcept { return adapter_; }
  [[nodiscard]] const Pd& domain() const noexcept { return domain_; }
  [[nodiscard]] ibv_srq* shared_queue() const noexcept { return shared_queue_.get(); }
  [[nodiscard]] std::chrono::milliseconds keep_alive() const noexcept { return keep_alive_; }
  [[nodiscard]] Persistence persistence() const noexcept;

  Dispatcher& dispatcher() noexcept { return dispatcher_; }
  Pump& pump() noexcept { return pump_; }
  RegionKeys& region_keys() noexcept { return region_keys_; }

  /// A link comes, and brings room for its credit with it.
  void add_link(Loop& loop);

  /// Takes over the line of a link that has gone, until the card has done with it.
  void retire(std::unique_ptr<Line> line) noexcept;

  /// A retired line can be destroyed.
  void note_spent() noexcept;

  /// As `LinkMaker::close`.
  void close() noexcept;

  /// Whether so many segments can be taken for sending now.
  bool has_segments(std::size_t count) noexcept;
  SegmentPool& outgoing() noexcept { return outgoing_; }

  /// Whether the pool for sending has failed to grow, so that none should be kept for long.
  [[nodiscard]] bool is_short_of_segments() const noexcept { return short_of_segments_; }

  /// Has a segment that was received into posted again.
  void recycle(Segment& segment) noexcept;

  /// Says, the first time loudly, that memory could not be registered and so is copied.
  void note_unregistered(const Error& cause) noexcept;

 private:
  void on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type /*event*/) override {}
  void post_receives() noexcept;
  void reap();

  std::shared_ptr<const Adapter> adapter_;
  std::chrono::milliseconds keep_alive_;
  Pd domain_;
  SegmentPool outgoing_{*adapter_, domain_};
  SegmentPool incoming_{*adapter_, domain_};
  RegionKeys region_keys_;
  Dispatcher dispatcher_{*adapter_, this};
  Pump pump_{dispatcher_, 3072};
  std::size_t most_incoming_;
  Srq shared_queue_;

  std::size_t links_ = 0;
  bool short_of_segments_ = false;
  bool has_warned_ = false;
  Clock::time_point next_growth_;
  Origin origin_;
  std::vector<std::unique_ptr<Line>> retired_;
  std::optional<MemberTimer<Fabric, &Fabric::reap>> reaper_;
};

}  // namespace verbline::detail::verbs
