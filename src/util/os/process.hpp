#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string>

#include "util/os/fd.hpp"
#include "util/os/fork_gate.hpp"

namespace verbline::detail {

/// Identifies the network and pid namespaces of a process. Two processes with equal nonzero ids are
/// in the same namespace of the same running kernel. Zero means unknown.
struct NamespaceIds {
  static NamespaceIds here();

  std::uint64_t network_id = 0;
  std::uint64_t pid_space_id = 0;
};

constexpr bool same_id(std::uint64_t left, std::uint64_t right) noexcept {
  return left != 0 && left == right;
}

/// `gettid`, cached so that it makes no system call.
pid_t this_thread_id() noexcept;

/// Observes a process on this host, which may be this process, through a pidfd and /proc.
class Process {
 public:
  /// Returns null, with `errno` set, if no pidfd can be opened for the process.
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

  /// Whether the thread is known to be off its CPU, because it sleeps or is stopped. Not every
  /// kernel reports this.
  [[nodiscard]] bool is_blocked(pid_t thread) const;

 private:
  [[nodiscard]] bool is_frozen(pid_t thread) const;
  [[nodiscard]] std::string thread_file(pid_t thread, const char* name) const;

  pid_t pid_;
  Fd pidfd_;
};

}  // namespace verbline::detail
