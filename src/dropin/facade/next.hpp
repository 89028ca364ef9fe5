#pragma once

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <type_traits>

// Calls from the shim to the functions that it replaces.

namespace verbline::dropin {

/// A string literal as a template argument.
template <std::size_t size>
struct SymbolName {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the type of a string literal.
  consteval SymbolName(const char (&literal)[size]) : text(std::to_array(literal)) {}
  std::array<char, size> text;
};

/// Finds the definition of `name` that follows the shim's, which is usually libc's.
inline void* find_next(const char* name) {
  void* address = ::dlsym(RTLD_NEXT, name);
  // Some releases of glibc have `__xstat` and its relatives only under their first versions.
  for (const char* version : std::array{"GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.17"}) {
    address = address != nullptr ? address : ::dlvsym(RTLD_NEXT, name, version);
  }
  if (address == nullptr) {
    ::dlerror();  // NOLINT(concurrency-mt-unsafe): clears this thread's message.
  }
  return address;
}

/// The next definition of `name`. `dlsym` is not async-signal-safe, so the address is looked up
/// when the shim is initialised. Only a call from the constructor of another library can come
/// earlier.
template <SymbolName name>
class Next {
 public:
  /// Null before the first lookup.
  static void* known_address() {
    static_cast<void>(is_looked_up_at_start);
    return cached.load(std::memory_order_relaxed);
  }

  /// Null if libc lacks the function.
  static void* address() {
    if (known_address() == nullptr) {
      cached.store(find_next(name.text.data()), std::memory_order_relaxed);
    }
    return known_address();
  }

 private:
  static inline std::atomic<void*> cached;
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): nothing reads the value.
  static inline const bool is_looked_up_at_start = address() != nullptr;
};

/// What a function of libc returns when it fails.
template <class Result>
Result failure() {
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

/// Calls the next definition of `name`, which has the type `Function`, or fails with ENOSYS.
template <SymbolName name, class Function, class... Arguments>
auto call_next_as(Arguments... arguments) {
  auto* function = reinterpret_cast<Function*>(Next<name>::address());
  if (function == nullptr) {
    errno = ENOSYS;
    return failure<decltype(function(arguments...))>();
  }
  return function(arguments...);
}

/// Like `call_next_as`, for a function whose parameters have the types of `arguments`.
template <SymbolName name, class Result = int, class... Arguments>
Result call_next(Arguments... arguments) {
  return call_next_as<name, Result(Arguments...)>(arguments...);
}

}  // namespace verbline::dropin
