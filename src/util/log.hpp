#pragma once

#include <fmt/format.h>

#include <memory>
#include <verbline/log.hpp>

namespace verbline::detail {

/// Writes lines to a hook, or else to standard error. Copies share the hook.
class Logger {
 public:
  explicit Logger(LogLevel level = LogLevel::warning, LogHook hook = {});

  template <class... Args>
  void write(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const noexcept {
    if (level <= level_) {
#if FMT_VERSION >= 100000
      emit(level, format.get(), fmt::make_format_args(args...));
#else
      emit(level, format, fmt::make_format_args(args...));
#endif
    }
  }

 private:
  void emit(LogLevel level, fmt::string_view format, fmt::format_args args) const noexcept;

  LogLevel level_;
  std::shared_ptr<const LogHook> hook_;
};

}  // namespace verbline::detail
