#include "util/os/fd.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <new>

namespace verbline::detail {

Fd::Fd(int fd) noexcept : fd_(fd) {
  if (fd >= 0 && fd <= STDERR_FILENO) {
    fd_ = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(fd);
    if (fd_ < 0) {
      errno = EMFILE;
    }
  }
  try {
    on_fork_ = CloseOnFork(fd_);
  } catch (const std::bad_alloc&) {
    ::close(std::exchange(fd_, -1));
    errno = ENOMEM;
  }
}

int Fd::get() const noexcept { return on_fork_.has_closed() ? -1 : fd_; }

void Fd::close() noexcept {
  const int saved = errno;
  const NoFork no_fork(NoFork::During::resource_change);
  on_fork_ = CloseOnFork();
  ::close(fd_);
  errno = saved;
}

Fd accept_from(const Fd& listener) noexcept {
  return Fd::open(
      [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

}  // namespace verbline::detail
