#include "util/os/stdio_guard.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <utility>

namespace verbline::detail {
namespace {

constinit std::mutex placeholders_mutex;
constinit unsigned guard_count = 0;
constinit std::array<bool, STDERR_FILENO + 1> is_placeholder{};

void open_placeholders() noexcept {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) >= 0) {
      continue;
    }
    // `open` returns the lowest free number, which is not `fd` if another thread has intervened.
    const int opened = ::open("/", O_PATH | O_CLOEXEC);
    if (opened > STDERR_FILENO) {
      ::close(opened);
    } else if (opened >= 0) {
      is_placeholder[static_cast<std::size_t>(opened)] = true;
    }
  }
}

void close_placeholders() noexcept {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (!std::exchange(is_placeholder[static_cast<std::size_t>(fd)], false)) {
      continue;
    }
    // The application may have replaced the placeholder with its own file in the meantime.
    if (const int flags = ::fcntl(fd, F_GETFL); flags >= 0 && (flags & O_PATH) != 0) {
      ::close(fd);
    }
  }
}

template <class Change>
void change_placeholders(const Change& change) noexcept {
  const int saved = errno;
  const NoFork no_fork(NoFork::During::resource_change);
  const std::lock_guard lock(placeholders_mutex);
  change();
  errno = saved;
}

}  // namespace

StdioGuard::StdioGuard() noexcept {
  change_placeholders([] {
    ++guard_count;
    open_placeholders();
  });
}

StdioGuard::~StdioGuard() {
  change_placeholders([this] {
    if (!generation_.forked() && --guard_count == 0) {
      close_placeholders();
    }
  });
}

void StdioGuard::reset_in_child() noexcept {
  guard_count = 0;
  close_placeholders();
}

}  // namespace verbline::detail
