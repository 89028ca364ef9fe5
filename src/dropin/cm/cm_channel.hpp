#pragma once

#include <rdma/rdma_user_cm.h>

#include <cstdint>

#include "dropin/device/event_queue.hpp"

namespace verbline::detail::dropin {

class CmId;

/// The values of `rdma_cm_event_type` that the device reports.
enum class CmEventType : std::uint32_t {
  address_resolved = 0,
  address_error = 1,
  route_resolved = 2,
  connect_request = 4,
  connect_response = 5,
  unreachable = 7,
  rejected = 8,
  established = 9,
  disconnected = 10,
  timewait_exit = 15,
};

struct CmEvent {
  /// The id that the event counts for. For a connect request that is the listener.
  CmId* id = nullptr;
  /// Its `uid` is filled in when the program takes the event.
  rdma_ucm_event_resp response{};
};

/// One open description of the rdma_cm device.
using CmChannel = EventQueue<CmEvent>;

}  // namespace verbline::detail::dropin
