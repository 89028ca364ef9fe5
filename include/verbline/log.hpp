#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace verbline {

/// How much the library logs. Each level includes those before it.
enum class LogLevel : std::uint8_t { off, error, warning, info, debug };

std::string_view to_string(LogLevel level) noexcept;

/// Takes a context's log in place of standard error. A line is printable ASCII, whatever a peer has
/// sent, and has no newline.
///
/// It is called from inside the library, on the threads of workers and of their agents, perhaps at
/// once. So it must not use a worker or anything of a worker's, but for `signal` and `post`. If it
/// throws, the line goes to standard error.
using LogHook = std::function<void(LogLevel level, std::string_view line)>;

}  // namespace verbline
