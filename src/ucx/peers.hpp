#pragma once

#include <vector>
#include <verbline/ucx.hpp>

#include "worker/listener_impl.hpp"

// The entry points through which the public handles use UCX. Call them on the worker's thread. They
// take the worker lock themselves.

namespace verbline::detail::ucx {

Ref<ListenerImpl> listen(WorkerCore& worker, const SocketAddress& address,
                         const ListenOptions& options);
Task<Endpoint> connect(WorkerCore& worker, const SocketAddress& listener,
                       const ConnectOptions& options);
Task<Endpoint> connect(WorkerCore& worker, const UcxAddress& address, const UcxOptions& options);

UcxAddress address_of_worker(WorkerCore& worker);

/// The worker keeps `region` until it stops.
UcxKey export_region(WorkerCore& worker, Region region);
Ref<Import> import_key(Connection& connection, const UcxKey& key);

/// The rows of `Context::info`. This does not load UCX, since that installs signal handlers.
std::vector<Feature> features(const Settings& settings);

}  // namespace verbline::detail::ucx
