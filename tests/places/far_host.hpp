#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/peer.hpp"
#include "support/system.hpp"

namespace verbline::test {

/// A process in a network namespace of its own, joined to this one's by two veth pairs. Make it
/// under `run_in_namespaces`, so that the two reach nothing but each other.
///
/// | Interface | Near      | Far       |
/// | wire0     | 192.0.2.1 | 192.0.2.2 |
/// | wire1     | 192.0.2.5 | 192.0.2.6 |
class FarHost : public PeerProcess {
 public:
  explicit FarHost(const PeerBody& body);

  /// Leaves the wires down and without addresses, and runs these shell commands on the two hosts.
  /// `VERBLINE_INTERFACES` is then empty on both.
  FarHost(const std::string& near, const std::string& far, const PeerBody& body);

  /// These run a shell command, which must have no single quote.
  static void run_near(const std::string& command);
  void run_far(const std::string& command);

  /// Applies an nftables rule, such as "drop", to what comes in on either host, in place of the
  /// last. An empty one lets everything through.
  void filter(std::string_view rule);

 private:
  FarHost(const std::string& near, const std::string& far, const char* interfaces,
          const PeerBody& body);

  std::optional<ScopedVariable> interfaces_;
};

/// The command that gives `interface` an address and brings it up.
std::string address_on(std::string_view interface, std::string_view address);

/// The command that adds one nftables rule to a chain such as "filter hook input priority 0".
std::string nft_rule(std::string_view chain, std::string_view rule);

/// Runs `body` in a network namespace of its own.
void on_own_network(const std::function<void()>& body);

}  // namespace verbline::test
