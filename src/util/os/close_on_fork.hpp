#pragma once

#include <cstdint>
#include <utility>
#include <verbline/bytes.hpp>

#include "util/os/fork_gate.hpp"

// Linux has no close-on-fork flag, so the library lists the fds and the shared mappings that a
// forked child must not keep. Hold a `NoFork` for `resource_change` from the creation of such a
// resource until it is on the list, and from its removal from the list until it is released.

namespace verbline::detail {

/// What happens to an fd or a shared mapping in a forked child.
enum class InChild : std::uint8_t { dropped, kept };

/// Lists an fd to be closed in a forked child. This object does not own the fd, and must be
/// destroyed before the fd is closed.
class CloseOnFork {
 public:
  CloseOnFork() = default;
  /// Ignores negative and standard fds. Throws `std::bad_alloc`.
  explicit CloseOnFork(int fd);
  CloseOnFork(CloseOnFork&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), generation_(other.generation_) {}
  CloseOnFork& operator=(CloseOnFork other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(generation_, other.generation_);
    return *this;
  }
  CloseOnFork(const CloseOnFork&) = delete;
  ~CloseOnFork();

  /// Whether this is a forked child, in which the fd has been closed.
  [[nodiscard]] bool has_closed() const noexcept { return generation_.forked() && fd_ >= 0; }

 private:
  int fd_ = -1;
  ForkGeneration generation_;
};

/// Lists a mapping to be replaced with private zeroed memory in a forked child. The addresses stay
/// mapped, so the child can still destroy the objects that point to them.
void replace_on_fork(MutableBytes mapping);
void cancel_replace_on_fork(MutableBytes mapping) noexcept;

/// Closes the listed fds and replaces the listed mappings. The child's fork handler calls it.
void drop_parents_resources() noexcept;

}  // namespace verbline::detail
