#pragma once

#include "ib/ibv_context.hpp"

// None of the mlx5_* files has been run on hardware, only against the stand-in of tests/mlx5.

namespace verbline::detail::ib {

/// What the device of a chosen port offers through `mlx5dv`: nothing, unless it is an mlx5.
Offloads find_offloads(Port port);

/// Opens a device so that it can make mkeys. Null if that fails.
ibv_context* open_for_mkeys(ibv_device* device) noexcept;

}  // namespace verbline::detail::ib
