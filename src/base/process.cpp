#include "base/process.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>

#include "base/codec.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"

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
  Origin origin;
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

bool file_contains(const std::string& path, std::string_view words) {
  return read_small_file(path).find(words) != std::string::npos;
}

}  // namespace

Origin::Origin() noexcept {
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
}

pid_t this_thread_id() noexcept {
  static thread_local ThreadId cached;
  if (cached.origin.forked()) [[unlikely]] {
    cached = {};
  }
  return cached.id;
}

Place Place::here() {
  const std::string boot_id = read_small_file("/proc/sys/kernel/random/boot_id");
  return {.network_id = namespace_id(boot_id, "/proc/thread-self/ns/net"),
          .pid_space_id = namespace_id(boot_id, "/proc/thread-self/ns/pid")};
}

std::shared_ptr<const Process> Process::open(pid_t pid) {
  Fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  return pidfd ? std::make_shared<Process>(pid, std::move(pidfd)) : nullptr;
}

bool Process::has_exited() const noexcept {
  pollfd watch{.fd = pidfd_.get(), .events = POLLIN, .revents = 0};
  return ::poll(&watch, 1, 0) > 0;
}

bool Process::is_observable() const {
  // A /proc that was mounted for another pid namespace shows other processes under these numbers.
  return read_small_file("/proc/self/stat").starts_with(fmt::format("{} ", ::getpid())) &&
         !read_small_file(fmt::format("/proc/{0}/task/{0}/stat", pid_)).empty();
}

bool Process::is_halted(pid_t thread) const {
  const std::string stat = read_small_file(fmt::format("/proc/{}/task/{}/stat", pid_, thread));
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
  // This needs no view of the thread's cgroup, but not every kernel names its functions.
  const std::string waits_in = read_small_file(fmt::format("/proc/{}/task/{}/wchan", pid_, thread));
  if (waits_in.starts_with("do_freezer_trap") || waits_in.starts_with("__refrigerator")) {
    return true;
  }
  const std::string groups =
      fmt::format("\n{}", read_small_file(fmt::format("/proc/{}/task/{}/cgroup", pid_, thread)));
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
