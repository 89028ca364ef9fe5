#pragma once

#include <verbline/detail/ref.hpp>

#include "util/os/fork_gate.hpp"

namespace verbline::detail {

/// While a guard exists, no new fd gets the number 0, 1 or 2. Each standard fd that is closed is
/// occupied by a placeholder, on which reads and writes still fail with `EBADF`. Put a guard around
/// each call that may open an fd. The guard preserves `errno`.
class StdioGuard : NonMovable {
 public:
  StdioGuard() noexcept;
  ~StdioGuard();

  /// For the child's fork handler: forgets the parent's guards, and closes their placeholders.
  static void reset_in_child() noexcept;

 private:
  ForkGeneration generation_;
};

}  // namespace verbline::detail
