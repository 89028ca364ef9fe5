#include <gtest/gtest.h>

#include "support/node.hpp"

// The function through which the other tests wait.

namespace verbline::test {
namespace {

TEST(DriveUntil, EndsWhenTheConditionHoldsOnlyJustBeforeTheSleep) {
  const Node idle;
  settle();
  int calls = 0;
  drive_until([&] { return ++calls == 2; });
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace verbline::test
