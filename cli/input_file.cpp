#include "input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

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
  size_ = present_size();
}

std::optional<std::uint64_t> InputFile::present_size() const {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) {
    fail_errno("cannot read {}", name_);
  }
  if (S_ISDIR(status.st_mode)) {
    fail("cannot read {}: it is a directory", name_);
  }
  if (!S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return std::max(static_cast<std::uint64_t>(status.st_size), start_) - start_;
}

vl::Bytes InputFile::read(vl::MutableBytes buffer) {
  const std::optional<std::size_t> count = util::read_all(fd_.get(), buffer);
  if (!count) {
    fail_errno("cannot read {}", name_);
  }
  if (*count < buffer.size() && present_size() != size_) {
    fail("{} changed its size while it was being read", name_);
  }
  return buffer.first(*count);
}

vl::Bytes InputFile::read_whole() {
  // The extra byte lets a single `read` detect the end of a regular file.
  whole_ = Buffer(std::max<std::size_t>(size_.value_or(0) + 1, mebibyte));
  std::size_t filled = read(whole_.bytes()).size();
  while (filled == whole_.size()) {
    Buffer larger(2 * filled);
    std::memcpy(larger.data(), whole_.data(), filled);
    whole_ = std::move(larger);
    filled += read(whole_.bytes().subspan(filled)).size();
  }
  return whole_.bytes().first(filled);
}

}  // namespace cli
