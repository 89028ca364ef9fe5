#pragma once

#include <type_traits>

#include "dropin/facade/core_loader.hpp"
#include "dropin/facade/refuse.hpp"

namespace verbline::dropin {

template <class T>
concept FitsInWord = std::is_integral_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>;

/// Calls a function of the core with the caller's argument registers. The Linux calling conventions
/// pass six integers or pointers in registers, and a function ignores those that it does not take.
template <class Result, FitsInWord... Parameters>
  requires(sizeof...(Parameters) <= 6 && (std::is_void_v<Result> || FitsInWord<Result>))
Word forward_to_core(Result (*CoreApi::*member)(Parameters...), ErrorConvention convention, Word a,
                     Word b, Word c, Word d, Word e, Word f) {
  const CoreApi* api = core();
  if (api == nullptr) {
    return fail_with(errno, convention);
  }
  using Function = Word (*)(Word, Word, Word, Word, Word, Word);
  // Compilers accept a cast between function types if it goes through `void (*)()`.
  return reinterpret_cast<Function>(reinterpret_cast<void (*)()>(api->*member))(a, b, c, d, e, f);
}

}  // namespace verbline::dropin

/// Defines `name` as a function that calls the core's function of that name.
#define VERBLINE_FORWARD(name, convention)                                                 \
  namespace verbline::dropin {                                                             \
  VERBLINE_EXPORT(Word, name, (Word a, Word b, Word c, Word d, Word e, Word f)) {          \
    return forward_to_core(&CoreApi::name, ErrorConvention::convention, a, b, c, d, e, f); \
  }                                                                                        \
  }
