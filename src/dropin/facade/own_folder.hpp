#pragma once

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstring>

namespace verbline::dropin {

using PathBuffer = std::array<char, PATH_MAX>;

/// Appends `text` to the string in `path`. Returns false if it does not fit.
inline bool append(PathBuffer& path, const char* text) {
  const std::size_t used = std::strlen(path.data());
  const std::size_t added = std::strlen(text) + 1;
  if (added > path.size() - used) {
    return false;
  }
  std::memcpy(&path[used], text, added);
  return true;
}

/// Sets `path` to the absolute path of the folder of the calling library, with a final slash.
inline bool find_own_folder(PathBuffer& path) {
  static const char in_this_library = 0;
  Dl_info info;
  void* library = nullptr;
  return ::dladdr1(&in_this_library, &info, &library, RTLD_DL_LINKMAP) != 0 &&
         ::dlinfo(library, RTLD_DI_ORIGIN, path.data()) == 0 && append(path, "/");
}

}  // namespace verbline::dropin
