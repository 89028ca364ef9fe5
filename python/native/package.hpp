#pragma once

#include <verbline/log.hpp>

#include "gil.hpp"

// What the extension module needs from the Python part of the package.

namespace verbline::python {

/// These objects are set once, while the package is imported, and are never released.
struct Package {
  /// (code, errno, message, peer, length) -> exception
  PyObject* make_error = nullptr;
  /// Takes an object without the buffer protocol. Returns a buffer or a DLPack capsule.
  PyObject* export_memory = nullptr;
  /// Subclasses of `tuple`.
  PyObject* tag_info = nullptr;
  PyObject* notice = nullptr;
};

Package& package() noexcept;

/// Makes an instance of a named tuple, without running Python code.
nb::object make_named_tuple(PyObject* type, const nb::tuple& fields);

/// The hook of a `Logger`, which has made `line` printable. It writes to the pipe from which the
/// package feeds `logging`, or to standard error if that is full or stopped. It is safe on any
/// thread, and never takes the GIL.
void write_log(LogLevel level, std::string_view line) noexcept;

/// Makes `Error` raise the package's exceptions, and defines `set_package` and `stop_log_pipe`.
void bind_package(nb::module_& module);

}  // namespace verbline::python
