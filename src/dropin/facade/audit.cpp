// An audit library for the dynamic loader; see rtld-audit(7). It redirects to the facades the loads
// that preloading does not catch: those by path, and those of renamed copies in Python wheels.

#include <link.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "dropin/facade/export.hpp"
#include "dropin/facade/own_folder.hpp"

namespace verbline::dropin {
namespace {

constexpr std::array facades{VERBLINE_FACADES};

/// The loader calls an audit library with its lock held, so one buffer is enough.
PathBuffer facade_path;
std::size_t folder_length = 0;

/// If `text` starts with `prefix`, advances `text` past it.
bool skip(const char*& text, const char* prefix) {
  const std::size_t length = std::strlen(prefix);
  const bool matches = std::strncmp(text, prefix, length) == 0;
  text += matches ? length : 0;
  return matches;
}

/// Whether `file` is libNAME.so or libNAME.so.1, perhaps with hashes after NAME and with more
/// version numbers. A provider such as libmlx5-rdmav34.so does not match.
bool is_copy_of(const char* file, const char* name) {
  if (!skip(file, "lib") || !skip(file, name)) {
    return false;
  }
  while (skip(file, "-")) {
    file += std::strspn(file, "0123456789abcdef");
  }
  return std::strcmp(file, ".so") == 0 || std::strcmp(file, ".so.1") == 0 ||
         (skip(file, ".so.1.") && file[std::strspn(file, "0123456789.")] == '\0');
}

}  // namespace

// Returning zero makes the loader ignore this library.
VERBLINE_EXPORT(unsigned, la_version, (unsigned version)) {
  if (!find_own_folder(facade_path)) {
    return 0;
  }
  folder_length = std::strlen(facade_path.data());
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

VERBLINE_EXPORT(const char*, la_objsearch,
                (const char* path, std::uintptr_t* /*cookie*/, unsigned /*origin*/)) {
  // A name without a folder is redirected later, when the loader tries it in a folder. The loader
  // then records the name as an alias of the facade, which its check of symbol versions needs.
  const char* slash = std::strrchr(path, '/');
  if (slash == nullptr) {
    return path;
  }
  for (const char* name : facades) {
    if (is_copy_of(slash + 1, name)) {
      facade_path[folder_length] = '\0';
      const bool fits =
          append(facade_path, "lib") && append(facade_path, name) && append(facade_path, ".so.1");
      return fits ? facade_path.data() : path;
    }
  }
  return path;
}

}  // namespace verbline::dropin
