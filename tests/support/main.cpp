#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "support/effort.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): the environment changes only while there is one thread.

namespace verbline::test {
namespace {

/// Ends a test that hangs outside any wait of its own, with SIGALRM. A watchdog thread would make
/// it unsafe to fork.
class Deadline final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    ::alarm(static_cast<unsigned>(3 * patience().count()));
  }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { ::alarm(0); }
};

}  // namespace
}  // namespace verbline::test

int main(int argc, char** argv) {
  const char* interfaces = std::getenv("VERBLINE_TEST_VERBS");
  ::setenv("VERBLINE_INTERFACES", interfaces != nullptr ? interfaces : "lo", 1);
  ::setenv("UCX_NET_DEVICES", "lo", 1);
  for (const char* name : {"VERBLINE_TRANSPORTS", "VERBLINE_DIRECT", "VERBLINE_ENCRYPTION",
                           "VERBLINE_TCP_PORT", "VERBLINE_ADVERTISE"}) {
    ::unsetenv(name);
  }
  ::setenv("RC_PARAMS", "seed=1", 0);
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new verbline::test::Deadline);
  return RUN_ALL_TESTS();
}

// NOLINTEND(concurrency-mt-unsafe)
