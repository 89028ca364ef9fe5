#include "support/system.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>

// NOLINTNEXTLINE(readability-identifier-naming): g++ 12 has no header for it.
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();

namespace verbline::test {
namespace {

std::set<std::string> names_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

}  // namespace

bool is_readable(int fd, std::chrono::milliseconds limit) {
  pollfd watch{.fd = fd, .events = POLLIN, .revents = 0};
  return checked(::poll(&watch, 1, static_cast<int>(limit.count())), "poll") > 0;
}

std::set<int> open_fds() {
  std::set<int> fds;
  for (const std::string& name : names_in("/proc/self/fd")) {
    // The listing includes the fd through which it was read.
    if (const int fd = std::stoi(name); ::fcntl(fd, F_GETFD) >= 0) {
      fds.insert(fd);
    }
  }
  return fds;
}

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

std::size_t heap_bytes() {
#if defined(VERBLINE_TEST_ASAN) || defined(VERBLINE_TEST_TSAN)
  return __sanitizer_get_current_allocated_bytes();
#else
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
#endif
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  std::ofstream(path, std::ios::binary) << text;
}

void forbid_system_calls(const std::vector<long>& numbers, int error) {
  std::vector<sock_filter> rules{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)}};
  for (const long number : numbers) {
    rules.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, static_cast<std::uint32_t>(number)});
    rules.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error)});
  }
  rules.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW});
  const sock_fprog program{static_cast<unsigned short>(rules.size()), rules.data()};
  checked(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "PR_SET_NO_NEW_PRIVS");
  checked(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "PR_SET_SECCOMP");
}

bool become_nobody() {
  constexpr uid_t nobody = 65534;
  if (::geteuid() != 0) {
    return false;
  }
  checked(::setresgid(nobody, nobody, nobody), "setresgid");
  checked(::setresuid(nobody, nobody, nobody), "setresuid");
  // As if it had been started as that user. The change also clears the signal.
  ::prctl(PR_SET_DUMPABLE, 1);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  return true;
}

bool enter_namespaces(int kinds) {
  const std::string user = "0 " + std::to_string(::geteuid()) + " 1";
  const std::string group = "0 " + std::to_string(::getegid()) + " 1";
  if ((kinds & CLONE_NEWUSER) != 0 || ::unshare(kinds) != 0) {
    if (::unshare(kinds | CLONE_NEWUSER) != 0) {
      return false;
    }
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user);
    write_file("/proc/self/gid_map", group);
  }
  // So that its mounts are its own.
  return (kinds & CLONE_NEWNS) == 0 ||
         ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

Usage::Usage() {
  cpu_time_ += cpu_time();
  sleeps_ += sleeps();
}

std::chrono::nanoseconds Usage::cpu_time() const {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec) - cpu_time_;
}

long Usage::sleeps() const {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw - sleeps_;
}

// NOLINTBEGIN(concurrency-mt-unsafe)
ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* old = std::getenv(name)) {
    old_ = old;
  }
  ::setenv(name, value, 1);
}

ScopedVariable::~ScopedVariable() {
  if (old_) {
    ::setenv(name_, old_->c_str(), 1);
  } else {
    ::unsetenv(name_);
  }
}
// NOLINTEND(concurrency-mt-unsafe)

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "verbline-test-XXXXXX";
  checked(::mkdtemp(name.data()) != nullptr ? 0 : -1, "mkdtemp");
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::set<std::string> ScratchFolder::names() const { return names_in(path_); }

}  // namespace verbline::test
