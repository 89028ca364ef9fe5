#include "console.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "util/os/file_io.hpp"

namespace cli {
namespace {

constexpr std::string_view wipe_line = "\r\033[K";

/// A failure to write to standard error is ignored, because it cannot be reported.
void to_standard_error(std::string_view text) {
  static_cast<void>(util::write_all(STDERR_FILENO, vl::bytes_of(text)));
}

}  // namespace

void print(std::string_view text) {
  const std::string line = fmt::format("{}{}", text, text.ends_with('\n') ? "" : "\n");
  if (!util::write_all(STDOUT_FILENO, vl::bytes_of(line))) {
    fail_errno("cannot write to standard output");
  }
}

void report(std::string_view message) noexcept {
  std::string line = "verbline: ";
  for (const char letter : message) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < ' ' || code == 0x7f) {
      line += fmt::format("\\x{:02x}", code);
    } else {
      line += letter;
    }
  }
  to_standard_error(line + '\n');
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < kibibyte) {
    return fmt::format("{} byte{}", bytes, bytes == 1 ? "" : "s");
  }
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / kibibyte;
  std::size_t unit = 0;
  for (; value >= kibibyte; value /= kibibyte) {
    ++unit;
  }
  return fmt::format("{:.4g} {}", value, units.at(unit));
}

std::string format_speed(std::uint64_t bytes, Seconds elapsed) {
  return fmt::format("{} in {:.3f} s ({:.2f} GB/s)", format_size(bytes), elapsed.count(),
                     static_cast<double>(bytes) / elapsed.count() / 1e9);
}

ProgressBar::ProgressBar(std::optional<std::uint64_t> total)
    : total_(total), on_terminal_(::isatty(STDERR_FILENO) == 1) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_) {
    to_standard_error(wipe_line);
  }
}

void ProgressBar::show(std::uint64_t done) {
  if (!on_terminal_ || Clock::now() < next_draw_) {
    return;
  }
  next_draw_ = Clock::now() + std::chrono::milliseconds(100);
  std::string text = format_size(done);
  if (total_.value_or(0) > 0) {
    constexpr std::size_t width = 30;
    const std::string bar(std::min(done, *total_) * width / *total_, '#');
    text = fmt::format("[{:<{}}] {} of {}", bar, width, text, format_size(*total_));
  }
  to_standard_error(fmt::format("{}{}", wipe_line, text));
}

}  // namespace cli
