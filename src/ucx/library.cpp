#include "ucx/library.hpp"

#include "ucx/back_end.hpp"
#include "util/errors.hpp"
#include "util/os/shared_library.hpp"

namespace verbline::detail::ucx {
namespace {

template <class Function>
void find(const SharedLibrary& libucp, const char* name, Function*& function) {
  if (!libucp.find(function, name)) {
    throw make_error(Errc::unsupported, "UCX lacks {}; it must be 1.13 or later", name);
  }
}

Library load() {
  // UCX's transport modules look its symbols up in the global scope.
  const SharedLibrary libucp("libucp.so.0", "UCX", SharedLibrary::Visibility::global);
  Library library;
#define VERBLINE_UCP_FIND(name) find(libucp, "ucp_" #name, library.name);
  VERBLINE_UCP_FUNCTIONS(VERBLINE_UCP_FIND)
#undef VERBLINE_UCP_FIND
  find(libucp, "ucs_status_string", library.status_string);
  return library;
}

}  // namespace

const Library& ucp() {
  static const Library library = load();
  return library;
}

void check(ucs_status_t status, Errc code, std::string_view action) {
  if (status != UCS_OK) {
    throw make_error(code, "{}: UCX says: {}", action, ucp().status_string(status));
  }
}

std::string built_against() { return fmt::format("{}.{}", UCP_API_MAJOR, UCP_API_MINOR); }

}  // namespace verbline::detail::ucx
