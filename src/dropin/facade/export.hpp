#pragma once

/// Starts the definition of a function that is exported as `name`. Its C++ name is different, so it
/// does not conflict with the declarations, macros and inline functions of that name in the headers
/// of libc and rdma-core, which vary between releases.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a parameter list.
#define VERBLINE_EXPORT(Result, name, parameters)                                         \
  extern "C" [[gnu::visibility("default")]] Result exported_##name parameters asm(#name); \
  Result exported_##name parameters
// NOLINTEND(bugprone-macro-parentheses)
