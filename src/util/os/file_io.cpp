#include "util/os/file_io.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace verbline::detail {
namespace {

/// Whether to repeat a call that failed.
bool should_retry(int fd, short event) noexcept {
  if (errno != EAGAIN) {
    return errno == EINTR;
  }
  pollfd wanted{.fd = fd, .events = event, .revents = 0};
  return ::poll(&wanted, 1, -1) >= 0 || errno == EINTR;
}

}  // namespace

bool write_all(int fd, Bytes data) noexcept {
  while (!data.empty()) {
    const ssize_t count = ::write(fd, data.data(), data.size());
    if (count >= 0) {
      data = data.subspan(static_cast<std::size_t>(count));
    } else if (!should_retry(fd, POLLOUT)) {
      return false;
    }
  }
  return true;
}

std::optional<std::size_t> read_all(int fd, MutableBytes buffer) noexcept {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = ::read(fd, buffer.data() + filled, buffer.size() - filled);
    if (count == 0) {
      break;
    }
    if (count > 0) {
      filled += static_cast<std::size_t>(count);
    } else if (!should_retry(fd, POLLIN)) {
      return std::nullopt;
    }
  }
  return filled;
}

}  // namespace verbline::detail
