#pragma once

#include <verbline/scope.hpp>

namespace verbline::detail {

/// A scope for the library's own tasks, which have a loop and no worker.
class LoopScope : public Scope {
 public:
  explicit LoopScope(Scheduler& loop) noexcept : Scope(loop) {}
};

}  // namespace verbline::detail
