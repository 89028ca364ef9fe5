#pragma once

#include <memory>
#include <span>
#include <string>
#include <verbline/ucx.hpp>

#include "endpoint/worker_tables.hpp"
#include "net/ip_address.hpp"
#include "runtime/accept_queue.hpp"

// Interfaces to the UCP objects. They include no header of UCX, so that absent.cpp can replace
// their implementation. Their functions need the worker lock.

namespace verbline::detail::ucx {

/// The version of UCX that the library was built against, or an empty string in a build without
/// UCX. It does not load UCX.
std::string built_against();

/// A `ucp_conn_request_h`. Destroying it before `accept` rejects the peer.
class UcpConnRequest : NonMovable {
 public:
  virtual ~UcpConnRequest() = default;

  [[nodiscard]] virtual IpAddress address() const noexcept = 0;

  /// Throws if the peer or the listener has gone.
  virtual Ref<Connection> accept() = 0;
};

/// A `ucp_listener_h`. Destroy it before its UCP worker. Destroying it rejects every unanswered
/// request.
class UcpListener : NonMovable {
 public:
  virtual ~UcpListener() = default;

  [[nodiscard]] virtual IpAddress address() const = 0;
};

/// A worker's UCP context and UCP worker. Destroy it after the worker's connections have ended.
class UcpWorker : NonMovable {
 public:
  /// Loads UCX if it is not loaded yet, or throws `unsupported`. Unless `interfaces` is empty or
  /// UCX_NET_DEVICES is set, UCX uses only those interfaces.
  static std::unique_ptr<UcpWorker> open(WorkerTables& tables,
                                         std::span<const std::string> interfaces);

  virtual ~UcpWorker() = default;

  virtual UcxAddress address() = 0;

  /// Registers `memory` with `ucp_mem_map`, and returns its packed rkey. `memory` must outlive the
  /// UCP worker.
  virtual UcxKey map_memory(MutableBytes memory) = 0;

  /// `requests` must outlive the listener.
  virtual std::unique_ptr<UcpListener> listen(const IpAddress& address, const UcxOptions& options,
                                              AcceptQueue<UcpConnRequest>& requests) = 0;

  /// Both overloads return at once. The connection's first `flush` fails if the peer cannot be
  /// reached.
  virtual Ref<Connection> connect(const IpAddress& listener, const UcxOptions& options) = 0;
  virtual Ref<Connection> connect(const UcxAddress& worker, const UcxOptions& options) = 0;
};

/// Unpacks a peer's rkey. `connection` must be open, and must come from a `UcpWorker`.
Ref<Import> import(Connection& connection, const UcxKey& key);

}  // namespace verbline::detail::ucx
