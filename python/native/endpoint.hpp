#pragma once

#include <memory>
#include <utility>
#include <verbline/endpoint.hpp>

#include "owned.hpp"

namespace verbline::python {

/// Destroying an `Endpoint` may lose what it has sent, and Python destroys objects without being
/// asked. So an open endpoint that loses its last reference is flushed in the background first.
class PyEndpoint : public Owned<Endpoint> {
 public:
  PyEndpoint(std::shared_ptr<Driver> driver, Endpoint endpoint, bool is_owner)
      : Owned(std::move(driver), "endpoint", std::move(endpoint)), is_owner_(is_owner) {}
  PyEndpoint(PyEndpoint&&) noexcept = default;
  PyEndpoint& operator=(PyEndpoint&&) = delete;
  ~PyEndpoint();

 private:
  bool is_owner_;
};

/// Converts the value of `connect` or `accept`.
inline auto to_endpoint(std::shared_ptr<Driver> driver) {
  return [driver = std::move(driver)](Endpoint endpoint) {
    return nb::cast(PyEndpoint(driver, std::move(endpoint), true));
  };
}

/// Defines `Endpoint` and `RemoteMemory`.
void bind_endpoint(nb::module_& module);

}  // namespace verbline::python
