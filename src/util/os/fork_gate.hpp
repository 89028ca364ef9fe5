#pragma once

#include <cstdint>
#include <verbline/detail/ref.hpp>

namespace verbline::detail {

/// Remembers which process made an object. In a forked child the object's sockets, epoll set and
/// shared memory are the parent's, so its destructor must not act on them.
class ForkGeneration {
 public:
  [[nodiscard]] bool forked() const noexcept { return depth_ != fork_depth; }

 private:
  friend class NoFork;

  /// How many forks lie between this process and the one that loaded the library.
  static unsigned fork_depth;

  unsigned depth_ = fork_depth;
};

/// Holds `fork` off, so that a child finds no lock held and no structure half changed. These nest.
/// Never keep one while sleeping.
class NoFork : NonMovable {
 public:
  /// `fork` waits for these in this order.
  enum class During : std::uint8_t {
    /// A step of one of the library's threads, which may wait for any other thread.
    thread_step,
    /// Opening or closing an fd or a mapping, which waits for no thread outside this stage.
    resource_change,
  };

  explicit NoFork(During stage) noexcept;
  ~NoFork();

  /// Call it before starting a thread that holds `thread_step`.
  static void expect_thread_steps() noexcept;

 private:
  [[gnu::constructor(101)]] static void install_handlers() noexcept;

  During stage_;
};

}  // namespace verbline::detail
