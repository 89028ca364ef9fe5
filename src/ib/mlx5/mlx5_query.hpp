#pragma once

#include "ib/owned.hpp"
#include "ib/port.hpp"

namespace verbline::detail::ib {

/// The offloads that the device of `port` offers through `mlx5dv`. None unless it is an mlx5.
Offloads query_offloads(Port port);

/// Opens an mlx5 device with DEVX, which mkeys need.
Owned<ibv_context> open_with_devx(ibv_device* device);

}  // namespace verbline::detail::ib
