#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/detail/list.hpp>

namespace verbline::detail {

struct Active;
struct Flushing;

/// A source of work that the loop polls in each turn while it is active. The loop parks one that
/// has been idle for long, and parks all before it sleeps. A parked poller costs nothing; it must
/// have a `Watch` that activates it again.
///
/// None of these functions runs user code, or destroys a poller.
class Poller : public Hook<Active>, public Hook<Flushing> {
 public:
  virtual ~Poller() = default;

  /// Does a bounded amount of work, and returns zero if there was none.
  virtual std::size_t poll() = 0;

  /// Writes out what this turn has gathered. Called once after each `Loop::request_flush`.
  virtual void flush() = 0;

  /// Asks for a wake-up. Returns true if a heavy barrier must come before `try_park`.
  virtual bool prepare_to_park() = 0;

  /// Looks for work once more, and returns false if there is some. The next poll withdraws the
  /// request.
  virtual bool try_park() = 0;

  [[nodiscard]] bool is_active() const noexcept { return Hook<Active>::linked(); }

 protected:
  /// What a fruitless poll costs, where a look at a cache line is 1.
  std::uint32_t poll_cost_ = 1;

 private:
  friend class Loop;

  std::uint64_t last_busy_turn_ = 0;
};

}  // namespace verbline::detail
