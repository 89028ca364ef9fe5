#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "connect/acceptor.hpp"
#include "connect/tcp_port.hpp"
#include "descriptor/descriptor_data.hpp"

namespace verbline::detail {

/// The sockets on which a worker listens for clients that hold one of its descriptors.
class ListenSockets {
 public:
  /// Throws if no socket can be opened, or if the settings give a port that cannot be. `claims` is
  /// used only with such a port.
  explicit ListenSockets(const LocalInfo& local, const PortSettings& port_settings = {},
                         PortShare::Claims claims = {});

  /// As of the last `refresh`.
  [[nodiscard]] const WorkerAddress& address() const noexcept { return address_; }

  /// Catches up with the host's addresses. Returns the TCP sockets that this has added.
  std::vector<const Fd*> refresh();

  /// Null unless the worker was given its port.
  [[nodiscard]] PortShare* share() const noexcept { return share_.get(); }

  /// Every socket, as of the last `refresh`. Each stays in its place while this object lives.
  [[nodiscard]] std::vector<std::pair<const Fd*, SocketKind>> sockets() const;

  /// Makes `acceptor` accept from each socket. This object must outlive the acceptor.
  void serve_with(Acceptor& acceptor) const;

 private:
  void open_tcp(const LocalInfo& local, const PortSettings& port_settings);

  WorkerAddress address_;
  Fd local_socket_;
  std::unique_ptr<PortShare> share_;
  std::optional<TcpPort> port_;
};

}  // namespace verbline::detail
