#include "temporary_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace cli {
namespace {

std::string temporary_folder() {
  const char* chosen = ::secure_getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') {
    return chosen;
  }
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

TemporaryFile::TemporaryFile() {
  const std::string folder = temporary_folder();
  name = fmt::format("a temporary file in '{}'", folder);
  std::string path = folder + "/.verbline-XXXXXX";
  fd = util::Fd(::mkostemp(path.data(), O_CLOEXEC));
  if (!fd || ::unlink(path.c_str()) != 0) {
    fail_errno("cannot create {}", name);
  }
}

}  // namespace cli
