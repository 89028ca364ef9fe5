#include "output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>

#include "console.hpp"
#include "paths.hpp"

namespace cli {
namespace {

std::atomic<const char*> doomed_name;

void remove_and_die(int signal) {
  if (const char* name = doomed_name.load()) {
    ::unlink(name);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

TemporaryName::TemporaryName(const std::filesystem::path& beside) {
  std::random_device random;
  path_ = beside.parent_path() / fmt::format(".verbline-{:08x}{:08x}", random(), random());
  doomed_name = c_str();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, remove_and_die) == SIG_IGN) {
      std::signal(signal, SIG_IGN);  // Keep ignoring it, as under nohup.
    }
  }
}

TemporaryName::~TemporaryName() {
  ::unlink(c_str());
  doomed_name = nullptr;
}

OutputFile::OutputFile(const std::string& path, std::uint64_t room)
    : name_(path == "-" ? "standard output" : fmt::format("'{}'", path)) {
  struct stat existing{};
  const bool exists = path != "-" && ::stat(path.c_str(), &existing) == 0;
  check(exists || path == "-" || errno == ENOENT);
  standard_output_ = cli::is_standard_output(path);
  if (standard_output_) {
    fd_ = Fd(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (exists && !S_ISREG(existing.st_mode)) {
    fd_ = Fd(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  } else {
    // Renaming would replace a file that its owner has made read-only.
    check(!exists || ::access(path.c_str(), W_OK) == 0);
    stage(path);
    check(!exists || ::fchmod(fd_.get(), existing.st_mode & 0777U) == 0 || errno == EPERM);
    reserve(room);
    return;
  }
  // A stream that cannot be written, such as a closed stream, refuses even an empty write.
  check(fd_ && ::write(fd_.get(), "", 0) == 0);
}

void OutputFile::stage(const std::string& path) {
  // Through a symbolic link it is the target that is replaced.
  std::error_code error;
  target_ = resolve_links(path, error);
  if (error || !target_.has_filename()) {
    fail("cannot write {}: {}", name_, error ? error.message() : "it is not a file name");
  }
  fd_ = Fd(::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  // Only through /proc can a nameless file be given a name without privilege.
  if (!fd_ || ::access(proc_path().c_str(), F_OK) != 0) {
    temporary_.emplace(target_);
    fd_ = Fd(::open(temporary_->c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
    check(static_cast<bool>(fd_));
  }
}

void OutputFile::reserve(std::uint64_t room) {
  if (room > 0 && ::fallocate(fd_.get(), 0, 0, static_cast<off_t>(room)) != 0 &&
      errno != EOPNOTSUPP) {
    fail_errno("no room for {} in {}", format_size(room), name_);
  }
}

void OutputFile::write(vl::Bytes data) {
  check(write_all(fd_.get(), data));
  written_ += data.size();
}

void OutputFile::sync() {
  // Pipes and most devices have nothing to sync, and fail with one of these errors.
  check(::fdatasync(fd_.get()) == 0 || errno == EINVAL || (!staged() && errno == EROFS));
}

void OutputFile::commit() {
  check(!staged() || ::ftruncate(fd_.get(), static_cast<off_t>(written_)) == 0);
  sync();
  if (staged()) {
    publish();
    // The file is complete and in place, so a failure to sync its folder is ignored.
    const Fd folder(::open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    ::fsync(folder.get());
  }
}

void OutputFile::publish() {
  if (!temporary_) {
    const std::string source = proc_path();
    const auto link_as = [&](const char* name) {
      return ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(target_.c_str())) {
      return;
    }
    // A link cannot replace a file.
    check(errno == EEXIST);
    temporary_.emplace(target_);
    check(link_as(temporary_->c_str()));
  }
  check(::rename(temporary_->c_str(), target_.c_str()) == 0);
  temporary_.reset();
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) {
    fail_errno("cannot write {}", name_);
  }
}

std::string OutputFile::proc_path() const { return fmt::format("/proc/self/fd/{}", fd_.get()); }

}  // namespace cli
