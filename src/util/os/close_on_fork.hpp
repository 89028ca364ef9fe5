#pragma once

#include <cstdint>
#include <utility>
#include <verbline/bytes.hpp>

#include "util/os/fork_gate.hpp"

// Linux has no close-on-fork flag, so the library lists the fds and the shared mappings that a
// forked child must not keep. Hold a `NoFork` for `resource_change` from creating such a resource
// until it is listed, and from taking it off the list until it is gone.

namespace verbline::detail {

/// What becomes of an fd or a shared mapping in a forked child.
enum class InChild : std::uint8_t { dropped, kept };

/// Has a forked child close an fd, which this does not own. Destroy it before the fd is closed.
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

/// Has a forked child replace a mapping with private zeros. The addresses stay taken, so the child
/// can destroy what points to them.
void replace_on_fork(MutableBytes mapping);
void cancel_replace_on_fork(MutableBytes mapping) noexcept;

/// For the child's fork handler.
void drop_parents_resources() noexcept;

}  // namespace verbline::detail
