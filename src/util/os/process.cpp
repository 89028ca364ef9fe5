#include "util/os/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/close_range.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "util/codec.hpp"
#include "util/crypto.hpp"
#include "util/errors.hpp"
#include "util/os/thread.hpp"
#include "util/os/valgrind.hpp"
#include "util/text.hpp"

namespace verbline::detail {
namespace {

std::uint64_t namespace_id(const std::string& boot_id, const char* path) {
  struct stat status{};
  if (boot_id.empty() || ::stat(path, &status) != 0) {
    return 0;
  }
  const std::string name = fmt::format("{} {} {}", boot_id, status.st_dev, status.st_ino);
  const Digest digest = sha256(bytes_of(name));
  return Decoder(digest).number<std::uint64_t>();
}

struct ThreadId {
  ForkGeneration generation;
  pid_t id = ::gettid();
};

/// The rest of the line in `text` that follows `marker`.
std::string line_after(std::string_view text, std::string_view marker) {
  const std::size_t found = text.find(marker);
  if (found == std::string_view::npos) {
    return {};
  }
  text.remove_prefix(found + marker.size());
  return std::string(text.substr(0, text.find('\n')));
}

/// `read_small_file` for a process that has run out of fds. A new thread with its own empty fd
/// table opens the file. That thread makes raw system calls, since its fd numbers mean nothing to
/// other threads or to a sanitizer.
std::string read_with_own_fd_table(const std::string& path) {
  std::string text(4096, '\0');
  long got = -1;
  int cause = EMFILE;
  try {
    Thread("verbline-proc", [&] {
      if (::syscall(SYS_close_range, 0U, ~0U, CLOSE_RANGE_UNSHARE) == 0) {
        const long fd = ::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_CLOEXEC);
        got = fd < 0 ? fd : ::syscall(SYS_read, fd, text.data(), text.size());
        cause = errno;
      }
    }).join();
  } catch (const Error&) {
    cause = EMFILE;
  }
  text.resize(static_cast<std::size_t>(std::max(got, 0L)));
  errno = cause;
  return text;
}

/// Reads a /proc or cgroup file. On a failure the result is empty, and `errno` is set.
std::string read_state(const std::string& path) {
  errno = 0;
  std::string text = read_small_file(path);
  return text.empty() && errno == EMFILE ? read_with_own_fd_table(path) : text;
}

bool file_contains(const std::string& path, std::string_view wanted) {
  return read_state(path).find(wanted) != std::string::npos;
}

}  // namespace

pid_t this_thread_id() noexcept {
  static thread_local ThreadId cached;
  if (cached.generation.forked()) [[unlikely]] {
    cached = {};
  }
  return cached.id;
}

NamespaceIds NamespaceIds::here() {
  const std::string boot_id = read_small_file("/proc/sys/kernel/random/boot_id");
  return {.network_id = namespace_id(boot_id, "/proc/thread-self/ns/net"),
          .pid_space_id = namespace_id(boot_id, "/proc/thread-self/ns/pid")};
}

std::shared_ptr<const Process> Process::open(pid_t pid) {
  // Valgrind 3.19 lacks `pidfd_open`, and prints a warning for each attempt.
  if (is_under_memcheck()) {
    errno = ENOSYS;
    return nullptr;
  }
  Fd pidfd = Fd::open([&] { return static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)); });
  return pidfd ? std::make_shared<Process>(pid, std::move(pidfd)) : nullptr;
}

bool Process::has_exited() const noexcept {
  pollfd watch{.fd = pidfd_.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) > 0;
}

bool Process::is_observable() const {
  // A /proc that was mounted for another pid namespace shows different processes under these pids.
  return read_small_file("/proc/self/stat").starts_with(fmt::format("{} ", ::getpid())) &&
         !read_small_file(fmt::format("/proc/{0}/task/{0}/stat", pid_)).empty();
}

std::string Process::thread_file(pid_t thread, const char* name) const {
  return read_state(fmt::format("/proc/{}/task/{}/{}", pid_, thread, name));
}

bool Process::is_blocked(pid_t thread) const {
  // The state in `stat` is not enough: it changes before the thread leaves its CPU, and may change
  // back without the thread ever leaving.
  const std::string waits_in = thread_file(thread, "wchan");
  return !waits_in.empty() && waits_in != "0";
}

bool Process::is_halted(pid_t thread) const {
  const std::string stat = thread_file(thread, "stat");
  if (stat.empty()) {
    return errno == ENOENT || errno == ESRCH || has_exited();
  }
  // The state follows the command's name, which may itself contain a parenthesis.
  const std::size_t at = stat.rfind(") ");
  const char state = at == std::string::npos ? '?' : stat[at + 2];
  if (std::string_view("TtZX").find(state) != std::string_view::npos) {
    return true;
  }
  return has_exited() || (state != 'R' && is_frozen(thread));
}

bool Process::is_frozen(pid_t thread) const {
  // `wchan` works without access to the thread's cgroup, but not every kernel gives function names.
  const std::string waits_in = thread_file(thread, "wchan");
  if (waits_in.starts_with("do_freezer_trap") || waits_in.starts_with("__refrigerator")) {
    return true;
  }
  const std::string groups = fmt::format("\n{}", thread_file(thread, "cgroup"));
  if (const std::string group = line_after(groups, "\n0::"); !group.empty()) {
    for (const char* root : {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}) {
      if (file_contains(root + group + "/cgroup.events", "frozen 1")) {
        return true;
      }
    }
  }
  const std::string group = line_after(groups, ":freezer:");
  return !group.empty() &&
         file_contains("/sys/fs/cgroup/freezer" + group + "/freezer.state", "FROZEN");
}

}  // namespace verbline::detail
