#include "util/log.hpp"

#include <cstdio>
#include <new>
#include <string>
#include <utility>

#include "util/errors.hpp"

namespace verbline {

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

namespace detail {
namespace {

bool try_hook(const LogHook& hook, LogLevel level, std::string_view line) noexcept {
  try {
    hook(level, line);
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

Logger::Logger(LogLevel level, LogHook hook)
    : level_(level), hook_(hook ? std::make_shared<const LogHook>(std::move(hook)) : nullptr) {}

void Logger::emit(LogLevel level, fmt::string_view format, fmt::format_args args) const noexcept {
  constexpr std::size_t max_line = 4096;
  try {
    const std::string line = printable(fmt::vformat(format, args), max_line);
    if (hook_ == nullptr || !try_hook(*hook_, level, line)) {
      const std::string whole = fmt::format("verbline {}: {}\n", to_string(level), line);
      static_cast<void>(std::fputs(whole.c_str(), stderr));
    }
  } catch (const std::bad_alloc&) {
    static_cast<void>(std::fputs("verbline: no memory for a log line\n", stderr));
  }
}

}  // namespace detail
}  // namespace verbline
