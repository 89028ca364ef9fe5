#include "ucx/library.hpp"

#include <dlfcn.h>

#include "ucx/back_end.hpp"
#include "util/errors.hpp"

namespace verbline::detail::ucx {
namespace {

template <class Function>
void find(void* handle, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(handle, name));
  if (function == nullptr) {
    throw make_error(Errc::unsupported, "UCX lacks {}; it must be 1.13 or later", name);
  }
}

Library load() {
  // Its own modules look for its symbols among the global ones.
  void* handle = ::dlopen("libucp.so.0", RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text for each thread.
    throw make_error(Errc::unsupported, "UCX cannot be loaded: {}", ::dlerror());
  }
  Library library;
#define VERBLINE_UCP_FIND(name) find(handle, "ucp_" #name, library.name);
  VERBLINE_UCP_FUNCTIONS(VERBLINE_UCP_FIND)
#undef VERBLINE_UCP_FIND
  find(handle, "ucs_status_string", library.status_string);
  return library;
}

}  // namespace

const Library& ucp() {
  static const Library library = load();
  return library;
}

void check(ucs_status_t status, Errc code, std::string_view doing) {
  if (status != UCS_OK) {
    throw make_error(code, "{}: UCX says: {}", doing, ucp().status_string(status));
  }
}

std::string built_against() { return fmt::format("{}.{}", UCP_API_MAJOR, UCP_API_MINOR); }

}  // namespace verbline::detail::ucx
