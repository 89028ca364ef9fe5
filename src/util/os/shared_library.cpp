#include "util/os/shared_library.hpp"

#include <dlfcn.h>

#include "util/errors.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): glibc keeps the text of dlerror for each thread.

namespace verbline::detail {
namespace {

/// Passes on the result of a look-up that may fail, and leaves no error for the program's next
/// `dlerror` to find.
void* without_dlerror(void* result) noexcept {
  if (result == nullptr) {
    ::dlerror();
  }
  return result;
}

}  // namespace

SharedLibrary::SharedLibrary(const char* soname, std::string_view description,
                             Visibility visibility)
    : handle_(::dlopen(soname,
                       RTLD_NOW | (visibility == Visibility::global ? RTLD_GLOBAL : RTLD_LOCAL))) {
  if (handle_ == nullptr) {
    throw make_error(Errc::unsupported, "{} cannot be loaded: {}", description, ::dlerror());
  }
}

bool SharedLibrary::is_loaded(const char* soname) noexcept {
  void* handle = without_dlerror(::dlopen(soname, RTLD_LAZY | RTLD_NOLOAD));
  if (handle != nullptr) {
    ::dlclose(handle);
  }
  return handle != nullptr;
}

bool SharedLibrary::process_defines(const char* symbol) noexcept {
  return without_dlerror(::dlsym(RTLD_DEFAULT, symbol)) != nullptr;
}

void* SharedLibrary::address_of(const char* symbol) const noexcept {
  return without_dlerror(::dlsym(handle_, symbol));
}

void* SharedLibrary::bound_address_of(const char* symbol, const char* version) const noexcept {
  // An interposed definition has no version, so dlvsym would not find it.
  void* first = without_dlerror(::dlsym(RTLD_DEFAULT, symbol));
  return first != nullptr && first != address_of(symbol)
             ? first
             : without_dlerror(::dlvsym(handle_, symbol, version));
}

}  // namespace verbline::detail

// NOLINTEND(concurrency-mt-unsafe)
