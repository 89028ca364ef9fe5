#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace verbline {

/// How much the library logs. Each level includes those before it.
enum class LogLevel : std::uint8_t { off, error, warning, info, debug };

std::string_view to_string(LogLevel level) noexcept;

/// Receives a context's log lines instead of standard error. A line is printable ASCII, whatever a
/// peer has sent, and has no newline.
///
/// The hook is called from inside the library, on the threads of workers and on their progress
/// threads, possibly concurrently. It must therefore not use a worker or any object of a worker,
/// except for `Worker::signal` and `Worker::post`. If the hook throws, the line goes to standard
/// error.
using LogHook = std::function<void(LogLevel level, std::string_view line)>;

}  // namespace verbline
