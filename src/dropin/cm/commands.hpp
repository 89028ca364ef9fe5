#pragma once

#include "dropin/core_api.hpp"

namespace verbline::detail::dropin {

/// The functions that stand in for the kernel's rdma_cm device, to which librdmacm writes commands.
void add_cm_functions(verbline::dropin::CoreApi& api) noexcept;

}  // namespace verbline::detail::dropin
