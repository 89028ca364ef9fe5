#pragma once

#include <memory>
#include <span>
#include <string>
#include <verbline/ucx.hpp>

#include "endpoint/worker_tables.hpp"
#include "net/ip_address.hpp"
#include "runtime/accept_queue.hpp"

// The UCP objects, without any header of UCX, so that absent.cpp can replace their implementation.
// They need the worker lock.

namespace verbline::detail::ucx {

/// The version of UCX that this was built against, or nothing if it was left out. It loads nothing.
std::string built_against();

/// A `ucp_conn_request_h`. Destroying it before `accept` rejects the peer.
class UcpConnRequest : NonMovable {
 public:
  virtual ~UcpConnRequest() = default;

  [[nodiscard]] virtual IpAddress address() const noexcept = 0;

  /// Throws if the peer or the listener has gone.
  virtual Ref<Connection> accept() = 0;
};

/// A `ucp_listener_h`. Destroy it before its UCP worker. That rejects every unanswered request.
class UcpListener : NonMovable {
 public:
  virtual ~UcpListener() = default;

  [[nodiscard]] virtual IpAddress address() const = 0;
};

/// A worker's UCP context and UCP worker. Destroy it after the worker's connections have ended.
class UcpWorker : NonMovable {
 public:
  /// Loads UCX, the first time, or throws `unsupported`. If there are `interfaces`, UCX is kept to
  /// them unless its own settings name devices.
  static std::unique_ptr<UcpWorker> open(WorkerTables& tables,
                                         std::span<const std::string> interfaces);

  virtual ~UcpWorker() = default;

  virtual UcxAddress address() = 0;

  /// `memory` must outlive the UCP worker.
  virtual UcxKey map_memory(MutableBytes memory) = 0;

  /// `requests` must outlive the listener.
  virtual std::unique_ptr<UcpListener> listen(const IpAddress& address, const UcxOptions& options,
                                              AcceptQueue<UcpConnRequest>& requests) = 0;

  /// Both return at once. The connection's first `flush` tells whether the peer is there.
  virtual Ref<Connection> connect(const IpAddress& listener, const UcxOptions& options) = 0;
  virtual Ref<Connection> connect(const UcxAddress& worker, const UcxOptions& options) = 0;
};

/// `connection` is open, and a `UcpWorker` made it.
Ref<Import> import(Connection& connection, const UcxKey& key);

}  // namespace verbline::detail::ucx
