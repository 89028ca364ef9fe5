#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "connect/port_share.hpp"
#include "net/interfaces.hpp"

namespace verbline::detail {

/// A TCP port on all the interfaces that the settings allow. It is one socket on the wildcard
/// address, or one socket for each address if the settings name the interfaces.
class TcpPort {
 public:
  /// With port 0, the kernel picks a port, and `share` is null. `share` must outlive this object.
  TcpPort(std::shared_ptr<const Settings> settings, std::uint16_t port, PortShare* share);

  /// Catches up with the addresses that the host has gained or lost. It may add sockets.
  void refresh();

  /// Opens a socket for one of the host's addresses, unless a socket serves it already. Returns the
  /// address with the port at which it can be reached, or nothing if it cannot be.
  std::optional<IpAddress> reach(IpAddress address);

  /// The sockets never move, and are never removed.
  [[nodiscard]] const std::deque<Fd>& sockets() const noexcept { return sockets_; }

  /// Where the port can be reached, as of the last `refresh`. The first address is loopback.
  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept { return addresses_; }

 private:
  IpAddress open(const IpAddress& address, ListenFlags flags = {});
  void open_wildcard(std::uint16_t port);
  void list_addresses();

  std::shared_ptr<const Settings> settings_;
  PortShare* share_;
  /// Empty if no connection may leave the host.
  std::optional<InterfaceWatch> watch_;
  std::deque<Fd> sockets_;
  /// The address of each socket.
  std::vector<IpAddress> bound_;
  std::vector<IpAddress> addresses_;
  bool is_listed_ = false;
};

}  // namespace verbline::detail
