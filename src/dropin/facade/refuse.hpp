#pragma once

#include <cerrno>
#include <cstdint>

#include "dropin/facade/export.hpp"

namespace verbline::dropin {

/// An integer or a pointer, as the calling convention passes it in a register.
using Word = std::intptr_t;

enum class ErrorConvention {
  returns_zero,
  returns_errno,
  returns_minus_errno,
  returns_minus_one,
  returns_void,
};

/// Sets `errno`, and gives the result with which a function of `convention` reports `error`.
inline Word fail_with(int error, ErrorConvention convention) {
  errno = error;
  switch (convention) {
    case ErrorConvention::returns_errno:
      return error;
    case ErrorConvention::returns_minus_errno:
      return -error;
    case ErrorConvention::returns_minus_one:
      return -1;
    default:
      return 0;
  }
}

}  // namespace verbline::dropin

/// Defines `name` as a function that ignores its arguments and fails with EOPNOTSUPP.
#define VERBLINE_REFUSE(name, convention)                                                        \
  namespace verbline::dropin {                                                                   \
  VERBLINE_EXPORT(Word, name, ()) { return fail_with(EOPNOTSUPP, ErrorConvention::convention); } \
  }
