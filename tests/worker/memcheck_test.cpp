#include <memory>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/rerun.hpp"
#include "support/system.hpp"

// A correct program gets no report from Valgrind's memcheck.

namespace verbline::test {
namespace {

/// Memory that has never been written, as a program's buffers often are.
struct Unwritten {
  // NOLINTNEXTLINE(*-avoid-c-arrays)
  std::unique_ptr<std::byte[]> memory = std::make_unique_for_overwrite<std::byte[]>(large);
  MutableBytes bytes{memory.get(), large};
};

using UnwrittenMemory = RouteTest;
ON_ROUTES(UnwrittenMemory, routes());

TEST_P(UnwrittenMemory, IsFilledByMessagesWritesAndReads) {
  PeerProcess visitor([](Channel& test) {
    Node own(options());
    Endpoint peer = own.await(own.connect(test.hear_descriptor()));
    const RemoteMemory memory = peer.import(test.hear_descriptor());
    own.await(peer.tag_send(1, pattern(large)));
    own.await(peer.write(memory, 0, pattern(large), {.notify = 1}));
    const Unwritten back;
    own.await(peer.read(memory, 0, back.bytes));
    EXPECT_TRUE(same(back.bytes, pattern(large)));
    own.await(peer.close());
  });
  Node node(options(), {}, Helped::by_agent);
  const Unwritten message;
  const Unwritten granted;
  const Region region = node.context().register_memory(granted.bytes);
  Grant grant = node.grant(region, Access::read | Access::write);
  visitor.tell(node.address());
  visitor.tell(grant.descriptor());
  Endpoint peer = node.await(node.accept());
  node.await(peer.tag_recv(1, message.bytes));
  EXPECT_TRUE(same(message.bytes, pattern(large)));
  node.await(grant.next_notice());
  EXPECT_TRUE(same(granted.bytes, pattern(large)));
  node.await(peer.until_closed());
  visitor.join();
}

TEST(Memcheck, ReportsNothingOnShmOrTcp) {
#if defined(VERBLINE_TEST_ASAN) || defined(VERBLINE_TEST_TSAN)
  GTEST_SKIP() << "Valgrind cannot run a program that has a sanitizer";
#endif
  rerun_under({"env", "-u", "VERBLINE_TEST_VERBS", "valgrind", "--quiet", "--error-exitcode=9"},
              "UnwrittenMemory.*");
}

}  // namespace
}  // namespace verbline::test
