#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <verbline/transport.hpp>

#include "transport/provider.hpp"

namespace verbline::detail {

/// A transport that settings can name and that handshakes can choose.
struct TransportEntry {
  /// Below 8, since descriptors and handshakes carry a set of transports in one byte. 3 is
  /// taken by UCX peers.
  Transport id;
  /// A literal.
  std::string_view name;
  /// Of the transports that both sides have, the one with the highest priority is tried first.
  int priority;
  std::unique_ptr<Provider> (*make_provider)(const ProviderParams&);
};

/// In the order of their ids.
std::span<const TransportEntry> registered_transports();

/// Adds a transport that is not built into the library. Call it before any other thread uses the
/// library, and before any context exists. Throws `invalid_argument` for a wrong entry.
void register_transport(const TransportEntry& entry);

}  // namespace verbline::detail
