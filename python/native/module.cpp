// The extension module `verbline._native`. It is private: the package's own classes have the public
// signatures and the documentation, and _native.pyi has the types.

#include <nanobind/stl/string_view.h>

#include "driver.hpp"
#include "endpoint.hpp"
#include "grant.hpp"
#include "memory.hpp"
#include "message.hpp"
#include "operation.hpp"
#include "package.hpp"
#include "worker.hpp"

NB_MODULE(_native, module) {
  using namespace verbline::python;
  // A daemon thread's objects, for example, are rightly still alive when the interpreter ends.
  nb::set_leak_warnings(false);
  // The threads of the library must end before OpenSSL and other static objects are destroyed.
  Py_AtExit(Driver::close_all);
  module.def("version", verbline::version);
  bind_package(module);
  bind_operation(module);
  bind_memory(module);
  bind_message(module);
  bind_endpoint(module);
  bind_grant(module);
  bind_worker(module);
}
