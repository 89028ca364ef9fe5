#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <set>
#include <string>

namespace verbline::test {

/// Watches the threads that this process starts from now on.
class NewThreads {
 public:
  NewThreads();

  /// Whether there are so many. It allows for a joined thread, which the kernel lists a while
  /// longer.
  [[nodiscard]] testing::AssertionResult number(std::size_t count) const;

  /// How often they have gone to sleep.
  [[nodiscard]] long sleeps() const;

 private:
  [[nodiscard]] std::set<std::string> folders() const;

  std::set<std::string> old_;
};

}  // namespace verbline::test
