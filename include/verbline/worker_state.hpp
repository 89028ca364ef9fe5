#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace verbline {

/// A worker cycles through these states in order, but may skip `running`.
enum class WorkerState : std::uint8_t {
  idle,      ///< No connections, ports or progress thread. Tasks and timers still run.
  starting,  ///< The worker can be used, and is being set up.
  running,
  stopping,  ///< Operations in flight have failed, and their tasks have not run yet.
};

std::string_view to_string(WorkerState state) noexcept;
std::ostream& operator<<(std::ostream& out, WorkerState state);

}  // namespace verbline
