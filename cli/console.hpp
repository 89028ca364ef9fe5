#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common.hpp"

namespace cli {

/// Writes a result to standard output at once, ending it with a newline. Throws if it cannot.
void print(std::string_view text);

/// Writes a message to standard error. Control characters are escaped, so it is always one line.
void report(std::string_view message) noexcept;

/// Formats a size, for example "512 bytes" or "1.5 MiB".
std::string format_size(std::uint64_t bytes);

/// Formats a transfer, for example "1 GiB in 0.52 s (2.06 GB/s)".
std::string format_speed(std::uint64_t bytes, Seconds elapsed);

/// A progress bar on standard error, if that is a terminal. The destructor erases the bar.
class ProgressBar {
 public:
  explicit ProgressBar(std::optional<std::uint64_t> total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(std::uint64_t done);

 private:
  std::optional<std::uint64_t> total_;
  Clock::time_point next_draw_;
  bool on_terminal_;
};

}  // namespace cli
