#include "ib/rdma_device.hpp"

// Replaces this folder in a build without rdma-core.

namespace verbline::detail::ib {

DeviceList query_devices(const PortConfig& /*config*/) {
  return {.ports = {},
          .chosen = std::nullopt,
          .unavailable_reason = "this build has no verbs back end"};
}

std::string rdma_cm_unavailable_reason() { return query_devices({}).unavailable_reason; }

}  // namespace verbline::detail::ib
