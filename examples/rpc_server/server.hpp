#pragma once

#include <cstddef>
#include <vector>

#include "protocol.hpp"

namespace rpc {

/// Serves calls on one port, with several workers. The kernel divides the clients among them.
class Server {
 public:
  Server(vl::SocketAddress address, std::size_t worker_count);

  [[nodiscard]] const vl::SocketAddress& address() const { return address_; }

  /// Any thread may call this.
  [[nodiscard]] std::vector<vl::WorkerMetrics> metrics();

 private:
  vl::SocketAddress address_;
  std::vector<vl::WorkerThread> workers_;
  /// Destroying a handle cancels its worker's tasks.
  std::vector<vl::OperationHandle<>> serving_;
};

}  // namespace rpc
