#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>
#include <verbline/context.hpp>
#include <verbline/socket_address.hpp>

#include "net/interfaces.hpp"
#include "transport/provider.hpp"
#include "util/log.hpp"

namespace verbline {
struct WorkerOptions;
}  // namespace verbline

namespace verbline::detail {

/// A registered transport, and its provider within one context.
struct ProviderSlot {
  /// Why the context does not use the transport. Call it only for a transport that is not in use.
  [[nodiscard]] std::string unused_reason() const;

  Transport id;
  int priority;
  std::unique_ptr<const Provider> provider;
};

/// A context's options, completed from the environment and checked against the machine.
struct Settings {
  explicit Settings(const ContextOptions& options, LogHook log = {});

  /// The registered transports that need this kind of socket, whether or not they are in use.
  [[nodiscard]] Transports transports_over(SocketKind kind) const noexcept;

  /// The provider that looks for RDMA devices, and the port that it has chosen, if any.
  [[nodiscard]] const ProviderSlot& rdma_provider() const noexcept;
  [[nodiscard]] const std::optional<ib::Port>& rdma_port() const noexcept;

  /// The interfaces that are up and allowed.
  [[nodiscard]] std::vector<Interface> usable_interfaces() const;

  /// Whether peers may reach this process at a local address. Loopback is always allowed.
  [[nodiscard]] bool allows_local(const IpAddress& address) const;

  /// Whether no connection may leave this host.
  [[nodiscard]] bool is_confined() const noexcept;

  /// The transports that were asked for and can work.
  Transports transports;
  /// The network interfaces that may be used. Empty for all.
  std::vector<std::string> interfaces;
  Logger logger;
  bool direct = true;
  Encryption encryption = Encryption::automatic;
  /// One for each registered transport, in use or not, in the order of their ids.
  std::vector<ProviderSlot> providers;
  /// The context's regions, by address.
  std::shared_ptr<RegionIndex> regions = std::make_shared<RegionIndex>();
};

/// Where a worker listens and what its descriptors say, from its options and the environment.
struct PortSettings {
  static PortSettings from(const WorkerOptions& options);

  /// Zero lets the kernel pick.
  std::uint16_t port = 0;
  /// Port zero stands for the worker's own port.
  std::vector<SocketAddress> advertised{};
};

}  // namespace verbline::detail
