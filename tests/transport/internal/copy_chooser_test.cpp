#include "transport/copy_chooser.hpp"

#include <gtest/gtest.h>

#include <chrono>

namespace verbline::test {
namespace {

using namespace std::chrono_literals;
using detail::CopyMethod;

/// Runs transfers on a clock of its own.
class Choosing : public testing::Test {
 protected:
  /// Returns the time of `count` transfers, relative to always using the faster method.
  double run(int count, std::chrono::microseconds kernel, std::chrono::microseconds bounce) {
    const detail::Clock::time_point start = now_;
    for (int each = 0; each < count; ++each) {
      const CopyMethod method = chooser_.begin(now_);
      now_ += method == CopyMethod::kernel ? kernel : bounce;
      chooser_.end(method, 65536, now_);
    }
    return std::chrono::duration<double>(now_ - start) / (count * std::min(kernel, bounce));
  }

  detail::CopyChooser chooser_;
  detail::Clock::time_point now_;
};

TEST_F(Choosing, StartsWithTheKernelWhichNeedsNoPeer) {
  EXPECT_EQ(chooser_.begin(now_), CopyMethod::kernel);
}

TEST_F(Choosing, WastesLittleOnTheSlowerMethod) {
  EXPECT_LT(run(100'000, 40us, 4us), 1.05);
  EXPECT_LT(run(100'000, 4us, 400us), 1.05);
  EXPECT_LT(run(100'000, 6us, 4us), 1.05);
}

TEST_F(Choosing, NoticesThatTheUnusedMethodHasBecomeFaster) {
  run(100'000, 6us, 15us);
  EXPECT_LT(run(20'000, 6us, 3us), 1.15);
}

TEST_F(Choosing, RecoversSoonFromOneInterruption) {
  for (int moment = 0; moment < 200; ++moment) {
    chooser_ = {};
    run(moment + 1, 12us, 4us);
    run(1, 3000us, 3000us);
    EXPECT_LT(run(20'000, 12us, 4us), 1.25) << moment;
  }
}

TEST(ChoosingStores, StreamsOnlyWhereThatIsClearlyFasterForTheWriter) {
  detail::CopyChooser chooser(CopyMethod::ordinary_stores, CopyMethod::streaming_stores);
  detail::Clock::time_point now;
  const auto share_streamed = [&](std::chrono::nanoseconds ordinary) {
    constexpr int count = 200'000;
    int streamed = 0;
    for (int each = 0; each < count; ++each) {
      const CopyMethod method = chooser.begin(now);
      streamed += method == CopyMethod::streaming_stores ? 1 : 0;
      now += method == CopyMethod::streaming_stores ? 500ns : ordinary;
      chooser.end(method, 4096, now);
    }
    return static_cast<double>(streamed) / count;
  };
  EXPECT_LT(share_streamed(250ns), 0.1);
  EXPECT_GT(share_streamed(1300ns), 0.9);
  EXPECT_LT(share_streamed(550ns), 0.15);
}

}  // namespace
}  // namespace verbline::test
