#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <verbline/detail/ref.hpp>

namespace verbline::python {

namespace nb = nanobind;

/// Calls a function of Python's C API that may run Python code, or wait for the GIL. `function`
/// must not throw.
///
/// Before Python 3.14, a daemon thread that asks for the GIL during the interpreter's shutdown gets
/// `pthread_exit`. Unwinding through a `noexcept` frame would then abort the process. So the thread
/// sleeps here until the process ends, as it does in later versions of Python.
template <class F>
auto call_python(F function) {
  try {
    return function();
  } catch (...) {
    while (true) {
      ::pause();
    }
  }
}

/// Runs Python's handlers of the pending signals, and throws what they raise.
inline void check_signals() {
  if (call_python(PyErr_CheckSignals) != 0) {
    throw nb::python_error();
  }
}

/// Lets other Python threads run while this object exists.
class WithoutGil : detail::NonMovable {
 public:
  WithoutGil() noexcept : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    call_python([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// Owns the result of a function of the C API, or throws the exception that the function has set.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

}  // namespace verbline::python
