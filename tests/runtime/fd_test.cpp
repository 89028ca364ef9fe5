#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "support/fixture.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

class FdWaits : public testing::Test {
 protected:
  FdWaits() {
    checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()),
            "socketpair");
  }
  ~FdWaits() override {
    ::close(ends[0]);
    ::close(ends[1]);
  }

  Node node;
  std::array<int, 2> ends{};
};

TEST_F(FdWaits, AnyNumberMayWaitForOneDescriptor) {
  const Buffer data = pattern(64 * kib);
  for (int count = 0; count < 1000 && ::write(ends[0], data.data(), data.size()) > 0; ++count) {
  }
  auto first = node.start(until_readable(ends[0]));
  auto second = node.start(until_readable(ends[0]));
  auto room = node.start(until_writable(ends[0]));
  EXPECT_TRUE(first.waits() && second.waits() && room.waits());
  ASSERT_EQ(::write(ends[1], "x", 1), 1);
  EXPECT_EQ(first.outcome(), success);
  EXPECT_EQ(second.outcome(), success);
  EXPECT_TRUE(room.waits());
  Buffer buffer(64 * mib);
  ASSERT_GT(::read(ends[1], buffer.data(), buffer.size()), 0);
  EXPECT_EQ(room.outcome(), success);
}

TEST_F(FdWaits, EndWithADeadlineAHangUpOrTheWorkerAndLeaveNoDescriptor) {
  const std::set<int> before = open_fds();
  EXPECT_TRUE(
      says(node.outcome(within(1ms, until_readable(ends[0]))), Errc::timed_out, "readable"));
  EXPECT_EQ(open_fds(), before);
  Worker worker{Context()};
  Pending<void> orphan(worker, until_readable(ends[0]));
  {
    const Worker last = std::move(worker);
  }
  EXPECT_EQ(orphan.outcome(), Errc::closed);
  auto wait = node.start(until_readable(ends[0]));
  ::shutdown(ends[1], SHUT_WR);
  EXPECT_EQ(wait.outcome(), success);
}

TEST_F(FdWaits, RegularFileIsReadyAndABadDescriptorIsNamed) {
  const int file = checked(::open("/proc/self/exe", O_RDONLY | O_CLOEXEC), "open");
  EXPECT_EQ(node.outcome(until_readable(file)), success);
  ::close(file);
  const Outcome outcome = node.outcome(until_writable(-1));
  EXPECT_EQ(outcome, std::errc::bad_file_descriptor);
  EXPECT_TRUE(mentions(outcome.message(), "-1"));
}

}  // namespace
}  // namespace verbline::test
