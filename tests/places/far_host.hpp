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

  /// Applies an nftables rule, such as "drop", to what comes in on either host, in place of the
  /// last. An empty one lets everything through.
  void filter(std::string_view rule);

 private:
  void run_on_both(const std::string& near, const std::string& far);

  std::optional<ScopedVariable> interfaces_;
};

}  // namespace verbline::test
