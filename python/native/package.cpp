#include "package.hpp"

#include <atomic>
#include <climits>
#include <cstdio>
#include <string>
#include <verbline/error.hpp>

namespace verbline::python {
namespace {

/// It is -1 while nobody reads the pipe.
constinit std::atomic<int> log_fd = -1;

void raise_error(const Error& error) {
  const bool is_own = error.code().category() == error_category();
  const int code = error.code().value();
  const nb::tuple arguments = nb::make_tuple(
      is_own ? code : 0, is_own ? 0 : code, checked(PyUnicode_DecodeFSDefault(error.what())),
      static_cast<std::uint64_t>(error.peer()), error.length());
  const nb::object exception = checked(
      call_python([&] { return PyObject_CallObject(package().make_error, arguments.ptr()); }));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

}  // namespace

Package& package() noexcept {
  static constinit Package objects;
  return objects;
}

nb::object make_named_tuple(PyObject* type, const nb::tuple& fields) {
  static const auto make_tuple =
      reinterpret_cast<newfunc>(PyType_GetSlot(&PyTuple_Type, Py_tp_new));
  return checked(
      make_tuple(reinterpret_cast<PyTypeObject*>(type), nb::make_tuple(fields).ptr(), nullptr));
}

void write_log(LogLevel level, std::string_view line) noexcept {
  // A write of up to PIPE_BUF bytes is whole, and is not mixed with another thread's.
  std::string record(1, static_cast<char>('0' + static_cast<int>(level)));
  record.append(line.substr(0, PIPE_BUF - 2)).push_back('\n');
  if (::write(log_fd, record.data(), record.size()) < 0) {
    std::fprintf(stderr, "verbline: %s", &record[1]);
  }
}

void bind_package(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      try {
        raise_error(error);
      } catch (nb::python_error& failure) {
        failure.restore();
      }
    }
  });
  module.def("set_package", [](nb::callable make_error, nb::callable export_memory,
                               nb::type_object tag_info, nb::type_object notice, int log_pipe) {
    package() = {.make_error = make_error.release().ptr(),
                 .export_memory = export_memory.release().ptr(),
                 .tag_info = tag_info.release().ptr(),
                 .notice = notice.release().ptr()};
    log_fd = log_pipe;
  });
  module.def("stop_log_pipe", [] { log_fd = -1; });
}

}  // namespace verbline::python
