#pragma once

#include <memory>
#include <string>
#include <vector>
#include <verbline/grant.hpp>

#include "owned.hpp"

namespace verbline::python {

struct PyGrant {
  /// The `Memory` objects of the grant's regions, which must outlive the grant.
  std::vector<nb::object> memories;
  Owned<Grant> grant;
};

/// Grants one buffer, or a list of buffers. It registers those that are not in a region yet.
PyGrant make_grant(const std::shared_ptr<Driver>& driver, const Context& context,
                   nb::handle buffers, Access access, GrantOptions options);

/// Defines `Grant`, `Lease` and `Descriptor`.
void bind_grant(nb::module_& module);

}  // namespace verbline::python
