#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <verbline/context.hpp>

namespace verbline::test {

/// Keeps what a context logs, as lines of "level: text".
class LogBook {
 public:
  [[nodiscard]] Context context(ContextOptions options = {},
                                LogLevel level = LogLevel::warning) const {
    options.log_level = level;
    return Context(options, [pages = pages_](LogLevel each, std::string_view line) {
      const std::lock_guard lock(pages->mutex);
      pages->text.append(to_string(each)).append(": ").append(line).append("\n");
    });
  }

  [[nodiscard]] std::string text() const {
    const std::lock_guard lock(pages_->mutex);
    return pages_->text;
  }

  /// How often `words` occur.
  [[nodiscard]] std::size_t count(std::string_view words) const {
    const std::string all = text();
    std::size_t found = 0;
    for (auto at = all.find(words); at != std::string::npos; at = all.find(words, at + 1)) {
      ++found;
    }
    return found;
  }

 private:
  struct Pages {
    std::mutex mutex;
    std::string text;
  };

  std::shared_ptr<Pages> pages_ = std::make_shared<Pages>();
};

}  // namespace verbline::test
