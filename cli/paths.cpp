#include "paths.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common.hpp"
#include "util/user_file.hpp"

namespace cli {

std::filesystem::path resolve_links(const std::string& path, std::error_code& error) {
  std::filesystem::path resolved = std::filesystem::absolute(path, error);
  if (!error) {
    // `weakly_canonical` alone would leave a link whose target does not exist.
    resolved = util::follow_links(resolved, error);
  }
  return error ? std::filesystem::path() : std::filesystem::weakly_canonical(resolved, error);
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
