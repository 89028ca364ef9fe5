#pragma once

#include <vector>

#include "connect/acceptor.hpp"
#include "descriptor/descriptor_data.hpp"

namespace verbline::detail {

/// The sockets on which a worker listens for clients that hold one of its descriptors.
class ListenSockets {
 public:
  /// Throws if no socket can be opened.
  explicit ListenSockets(const LocalInfo& local);

  [[nodiscard]] const WorkerAddress& address() const noexcept { return address_; }

  /// Makes `acceptor` accept from each socket. This object must outlive the acceptor.
  void serve_with(Acceptor& acceptor) const;

 private:
  void listen_on_wildcard(const Settings& settings);
  void listen_on_each_address(const Settings& settings);
  IpAddress open_tcp(const IpAddress& address);

  WorkerAddress address_;
  Fd local_socket_;
  std::vector<Fd> network_sockets_;
};

}  // namespace verbline::detail
