#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

// What tests ask of the operating system.

#if defined(__SANITIZE_ADDRESS__)
#define VERBLINE_TEST_ASAN
#elif defined(__SANITIZE_THREAD__)
#define VERBLINE_TEST_TSAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define VERBLINE_TEST_ASAN
#elif __has_feature(thread_sanitizer)
#define VERBLINE_TEST_TSAN
#endif
#endif

namespace verbline::test {

/// The result of a system call. Throws if that is a failure.
template <class T>
T checked(T result, const char* what) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), what);
  }
  return result;
}

bool is_readable(int fd, std::chrono::milliseconds limit = {});

std::set<int> open_fds();
std::size_t resident_bytes();
/// What has been allocated and not freed, as the allocator or the sanitizer counts it.
std::size_t heap_bytes();
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view text);

/// Makes these system calls fail with `error` in this thread, for good, as a container's seccomp
/// profile does. Call it in a `PeerProcess`.
void forbid_system_calls(const std::vector<long>& numbers, int error);

/// Becomes the user `nobody`, for good, or returns false if it is not root.
bool become_nobody();

/// Enters new namespaces, such as `CLONE_NEWNET`, in a `PeerProcess` of one thread. If it is not
/// root it becomes that in a user namespace of its own. Returns false if it may not.
bool enter_namespaces(int kinds);

/// Measures what this thread uses from now on.
class Usage {
 public:
  Usage();

  [[nodiscard]] std::chrono::nanoseconds cpu_time() const;
  /// How often it has gone to sleep.
  [[nodiscard]] long sleeps() const;

 private:
  std::chrono::nanoseconds cpu_time_{};
  long sleeps_ = 0;
};

/// Sets an environment variable for a while. No other thread may be running.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// A new, empty folder, which is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::set<std::string> names() const;

 private:
  std::filesystem::path path_;
};

}  // namespace verbline::test
