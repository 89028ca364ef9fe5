#pragma once

#include <sys/types.h>

#include <cstdint>
#include <verbline/detail/scheduler.hpp>

#include "dropin/cm/cm_channel.hpp"

// Many programs, rping among them, take rdma_cm events in one thread and destroy a connection in
// another, and do not order the two. On a card the event thread is done with the DISCONNECTED event
// first, because destroying queue pairs and regions takes milliseconds. Here that takes
// microseconds, so the other thread waits for it instead, for a limited time.

namespace verbline::detail::dropin {

/// The thread that took the last event of a channel.
struct EventThread {
  /// This thread, which is taking `event`.
  static EventThread taking(const CmEvent& event) noexcept;

  pid_t id = 0;
  /// It is long ago unless the last event was DISCONNECTED.
  Clock::time_point disconnected_at;
};

// These run within a `Call`, and release its lock while they wait.

/// Waits for the event thread to take the DISCONNECTED event of the id `handle`. If `poll` had
/// shown the thread that event, and the id were destroyed, `rdma_get_cm_event` would block.
void wait_before_destroying_id(std::uint32_t channel, std::uint32_t handle);

/// Waits for an event thread that has just taken a DISCONNECTED event to ask for the next event, or
/// to end. If the channel were closed before that, `rdma_get_cm_event` would fail.
void wait_before_closing(std::uint32_t channel);

}  // namespace verbline::detail::dropin
