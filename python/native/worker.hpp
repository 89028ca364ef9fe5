#pragma once

#include "gil.hpp"

namespace verbline::python {

/// Defines `Worker`, `Listener` and `ConnectionRequest`.
void bind_worker(nb::module_& module);

}  // namespace verbline::python
