#include <utility>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

class Confirming : public PairTest {
 protected:
  Confirming() { client.await(to_server.write(memory, 0, Bytes())); }

  Exposed target{server, route(), 6 * mib, Access::write | Access::atomic};
  RemoteMemory memory = to_server.import(target.grant.descriptor());
};
ON_ROUTES(Confirming, memory_routes());

TEST_P(Confirming, LeavesNothingOfACancelledWriteToLand) {
  for (const std::size_t size : {std::size_t{8}, 3 * kib, target.bytes.size()}) {
    const Buffer data = pattern(size);
    for (const int moment : {0, 1, 2, 3, 5, 9}) {
      SCOPED_TRACE(testing::Message() << size << " bytes, at " << moment);
      server.paused = moment % 2 == 1;
      auto write = client.start(to_server.write(memory, 0, data, {.notify = 1}));
      step(moment);
      moment < 3 ? write.destroy() : write.cancel();
      EXPECT_TRUE(moment < 3 || is_one_of(write.outcome(), {success, Errc::cancelled}));
      auto confirmed = client.start(to_server.confirm_cancelled());
      // An owner that is paused gets no turn before the confirmation, unless that waits for it.
      server.paused = server.paused && !confirmed.waits();
      ASSERT_EQ(confirmed.outcome(), success);
      fill_blank(target.bytes.first(size));
      const bool was_paused = std::exchange(server.paused, false);
      while (!was_paused && target.grant.try_next_notice()) {
      }
      settle();
      EXPECT_TRUE(is_blank(target.bytes.first(size)));
      // The notice of a direct copy that has succeeded waits for the owner to poll.
      EXPECT_TRUE(!target.grant.try_next_notice() || route().path() == AccessPath::mapped ||
                  route().path() == AccessPath::kernel);
    }
  }
  EXPECT_TRUE(works());
}

TEST_P(Confirming, WaitsForTheOwnerOnlyIfFramesAreOnTheirWay) {
  server.paused = true;
  EXPECT_EQ(client.outcome(to_server.confirm_cancelled()), success);
  auto atomic = client.start(to_server.fetch_add(memory, 0, 1));
  settle();
  atomic.cancel();
  auto confirmed = client.start(to_server.confirm_cancelled());
  EXPECT_EQ(confirmed.waits(), route().path() != AccessPath::mapped);
  server.paused = false;
  EXPECT_EQ(confirmed.outcome(), success);
  EXPECT_FALSE(is_blank(target.bytes.first(8)));
}

TEST_P(Confirming, CanBeCancelledAndFailsWithItsConnection) {
  const Exposed strict(server, {.name = "", .backing = Backing::strict}, small);
  const RemoteMemory framed = to_server.import(strict.grant.descriptor());
  const Buffer data = pattern(small);
  client.await(to_server.write(framed, 0, data));
  server.paused = true;
  EXPECT_EQ(client.outcome(within(1ms, to_server.write(framed, 0, data))), Errc::timed_out);
  EXPECT_EQ(client.outcome(within(1ms, to_server.confirm_cancelled())), Errc::timed_out);
  auto confirmed = client.start(to_server.confirm_cancelled());
  EXPECT_TRUE(confirmed.waits());
  to_server.abort();
  EXPECT_TRUE(says(confirmed.outcome(), Errc::closed, "confirm_cancelled"));
  EXPECT_EQ(client.outcome(to_server.confirm_cancelled()), Errc::closed);
  EXPECT_EQ(client.outcome(Endpoint().confirm_cancelled()), Errc::invalid_argument);
}

}  // namespace
}  // namespace verbline::test
