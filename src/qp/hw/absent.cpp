#include "qp/hw/hw_device.hpp"
#include "util/errors.hpp"

// Replaces this folder in a build without rdma-core, where no RDMA device is ever found.

namespace verbline::detail::hw {

Ref<HwDevice> make_hw_device(Loop& /*loop*/, const std::shared_ptr<ib::RdmaDevice>& /*device*/) {
  throw plain_error(Errc::unsupported);
}

}  // namespace verbline::detail::hw
