#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <verbline/ucx.hpp>

#include "endpoint/worker_tables.hpp"
#include "net/ip_address.hpp"
#include "runtime/condition.hpp"

// All that the rest of the library sees of UCX. It needs no header of UCX's. Use it under the
// worker lock.

namespace verbline::detail::ucx {

/// The version of UCX that this was built against, or nothing if it was left out. It loads nothing.
std::string built_against();

/// A peer that waits at a `UcpListener`. Destroying it unanswered rejects it.
class UcpConnRequest : NonMovable {
 public:
  virtual ~UcpConnRequest() = default;

  [[nodiscard]] virtual IpAddress address() const noexcept = 0;

  /// Throws if the peer or the port has gone.
  virtual Ref<Connection> admit() = 0;
};

/// A UCP listener. It goes before its station, and rejects every caller that is unanswered then.
class UcpListener : NonMovable {
 public:
  virtual ~UcpListener() = default;

  [[nodiscard]] virtual IpAddress address() const = 0;

  /// The oldest, or null.
  virtual std::unique_ptr<UcpConnRequest> take_caller() = 0;
};

/// A worker's UCP context and UCP worker. Destroy it after the hub has shut down.
class UcpWorker : NonMovable {
 public:
  /// Loads UCX, the first time, or throws `unsupported`. If there are `interfaces`, UCX is kept to
  /// them unless its own settings name devices.
  static std::unique_ptr<UcpWorker> open(WorkerTables& tables,
                                         std::span<const std::string> interfaces);

  virtual ~UcpWorker() = default;

  virtual UcxAddress address() = 0;

  /// `memory` outlives the station.
  virtual UcxKey expose(MutableBytes memory) = 0;

  /// `called` outlives the port, and is notified of each caller.
  virtual std::unique_ptr<UcpListener> listen(const IpAddress& address, const UcxOptions& options,
                                              Condition& called) = 0;

  /// These return at once. The connection's first `flush` tells whether the peer is there.
  virtual Ref<Connection> connect(const IpAddress& listener, const UcxOptions& options) = 0;
  virtual Ref<Connection> connect(const UcxAddress& worker, const UcxOptions& options) = 0;
};

/// `connection` is open, and a station made it.
Ref<Import> import(Connection& connection, const UcxKey& key);

}  // namespace verbline::detail::ucx
