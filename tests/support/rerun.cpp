#include "support/rerun.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "support/outcome.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

namespace verbline::test {

void rerun_under(std::vector<std::string> launcher, const std::string& filter) {
  const ScratchFolder folder;
  const std::string report = folder.path() / "report.xml";
  launcher.insert(launcher.end(),
                  {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_filter=" + filter,
                   "--gtest_brief=1", "--gtest_output=xml:" + report});
  PeerProcess([&](Channel& /*test*/) {
    std::vector<char*> words;
    words.reserve(launcher.size() + 1);
    for (std::string& word : launcher) {
      words.push_back(word.data());
    }
    words.push_back(nullptr);
    // A shard of this program would otherwise run only its part of the selection.
    ::unsetenv("GTEST_TOTAL_SHARDS");  // NOLINT(concurrency-mt-unsafe): there is one thread.
    ::unsetenv("GTEST_SHARD_INDEX");   // NOLINT(concurrency-mt-unsafe)
    checked(::execvp(words[0], words.data()), words[0]);
  }).join();
  EXPECT_TRUE(mentions(read_file(report), "result=\"completed\""));
}

bool is_in_new_process() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  if (std::getenv("VERBLINE_TEST_NEW_PROCESS") != nullptr) {
    return true;
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  rerun_under({"env", "VERBLINE_TEST_NEW_PROCESS=1"},
              std::string(test.test_suite_name()) + "." + test.name());
  return false;
}

}  // namespace verbline::test
