#pragma once

#include <unistd.h>

#include <cstddef>
#include <utility>

#include "util/os/close_on_fork.hpp"
#include "util/os/fork_gate.hpp"
#include "util/os/stdio_guard.hpp"

namespace verbline::detail {

/// Owns a file descriptor, which is never 0, 1 or 2. In a forked child the descriptor is closed,
/// this object is empty, and `get` returns -1, so a system call on it cannot affect the parent.
class Fd {
 public:
  Fd() = default;

  /// Takes ownership of `fd`, and renumbers it if it is 0, 1 or 2. The object is empty if `fd` is
  /// negative, or, with `errno` set, if this fails. Prefer `open`, which also protects the time
  /// between the system call and this constructor.
  explicit Fd(int fd) noexcept;

  /// Owns what `call` returns: a new fd, or -1 with `errno` set. `fork` waits for the call, so it
  /// must not block.
  template <class Call>
  static Fd open(const Call& call) noexcept {
    const NoFork no_fork(NoFork::During::resource_change);
    const StdioGuard guard;
    return Fd(call());
  }

  Fd(Fd&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), on_fork_(std::move(other.on_fork_)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(on_fork_, other.on_fork_);
    return *this;
  }
  Fd(const Fd&) = delete;
  /// It preserves `errno`.
  ~Fd() {
    if (*this) {
      close();
    }
  }

  explicit operator bool() const noexcept { return fd_ >= 0 && !on_fork_.has_closed(); }
  [[nodiscard]] int get() const noexcept;

  /// Keeps the descriptor open in forked children.
  void keep_on_fork() noexcept { on_fork_ = CloseOnFork(); }

 private:
  void close() noexcept;

  int fd_ = -1;
  CloseOnFork on_fork_;
};

/// Accepts a connection from a non-blocking listening socket. On a failure the result is empty, and
/// `errno` is set.
Fd accept_from(const Fd& listener) noexcept;

/// Makes an eventfd with `EFD_CLOEXEC` and `flags`. Throws if that fails.
Fd open_eventfd(int flags = 0);

/// How many file descriptors the process may have open (`ulimit -n`).
std::size_t fd_limit() noexcept;

/// Returns whether `count` more file descriptors can be opened. If they cannot, and the soft limit
/// is still the usual default of 1,024, this raises the limit first. A limit that someone has
/// chosen is left alone.
bool make_room_for_fds(std::size_t count) noexcept;

}  // namespace verbline::detail
