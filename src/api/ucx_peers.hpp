#pragma once

#include "worker/listener_impl.hpp"

// How a worker meets peers that speak UCP.

namespace verbline::detail {

Ref<ListenerImpl> listen_for_ucx(WorkerCore& worker, const SocketAddress& address,
                                 const ListenOptions& options);

Task<Endpoint> connect_to_ucx(WorkerCore& worker, const SocketAddress& listener,
                              const ConnectOptions& options);

}  // namespace verbline::detail
