#include <fcntl.h>
#include <sys/stat.h>

#include <verbline/fd.hpp>

#include "runtime/fd_wait.hpp"
#include "util/errors.hpp"

namespace verbline {
namespace {

/// This does not use `Fd::open`: if `fd` is a closed standard fd, its `StdioGuard` would put a
/// placeholder there, and the placeholder would be duplicated.
detail::Fd duplicate(int fd) noexcept {
  const detail::NoFork no_fork(detail::NoFork::During::resource_change);
  return detail::Fd(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

Task<> until(const char* operation, int fd, std::uint32_t events) {
  detail::Loop* loop = co_await detail::own_loop();
  // A regular file is always ready. Do not duplicate its fd, because closing the duplicate would
  // release the application's POSIX locks on the file.
  if (struct stat status{}; ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) {
    co_return;
  }
  // An epoll set accepts each fd only once, but treats a duplicate as a different fd.
  const detail::Fd copy = duplicate(fd);
  if (!copy) {
    throw detail::system_error(fmt::format("{} of the file descriptor {}", operation, fd));
  }
  try {
    co_await Awaitable<detail::FdWait>(std::in_place, *loop, copy.get(), events, operation);
  } catch (const Error& error) {
    // epoll refuses a file that is always ready with EPERM.
    if (error.code() != std::errc::operation_not_permitted) {
      throw;
    }
  }
}

}  // namespace

Task<> until_readable(int fd) { return until("until_readable", fd, EPOLLIN); }

Task<> until_writable(int fd) { return until("until_writable", fd, EPOLLOUT); }

}  // namespace verbline
