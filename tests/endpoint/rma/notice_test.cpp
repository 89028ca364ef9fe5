#include <deque>
#include <random>

#include "support/fixture.hpp"
#include "support/peer.hpp"

// The notice of a transfer that has succeeded reaches its grant.

namespace verbline::test {
namespace {

std::uint64_t count_notices(Grant& grant) {
  std::uint64_t count = 0;
  for (; const auto notice = grant.try_next_notice(); ++count) {
    EXPECT_EQ(notice->value, count);
  }
  return count;
}

class Notices : public PairTest {
 protected:
  Notices() { client.await(to_server.write(memory, 0, data)); }

  /// Starts writes while the owner makes no progress, ends their access with `end`, and compares
  /// the notices with the writes that have succeeded.
  void expect_notices_outlast(const std::function<void()>& end) {
    server.paused = true;
    std::deque<Pending<void>> writes;
    for (std::uint64_t index = 0; index < 20; ++index) {
      writes.push_back(client.start(to_server.write(memory, 0, data, {.notify = index})));
    }
    settle();
    end();
    const std::uint64_t notices = count_notices(target.grant);
    server.paused = false;
    std::uint64_t successes = 0;
    for (Pending<void>& write : writes) {
      successes += write.outcome() == success ? 1U : 0U;
    }
    EXPECT_EQ(notices, successes);
    const bool is_direct =
        route().path() == AccessPath::mapped || route().path() == AccessPath::kernel;
    EXPECT_EQ(successes, is_direct ? 20U : 0U);
    settle();
    EXPECT_FALSE(target.grant.try_next_notice());
    EXPECT_EQ(server.unmatched_bytes(), 0U);
  }

  Buffer data = pattern(small);
  Exposed target{server, route(), small};
  RemoteMemory memory = to_server.import(target.grant.descriptor());
};
ON_ROUTES(Notices, memory_routes());

TEST_P(Notices, OutlastARevokeByAnOwnerThatHasNotPolled) {
  expect_notices_outlast([&] { EXPECT_TRUE(server.start(target.grant.revoke()).done()); });
}

TEST_P(Notices, CarryTheCallersBytes) {
  for (const std::size_t size : {std::size_t{1}, std::size_t{25}, max_notice_data}) {
    const Buffer words = pattern(size, size);
    client.await(to_server.write(memory, 0, data, {.notify = 9, .notice_data = words}));
    client.await(to_server.read(memory, 0, data, {.notice_data = words}));
    EXPECT_EQ(server.await(target.grant.next_notice()), (Notice{to_client.id(), 9, small, words}));
    EXPECT_EQ(server.await(target.grant.next_notice()), (Notice{to_client.id(), 0, small, words}));
  }
  const Buffer too_long(max_notice_data + 1);
  EXPECT_TRUE(says(client.outcome(to_server.write(memory, 0, data, {.notice_data = too_long})),
                   Errc::invalid_argument, "4097 bytes"));
}

TEST_P(Notices, WithDataKeepToTheBudgetAndNoneIsLost) {
  constexpr std::size_t budget = 64 * kib;
  Pair pair(route(), {.unmatched_budget = budget});
  Exposed owned(pair.server, route(), small);
  const RemoteMemory remote = pair.to_server.import(owned.grant.descriptor());
  const Buffer words = pattern(max_notice_data);
  std::deque<Pending<void>> writes;
  for (std::uint64_t index = 0; index < 60; ++index) {
    writes.push_back(pair.client.start(
        pair.to_server.write(remote, 0, data, {.notify = index, .notice_data = words})));
  }
  EXPECT_TRUE(writes.back().waits());
  EXPECT_LE(pair.server.unmatched_bytes(), budget);
  for (Pending<void>& write : writes) {
    EXPECT_EQ(pair.server.await(owned.grant.next_notice()).data, words);
    EXPECT_EQ(write.outcome(), success);
  }
  EXPECT_EQ(pair.server.unmatched_bytes(), 0U);
}

TEST_P(Notices, OutlastTheRegion) {
  expect_notices_outlast([&] { target.region = Region(); });
}

TEST_P(Notices, OutlastTheOwnersEndpoint) {
  expect_notices_outlast([&] { to_client = Endpoint(); });
}

TEST_P(Notices, OfAnotherGrantAreGivenOnceThoughOneIsRevoked) {
  Exposed other(server, route(), small);
  const RemoteMemory other_memory = to_server.import(other.grant.descriptor());
  client.await(to_server.write(other_memory, 0, data));
  server.paused = true;
  auto first = client.start(to_server.write(other_memory, 0, data, {.notify = 0}));
  auto second = client.start(to_server.write(memory, 0, data, {.notify = 0}));
  settle();
  EXPECT_TRUE(server.start(target.grant.revoke()).done());
  server.paused = false;
  EXPECT_EQ(first.outcome(), success);
  const bool has_succeeded = second.outcome() == success;
  client.await(to_server.flush());
  EXPECT_EQ(count_notices(other.grant), 1U);
  EXPECT_EQ(count_notices(target.grant), has_succeeded ? 1U : 0U);
}

class RacingNotices : public RouteTest {
 protected:
  /// For each grant that it is told of, writes until `most` writes have succeeded or one has
  /// failed, and tells the count.
  static PeerBody writer(int rounds, std::uint64_t most) {
    return [=](Channel& test) {
      Node own(options());
      Endpoint owner = own.await(own.connect(test.hear_descriptor()));
      for (int round = 0; round < rounds; ++round) {
        const RemoteMemory memory = owner.import(test.hear_descriptor());
        std::uint64_t count = 0;
        while (count < most &&
               own.outcome(owner.write(memory, 0, bytes_of(count), {.notify = count})) == success) {
          ++count;
        }
        test.tell(std::to_string(count));
      }
    };
  }

  int rounds = effort(is_verbs_run() ? 20 : 300, 10'000);
};
ON_ROUTES(RacingNotices, memory_routes());

TEST_P(RacingNotices, NoneIsLostToARevoke) {
  PeerProcess peer(writer(rounds, UINT64_MAX));
  Node owner(options());
  peer.tell(owner.address());
  std::mt19937_64 random(test_seed());
  for (int round = 0; round < rounds; ++round) {
    Exposed target(owner, route(), small);
    peer.tell(target.grant.descriptor());
    owner.run(sleep_for(random() % 500 * 1us));
    owner.await(target.grant.revoke());
    const std::uint64_t notices = count_notices(target.grant);
    const std::uint64_t successes = std::stoull(peer.hear());
    // The write that was overtaken may have failed though it had landed whole.
    ASSERT_TRUE(notices == successes || notices == successes + 1) << notices << ", " << successes;
  }
  peer.join();
}

TEST_P(RacingNotices, WriteSucceedsThoughItsNoticeEndsTheGrantAtOnce) {
  PeerProcess peer(writer(rounds, 1));
  Node owner(options());
  peer.tell(owner.address());
  for (int round = 0; round < rounds; ++round) {
    Exposed target(owner, route(), small);
    peer.tell(target.grant.descriptor());
    owner.run(within(patience(), target.grant.next_notice()));
    target.grant = Grant();
    ASSERT_EQ(peer.hear(), "1");
  }
  peer.join();
}

}  // namespace
}  // namespace verbline::test
