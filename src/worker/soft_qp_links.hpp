#pragma once

#include <cstdint>
#include <stop_token>

#include "connect/connection_manager.hpp"
#include "qp/soft/requester_state.hpp"

// Connects the links of software queue pairs, through the worker's connection manager.

namespace verbline::detail {

/// The policy for a client that connects to a queue pair. `device` is null if the worker's queue
/// pairs are on an RDMA device, where no client can reach them. It needs no worker lock.
AuthPolicy policy_for_queue_pair(const SoftDevice* device, const Identity& identity);

/// Gives an accepted link to the queue pair that the client named, if that still exists.
void attach_responder(SoftDevice& device, const Identity& identity, EstablishedLink link);

/// Gives `requester` a link to its peer, or the reason why there is none. The requester must
/// request `stop`, under the worker lock, before it is destroyed.
void connect_requester(ConnectionManager& manager, RequesterState& requester, std::stop_token stop,
                       ConnectionManager::Connect connect);

/// Makes the DC initiators of `device` connect their links through `manager`. If `manager` is null,
/// they connect no more links.
void set_dc_connector(SoftDevice& device, ConnectionManager* manager);

}  // namespace verbline::detail
