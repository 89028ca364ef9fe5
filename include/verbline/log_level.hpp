#pragma once

#include <cstdint>

namespace verbline {

/// How much the library writes to standard error. Each level includes those before it.
enum class LogLevel : std::uint8_t { off, error, warning, info, debug };

}  // namespace verbline
