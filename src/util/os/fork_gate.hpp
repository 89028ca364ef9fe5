#pragma once

#include <cstdint>
#include <verbline/detail/ref.hpp>

namespace verbline::detail {

/// Detects that an object was created before a `fork`, and is now used in the child. The object's
/// connections and shared memory then belong to the parent, so its destructor must not act on them.
/// Code that acts only through an `Fd`, an `EventSet` or a `Thread` needs no such check.
class ForkGeneration {
 public:
  [[nodiscard]] bool forked() const noexcept { return depth_ != fork_depth; }

 private:
  friend class NoFork;

  /// The number of forks between the process that loaded the library and this process.
  static unsigned fork_depth;

  unsigned depth_ = fork_depth;
};

/// Makes `fork` wait while this object exists, so that a child finds no lock held and no data
/// structure half changed. These guards may be nested. Never hold one while sleeping.
class NoFork : NonMovable {
 public:
  /// The kinds of guarded section. `fork` waits for them in this order.
  enum class During : std::uint8_t {
    /// One step of a library thread. It may wait for any other thread.
    thread_step,
    /// Opening or closing an fd or a mapping. It may wait only for threads in this same stage.
    resource_change,
  };

  explicit NoFork(During stage) noexcept;
  ~NoFork();

  /// Installs the fork handlers for `thread_step`. Call it before starting a thread that uses that
  /// stage.
  static void expect_thread_steps() noexcept;

 private:
  [[gnu::constructor(101)]] static void install_handlers() noexcept;

  During stage_;
};

}  // namespace verbline::detail
