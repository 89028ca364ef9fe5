#include "paths.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace cli {

std::filesystem::path resolve_links(const std::string& path, std::error_code& error) {
  namespace fs = std::filesystem;
  constexpr int max_links = 40;
  fs::path resolved = fs::absolute(path, error);
  for (int links = 0; !error; ++links) {
    // `weakly_canonical` alone would leave a link whose target does not exist.
    std::error_code no_link;
    const fs::path target = fs::read_symlink(resolved, no_link);
    if (no_link) {
      return fs::weakly_canonical(resolved, error);
    }
    resolved = resolved.parent_path() / target;
    if (links == max_links) {
      error = std::make_error_code(std::errc::too_many_symbolic_link_levels);
    }
  }
  return {};
}

bool is_standard_output(const std::string& path) {
  struct stat file{};
  struct stat output{};
  return path == "-" || (::stat(path.c_str(), &file) == 0 &&
                         (::fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) != O_RDONLY &&
                         ::fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file.st_dev &&
                         output.st_ino == file.st_ino);
}

verbline::Descriptor load_descriptor(const std::string& path) {
  return verbline::Descriptor::load(path == "-" ? "/dev/stdin" : path);
}

}  // namespace cli
