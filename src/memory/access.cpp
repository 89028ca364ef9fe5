#include <utility>
#include <verbline/access.hpp>

namespace verbline {

std::string to_string(Access rights) {
  std::string names;
  for (const auto& [right, name] :
       {std::pair{Access::read, "read"}, std::pair{Access::write, "write"},
        std::pair{Access::atomic, "atomic"}}) {
    if (allows(rights, right)) {
      names += names.empty() ? "" : ", ";
      names += name;
    }
  }
  return names.empty() ? "none" : names;
}

std::string_view to_string(AccessPath path) noexcept {
  switch (path) {
    case AccessPath::mapped:
      return "mapped";
    case AccessPath::kernel:
      return "kernel";
    case AccessPath::framed:
      return "framed";
    case AccessPath::device:
      return "device";
    case AccessPath::unknown:
      break;
  }
  return "unknown";
}

}  // namespace verbline
