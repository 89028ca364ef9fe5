#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace verbline {

/// A worker goes round these in order, but may skip `running`.
enum class WorkerState : std::uint8_t {
  idle,      ///< It has no connections, ports or thread. Tasks and timers still run.
  starting,  ///< It can be used, and is being set up.
  running,
  stopping,  ///< What was in flight has failed, and the tasks that awaited it have yet to run.
};

std::string_view to_string(WorkerState state) noexcept;
std::ostream& operator<<(std::ostream& out, WorkerState state);

}  // namespace verbline
