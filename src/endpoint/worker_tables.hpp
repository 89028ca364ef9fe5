#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "endpoint/am/am_queues.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/endpoint_table.hpp"
#include "endpoint/flow/credit_pool.hpp"
#include "endpoint/grant/grant_table.hpp"
#include "endpoint/tag/tag_matcher.hpp"
#include "memory/region_index.hpp"
#include "runtime/loop.hpp"

namespace verbline::detail {

/// Owns the tables that the connections of one worker share. It needs the worker lock.
class WorkerTables final : public Counted {
 public:
  WorkerTables(Loop& loop, std::size_t budget, Clock::duration keep_alive,
               std::shared_ptr<const RegionIndex> regions)
      : loop_(loop),
        budget_(budget),
        tags_(loop, budget_),
        am_(loop, budget_),
        keep_alive_(keep_alive),
        regions_(std::move(regions)) {}

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] Clock::duration keep_alive() const noexcept { return keep_alive_; }
  [[nodiscard]] const RegionIndex& regions() const noexcept { return *regions_; }

  EndpointTable& endpoints() noexcept { return endpoints_; }
  GrantTable& grants() noexcept { return grants_; }
  TagMatcher& tags() noexcept { return tags_; }
  AmQueues& am() noexcept { return am_; }
  CreditPools& budget() noexcept { return budget_; }

  /// A peer without flow control cannot be held back, so it draws on a budget without a limit.
  CreditPools& budget_for(const PeerCaps& peer) noexcept {
    return peer.flow_control ? budget_ : unlimited_budget_;
  }

  UnexpectedQueue& queue_of(const UnexpectedMsg& message) noexcept {
    return message.is_active ? am_.unexpected() : tags_.unexpected();
  }

  /// Numbers a message that has just arrived, from 1.
  std::uint64_t next_arrival() noexcept { return ++arrivals_; }

  /// Aborts the connections, closes the grants, and fails every receive.
  void shut_down() noexcept;
  void reopen() noexcept { shut_down_ = false; }
  [[nodiscard]] bool is_shut_down() const noexcept { return shut_down_; }

  /// The connection that last left a message in its link because no receive was posted, or null.
  /// See `RecvInPlace`.
  Connection* paused_connection = nullptr;
  /// The connection whose last poll completed a receive, and left no message in progress. In a
  /// ping-pong, the next receive takes its message directly from that link too.
  Connection* replying_connection = nullptr;

  /// No receive may take a frame directly from the link of `connection` for now.
  void forbid_taking_from(const Connection& connection) noexcept {
    for (Connection** each : {&paused_connection, &replying_connection}) {
      *each = *each == &connection ? nullptr : *each;
    }
  }

 private:
  Ref<Loop> loop_;
  std::uint64_t arrivals_ = 0;
  bool shut_down_ = false;
  CreditPools budget_;
  CreditPools unlimited_budget_{CreditPools::unlimited};
  TagMatcher tags_;
  AmQueues am_;
  Clock::duration keep_alive_;
  std::shared_ptr<const RegionIndex> regions_;
  EndpointTable endpoints_{*this};
  GrantTable grants_;
};

}  // namespace verbline::detail
