#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>
#include <verbline/log_level.hpp>

namespace verbline::detail {

std::string_view to_string(LogLevel level) noexcept;

/// Writes lines to standard error.
class Logger {
 public:
  explicit Logger(LogLevel level = LogLevel::warning) noexcept : level_(level) {}

  template <class... Args>
  void write(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const noexcept {
    if (level <= level_) {
      emit(level, format, fmt::make_format_args(args...));
    }
  }

 private:
  static void emit(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept;

  LogLevel level_;
};

}  // namespace verbline::detail
