#pragma once

#include <verbline/detail/ref.hpp>

namespace verbline::detail {

/// Holds `fork` off while a thread of the library's works, so that a child finds no lock held and
/// no structure half changed. Never keep one while sleeping.
class NoFork : Pinned {
 public:
  NoFork() noexcept;
  ~NoFork();

  /// Call it before starting such a thread.
  static void prepare() noexcept;
};

}  // namespace verbline::detail
