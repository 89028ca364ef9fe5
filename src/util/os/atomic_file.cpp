#include "util/os/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <utility>

#include "util/crypto.hpp"

namespace verbline::detail {

AtomicFile::AtomicFile(std::filesystem::path target, const AtomicFileOptions& options)
    : target_(std::move(target)), options_(options) {
  if (options_.prefer_unnamed && open_unnamed()) {
    return;
  }
  choose_temporary_name();
  fd_ = Fd::open([&] {
    return ::open(temporary_name_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, options_.mode);
  });
}

AtomicFile::~AtomicFile() {
  if (!temporary_name_.empty()) {
    ::unlink(temporary_name_.c_str());
    forget_temporary_name();
  }
}

bool AtomicFile::publish() {
  if (temporary_name_.empty()) {
    if (link_as(target_)) {
      return true;
    }
    if (errno != EEXIST) {
      return false;
    }
    // `linkat` cannot replace a file, so go through a temporary name.
    choose_temporary_name();
    if (!link_as(temporary_name_)) {
      return false;
    }
  }
  if (::rename(temporary_name_.c_str(), target_.c_str()) != 0) {
    return false;
  }
  forget_temporary_name();
  return true;
}

bool AtomicFile::open_unnamed() {
  const std::filesystem::path parent = folder();
  fd_ = Fd::open(
      [&] { return ::open(parent.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, options_.mode); });
  // Without privilege, an unnamed file can be given a name only through /proc.
  return fd_ && ::access(proc_path().c_str(), F_OK) == 0;
}

bool AtomicFile::link_as(const std::filesystem::path& name) const {
  return ::linkat(AT_FDCWD, proc_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

std::string AtomicFile::proc_path() const { return fmt::format("/proc/self/fd/{}", fd_.get()); }

void AtomicFile::choose_temporary_name() {
  temporary_name_ =
      target_.parent_path() / fmt::format(".verbline-{:016x}", random_value<std::uint64_t>());
  if (options_.on_temporary_name != nullptr) {
    options_.on_temporary_name(temporary_name_.c_str());
  }
}

void AtomicFile::forget_temporary_name() noexcept {
  if (options_.on_temporary_name != nullptr) {
    options_.on_temporary_name(nullptr);
  }
  temporary_name_.clear();
}

}  // namespace verbline::detail
