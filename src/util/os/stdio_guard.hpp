#pragma once

#include <verbline/detail/ref.hpp>

#include "util/os/fork_gate.hpp"

namespace verbline::detail {

/// While one exists, no new fd gets the number 0, 1 or 2. Those that are closed hold a placeholder
/// meanwhile, on which reads and writes fail with `EBADF` just as before. Put one round each call
/// that may open an fd. It leaves `errno` alone.
class StdioGuard : NonMovable {
 public:
  StdioGuard() noexcept;
  ~StdioGuard();

  /// For the child's fork handler: the parent's guards do not count there.
  static void reset_in_child() noexcept;

 private:
  ForkGeneration generation_;
};

}  // namespace verbline::detail
