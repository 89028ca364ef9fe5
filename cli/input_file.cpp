#include "input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "util/os/file_io.hpp"

namespace cli {

InputFile::InputFile(const std::string& path)
    : name_(path == "-" ? "standard input" : fmt::format("'{}'", path)),
      fd_(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                      : ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY)) {
  if (!fd_) {
    fail_errno("cannot open {}", name_);
  }
  // Part of standard input may already have been read.
  start_ = static_cast<std::uint64_t>(std::max<off_t>(::lseek(fd_.get(), 0, SEEK_CUR), 0));
  version_ = present_version();
}

InputFile::Version InputFile::present_version() const {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) {
    fail_errno("cannot read {}", name_);
  }
  if (S_ISDIR(status.st_mode)) {
    fail("cannot read {}: it is a directory", name_);
  }
  if (!S_ISREG(status.st_mode)) {
    return {};
  }
  return {.size = std::max(static_cast<std::uint64_t>(status.st_size), start_) - start_,
          .modified = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
}

vl::Bytes InputFile::read(vl::MutableBytes buffer) {
  const std::optional<std::size_t> count = util::read_all(fd_.get(), buffer);
  if (!count) {
    fail_errno("cannot read {}", name_);
  }
  if (*count < buffer.size()) {
    check_unchanged();
  }
  return buffer.first(*count);
}

void InputFile::check_unchanged() const {
  const Version present = present_version();
  if (present.size != version_.size) {
    fail("{} changed its size while it was being read", name_);
  }
  if (present.modified != version_.modified) {
    fail("{} was modified while it was being read", name_);
  }
}

}  // namespace cli
