#pragma once

#include "qp/domain.hpp"
#include "qp/hw/ibv_device.hpp"

namespace verbline::detail::hw {

/// Allocates a PD on `device`, which must be open.
Ref<Domain> make_hw_domain(IbvDevice& device);

}  // namespace verbline::detail::hw
