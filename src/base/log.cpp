#include "base/log.hpp"

#include <cstdio>
#include <new>
#include <string>

namespace verbline::detail {

std::string_view to_string(LogLevel level) noexcept {
  switch (level) {
    case LogLevel::off:
      return "off";
    case LogLevel::error:
      return "error";
    case LogLevel::warning:
      return "warning";
    case LogLevel::info:
      return "info";
    case LogLevel::debug:
      break;
  }
  return "debug";
}

void Logger::emit(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  try {
    const std::string line =
        fmt::format("verbline {}: {}\n", to_string(level), fmt::vformat(format, args));
    static_cast<void>(std::fputs(line.c_str(), stderr));
  } catch (const std::bad_alloc&) {
    static_cast<void>(std::fputs("verbline: no memory for a log line\n", stderr));
  }
}

}  // namespace verbline::detail
