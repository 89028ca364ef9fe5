#include "util/os/fd.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <new>
#include <span>

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

/// The kernel hands out the lowest free number, so the search starts at the highest, and is short
/// unless the table is nearly full.
bool has_free_fds(std::size_t count) noexcept {
  std::array<pollfd, 64> buffer{};
  for (std::size_t end = fd_limit(); count != 0 && end != 0;) {
    const std::span probes(buffer.data(), std::min(buffer.size(), end));
    for (pollfd& probe : probes) {
      probe = {.fd = static_cast<int>(--end), .events = 0, .revents = 0};
    }
    if (::poll(probes.data(), probes.size(), 0) < 0) {
      return true;
    }
    const auto free = std::ranges::count(probes, POLLNVAL, &pollfd::revents);
    count -= std::min(count, static_cast<std::size_t>(free));
  }
  return count == 0;
}

}  // namespace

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

Fd open_eventfd(int flags) {
  Fd fd = Fd::open([flags] { return ::eventfd(0, EFD_CLOEXEC | flags); });
  if (!fd) {
    throw system_error("eventfd");
  }
  return fd;
}

std::size_t fd_limit() noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur, INT_MAX);
}

bool make_room_for_fds(std::size_t count) noexcept {
  constexpr rlim_t default_limit = 1024;
  constexpr rlim_t raised_limit = 65536;
  if (has_free_fds(count)) {
    return true;
  }
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur != default_limit) {
    return false;
  }
  limit.rlim_cur = std::min(limit.rlim_max, raised_limit);
  return limit.rlim_cur > default_limit && ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

}  // namespace verbline::detail
