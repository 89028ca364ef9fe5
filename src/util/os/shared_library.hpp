#pragma once

#include <cstdint>
#include <string_view>

namespace verbline::detail {

/// A shared library that is loaded at run time with `dlopen`. It is never unloaded, so pointers to
/// its functions stay valid after this object is gone. Any thread may use it.
class SharedLibrary {
 public:
  /// Whether libraries that are loaded later can see this library's symbols (`RTLD_GLOBAL`).
  enum class Visibility : std::uint8_t { local, global };

  /// Throws `unsupported`, as "`description` cannot be loaded: " and the dynamic linker's message.
  SharedLibrary(const char* soname, std::string_view description,
                Visibility visibility = Visibility::local);

  /// Whether any part of the process has loaded the library. This does not load it.
  static bool is_loaded(const char* soname) noexcept;

  /// Whether the program, or a library that it links or preloads, exports `symbol`.
  static bool process_defines(const char* symbol) noexcept;

  /// Sets `function` to the library's own `symbol`. Sets null and returns false if there is none.
  template <class Function>
  bool find(Function*& function, const char* symbol) const noexcept {
    function = reinterpret_cast<Function*>(address_of(symbol));
    return function != nullptr;
  }

  /// As `find`, but gives the function that a program linked against this symbol `version` would
  /// call: a definition in the program or in a preloaded library comes before the library's own.
  template <class Function>
  bool bind(Function*& function, const char* symbol, const char* version) const noexcept {
    function = reinterpret_cast<Function*>(bound_address_of(symbol, version));
    return function != nullptr;
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const noexcept;
  [[nodiscard]] void* bound_address_of(const char* symbol, const char* version) const noexcept;

  void* handle_;
};

}  // namespace verbline::detail
