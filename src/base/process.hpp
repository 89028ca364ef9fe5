#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstdint>
#include <memory>

#include "base/fd.hpp"

namespace verbline::detail {

/// Where a process runs. Two processes with equal nonzero ids share that namespace of one running
/// kernel. Zero means unknown.
struct Place {
  static Place here();

  std::uint64_t network_id = 0;
  std::uint64_t pid_space_id = 0;
};

constexpr bool same_id(std::uint64_t left, std::uint64_t right) noexcept {
  return left != 0 && left == right;
}

/// Remembers which process made an object. In a forked child the object's sockets, epoll set and
/// shared memory are still the parent's, so its destructor must only let go of them.
class Origin {
 public:
  Origin() noexcept;

  [[nodiscard]] bool forked() const noexcept { return depth_ != fork_depth; }

 private:
  /// How many forks lie between this process and the first that made an `Origin`.
  static inline unsigned fork_depth = 0;

  unsigned depth_ = fork_depth;
};

/// `gettid`, without the system call.
pid_t this_thread_id() noexcept;

/// Another process on this host, or this one.
class Process {
 public:
  /// Null, with `errno` set, if it cannot be watched.
  static std::shared_ptr<const Process> open(pid_t pid);

  Process(pid_t pid, Fd pidfd) noexcept : pid_(pid), pidfd_(std::move(pidfd)) {}

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

  /// Becomes readable when the process ends.
  [[nodiscard]] int exit_fd() const noexcept { return pidfd_.get(); }
  [[nodiscard]] bool has_exited() const noexcept;

  /// Whether `is_halted` can see this process's threads.
  [[nodiscard]] bool is_observable() const;

  /// Whether the thread is stopped, frozen or gone, and so is inside no system call.
  [[nodiscard]] bool is_halted(pid_t thread) const;

 private:
  [[nodiscard]] bool is_frozen(pid_t thread) const;

  pid_t pid_;
  Fd pidfd_;
};

}  // namespace verbline::detail
