#include "output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "console.hpp"
#include "paths.hpp"
#include "util/os/file_io.hpp"

namespace cli {
namespace {

std::atomic<const char*> name_to_remove;

void remove_and_die(int signal) {
  if (const char* name = name_to_remove.load()) {
    ::unlink(name);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Makes a terminating signal remove the file `name`, or no file if `name` is null.
void remove_on_signal(const char* name) {
  name_to_remove = name;
  if (name == nullptr) {
    return;
  }
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, remove_and_die) == SIG_IGN) {
      std::signal(signal, SIG_IGN);  // Keep ignoring it, as under nohup.
    }
  }
}

}  // namespace

OutputFile::OutputFile(const std::string& path, std::uint64_t room)
    : name_(path == "-" ? "standard output" : fmt::format("'{}'", path)) {
  struct stat existing{};
  const bool exists = path != "-" && ::stat(path.c_str(), &existing) == 0;
  check(exists || path == "-" || errno == ENOENT);
  standard_output_ = cli::is_standard_output(path);
  if (standard_output_) {
    in_place_ = util::Fd(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (exists && !S_ISREG(existing.st_mode)) {
    in_place_ = util::Fd(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  } else {
    // Renaming would replace a file that its owner has made read-only.
    check(!exists || ::access(path.c_str(), W_OK) == 0);
    stage(path);
    check(!exists || ::fchmod(fd().get(), existing.st_mode & 0777U) == 0 || errno == EPERM);
    reserve(room);
    return;
  }
  // A stream that cannot be written, such as a closed stream, refuses even an empty write.
  check(in_place_ && ::write(fd().get(), "", 0) == 0);
}

void OutputFile::stage(const std::string& path) {
  // Through a symbolic link it is the target that is replaced.
  std::error_code error;
  const std::filesystem::path target = resolve_links(path, error);
  if (error || !target.has_filename()) {
    fail("cannot write {}: {}", name_, error ? error.message() : "it is not a file name");
  }
  const util::AtomicFileOptions options{
      .mode = 0666, .prefer_unnamed = true, .on_temporary_name = remove_on_signal};
  check(static_cast<bool>(staged_.emplace(target, options).fd()));
}

void OutputFile::reserve(std::uint64_t room) {
  if (room > 0 && ::fallocate(fd().get(), 0, 0, static_cast<off_t>(room)) != 0 &&
      errno != EOPNOTSUPP) {
    fail_errno("no room for {} in {}", format_size(room), name_);
  }
}

void OutputFile::write(vl::Bytes data) {
  check(util::write_all(fd().get(), data));
  written_ += data.size();
}

void OutputFile::sync_mapped(std::uint64_t length) {
  constexpr unsigned wait =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  // `commit` syncs the whole file, so a kernel that lacks this call loses nothing.
  check(::sync_file_range(fd().get(), static_cast<off_t>(written_), static_cast<off_t>(length),
                          wait) == 0 ||
        errno == ENOSYS);
  written_ += length;
}

void OutputFile::sync() {
  // Pipes and most devices have nothing to sync, and fail with one of these errors.
  check(::fdatasync(fd().get()) == 0 || errno == EINVAL || (!staged_ && errno == EROFS));
}

void OutputFile::commit() {
  check(!staged_ || ::ftruncate(fd().get(), static_cast<off_t>(written_)) == 0);
  sync();
  if (staged_) {
    check(staged_->publish());
    // The file is complete and in place, so a failure to sync its folder is ignored.
    const util::Fd folder(::open(staged_->folder().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    ::fsync(folder.get());
  }
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) {
    fail_errno("cannot write {}", name_);
  }
}

}  // namespace cli
