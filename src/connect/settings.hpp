#pragma once

#include <memory>
#include <string>
#include <vector>
#include <verbline/context.hpp>

#include "ib/port.hpp"
#include "memory/region_index.hpp"
#include "net/interfaces.hpp"
#include "util/log.hpp"

namespace verbline::detail {

/// A context's options, completed from the environment and checked against the machine.
struct Settings {
  explicit Settings(const ContextOptions& options, LogHook log = {});

  /// Why `transport` is not among `transports`.
  [[nodiscard]] std::string why_not(Transport transport) const;

  /// The interfaces that are up and allowed.
  [[nodiscard]] std::vector<Interface> usable_interfaces() const;

  /// Whether peers may reach this process at a local address. Loopback is always allowed.
  [[nodiscard]] bool allows_local(const IpAddress& address) const;

  /// Whether no connection may leave this host.
  [[nodiscard]] bool is_confined() const noexcept;

  /// Those that were asked for and can work.
  Transports transports;
  /// Empty for all.
  std::vector<std::string> interfaces;
  Logger logger;
  bool direct = true;
  /// What keeps shm from working here, if anything does.
  std::string shm_unavailable_reason;
  /// A port is chosen, and regions are indexed, only if `transports` has verbs.
  verbs::DeviceList cards;
  std::shared_ptr<RegionIndex> regions;
};

}  // namespace verbline::detail
