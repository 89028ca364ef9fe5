#pragma once

#include <cstddef>
#include <cstdint>
#include <verbline/detail/list.hpp>

namespace verbline::detail {

struct Active;
struct Flushing;

/// A source of work that the loop polls in each iteration while the source is active. The loop
/// parks (stops polling) a poller that has been idle for long, and parks all pollers before it
/// sleeps. A parked poller costs nothing, but must have a `Watch` that activates it again.
///
/// None of these functions may run user code, or destroy a poller.
class Poller : public Hook<Active>, public Hook<Flushing> {
 public:
  virtual ~Poller() = default;

  /// Does a bounded amount of work, and returns zero if there was none.
  virtual std::size_t poll() = 0;

  /// Writes out the output that this iteration has buffered. Called once after each
  /// `Loop::request_flush`.
  virtual void flush() = 0;

  /// Requests a wake-up for new work. Returns true if `heavy_barrier` is needed before `try_park`.
  virtual bool prepare_to_park() = 0;

  /// Checks for work once more, and returns false if there is some. The next `poll` withdraws the
  /// request for a wake-up.
  virtual bool try_park() = 0;

  [[nodiscard]] bool is_active() const noexcept { return Hook<Active>::linked(); }

 protected:
  /// The cost of a poll that finds no work, where reading one cache line costs 1.
  std::uint32_t poll_cost_ = 1;

 private:
  friend class Loop;

  std::uint64_t last_busy_iteration_ = 0;
};

}  // namespace verbline::detail
