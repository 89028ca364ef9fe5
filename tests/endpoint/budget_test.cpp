#include <algorithm>
#include <deque>
#include <vector>

#include "support/fixture.hpp"

// Memory is bounded: past the budget senders wait, and nothing is lost.

namespace verbline::test {
namespace {

constexpr std::size_t budget = 256 * kib;
constexpr Tag flood_tag = 1;

/// Sends `count` messages of `size` bytes, each of which starts with its number.
Task<> flood(Endpoint& peer, std::uint64_t count, std::size_t size = 8) {
  const Buffer padding(size - sizeof count);
  for (std::uint64_t number = 0; number < count; ++number) {
    const std::array<Bytes, 2> parts{bytes_of(number), padding};
    co_await peer.tag_send(flood_tag, parts);
  }
}

Task<> drain(Endpoint& peer, std::uint64_t count, std::size_t size = 8) {
  Buffer padding(size - sizeof count);
  std::uint64_t number = 0;
  const std::array<MutableBytes, 2> parts{mutable_bytes_of(number), padding};
  for (std::uint64_t expected = 0; expected < count; ++expected) {
    const TagInfo info = co_await peer.tag_recv(flood_tag, parts);
    if (number != expected || info.length != size) {
      ADD_FAILURE() << "message " << number << " came in place of " << expected;
      co_return;
    }
  }
}

Task<> notify(Endpoint& peer, const RemoteMemory& memory, std::uint64_t count) {
  for (std::uint64_t value = 0; value < count; ++value) {
    const TransferOptions options{.notify = value};
    co_await peer.write(memory, 0, bytes_of(value), options);
  }
}

class Budget : public RouteTest, protected Pair {
 protected:
  Budget() : Pair(route(), {.unmatched_budget = budget}) {}

  /// More 8-byte messages or notices than the budget holds.
  static constexpr std::uint64_t too_many = budget / 8;

  /// Waits until `sender` is held up by the server's budget.
  void expect_held_up(const Pending<void>& sender) {
    drive_until([&] { return server.unmatched_bytes() != 0; });
    EXPECT_TRUE(sender.waits());
    EXPECT_LE(server.unmatched_bytes(), budget);
  }

  void finish(Pending<void>& operation) {
    std::size_t peak = 0;
    drive_until([&] {
      peak = std::max(peak, server.unmatched_bytes());
      return operation.done();
    });
    EXPECT_EQ(operation.outcome(), success);
    EXPECT_LE(peak, budget);
  }
};
ON_ROUTES(Budget, routes());

TEST_P(Budget, SenderWaitsAndNothingIsLost) {
  const auto count = effort<std::uint64_t>(100'000, 1'000'000);
  auto sending = client.start(flood(to_server, count));
  expect_held_up(sending);
  auto draining = server.start(drain(to_client, count));
  finish(draining);
  EXPECT_EQ(sending.outcome(), success);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Budget, SmallestOneStillCarriesEverySize) {
  Pair tight(route(), {.unmatched_budget = 64 * kib});
  for (const std::size_t size : telling_sizes(client.context())) {
    auto sending = tight.client.start(flood(tight.to_server, 6, size + 8));
    settle();
    ASSERT_LE(tight.server.unmatched_bytes(), 64 * kib);
    tight.server.await(drain(tight.to_client, 6, size + 8));
    ASSERT_EQ(sending.outcome(), success);
  }
}

TEST_P(Budget, EmptyMessagesAndAnnouncementsOfLargeOnesCount) {
  for (const Buffer& data : {Buffer(), Buffer(large)}) {
    std::vector<TagSend> sends;
    sends.reserve(too_many);
    for (std::uint64_t index = 0; index < too_many; ++index) {
      sends.push_back(to_server.tag_send(1, data));
    }
    auto sending = client.start(when_all(std::move(sends)));
    auto marker = client.start(to_server.tag_send(2, Bytes()));
    expect_held_up(marker);
    EXPECT_FALSE(server.try_tag_probe(2));
    sending.destroy();
    marker.destroy();
    client.await(to_server.flush());
    while (server.try_tag_probe(0, TagMask::any)) {
      server.await(server.tag_recv(0, TagMask::any, MutableBytes()));
    }
    EXPECT_EQ(server.unmatched_bytes(), 0U);
    EXPECT_TRUE(works());
  }
}

TEST_P(Budget, UnreadNoticesCountAndNoneIsLost) {
  Exposed target(server, route(), small);
  const RemoteMemory memory = to_server.import(target.grant.descriptor());
  auto writing = client.start(notify(to_server, memory, too_many));
  expect_held_up(writing);
  for (std::uint64_t value = 0; value < too_many; ++value) {
    const auto notice = target.grant.try_next_notice();
    ASSERT_EQ((notice ? *notice : server.await(target.grant.next_notice())).value, value);
    ASSERT_LE(server.unmatched_bytes(), budget);
  }
  EXPECT_EQ(writing.outcome(), success);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Budget, DestroyingAGrantGivesBackWhatItsNoticesTook) {
  Exposed target(server, route(), small);
  const RemoteMemory memory = to_server.import(target.grant.descriptor());
  auto writing = client.start(notify(to_server, memory, too_many));
  expect_held_up(writing);
  target.grant = Grant();
  EXPECT_EQ(writing.outcome(), Errc::access_denied);
  EXPECT_TRUE(works());
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Budget, OnePeersFloodStarvesNoOtherOldOrNew) {
  Node other(options());
  Ends before = join(other, server);
  auto sending = client.start(flood(to_server, too_many));
  expect_held_up(sending);
  Ends after = join(other, server);
  for (Ends* ends : {&before, &after}) {
    auto theirs = other.start(flood(ends->near, 2000));
    auto draining = server.start(drain(ends->far, 2000));
    finish(draining);
    EXPECT_EQ(theirs.outcome(), success);
    EXPECT_TRUE(delivers(other, ends->near, server, large));
  }
}

TEST_P(Budget, ManyFloodsTogetherStayWithinIt) {
  constexpr std::uint64_t count = 2000;
  std::vector<Ends> connections(12);
  std::vector<Pending<void>> floods;
  for (Ends& ends : connections) {
    ends = join(client, server);
    floods.push_back(client.start(flood(ends.near, count, 200)));
    expect_held_up(floods.back());
  }
  for (std::size_t index = connections.size(); index-- > 0;) {
    auto draining = server.start(drain(connections[index].far, count, 200));
    finish(draining);
    EXPECT_EQ(floods[index].outcome(), success);
  }
}

TEST_P(Budget, PeersThatLeaveGiveTheirShareBack) {
  for (int round = 0; round < 100; ++round) {
    auto sending = client.start(flood(to_server, 20, kib));
    server.await(drain(to_client, 20, kib));
    ASSERT_EQ(sending.outcome(), success);
    reconnect();
  }
  EXPECT_EQ(client.outcome(flood(to_server, 10, kib)), success);
}

TEST_P(Budget, TransfersAndTheOtherDirectionNeverWaitForIt) {
  auto sending = client.start(flood(to_server, too_many));
  expect_held_up(sending);
  const Exposed target(server, route(), large);
  const RemoteMemory memory = to_server.import(target.grant.descriptor());
  Buffer copy(large);
  client.await(to_server.write(memory, 0, pattern(large)));
  client.await(to_server.read(memory, 0, copy));
  EXPECT_TRUE(same(copy, pattern(large)));
  EXPECT_TRUE(delivers(server, to_client, client, large));
}

TEST_P(Budget, MessageBehindItsSendersFullShareGetsToItsReceive) {
  auto sending = client.start(flood(to_server, too_many));
  expect_held_up(sending);
  auto receive = server.start(server.tag_recv(2, MutableBytes()));
  EXPECT_EQ(client.outcome(to_server.tag_send(2, Bytes())), success);
  EXPECT_EQ(receive.outcome(), success);
  server.await(drain(to_client, too_many));
}

TEST_P(Budget, SendThatWaitsForItEndsWithItsPeer) {
  auto sending = client.start(flood(to_server, too_many));
  expect_held_up(sending);
  EXPECT_EQ(client.outcome(within(1ms, to_server.tag_send(2, Bytes()))), Errc::timed_out);
  to_client.abort();
  EXPECT_EQ(sending.outcome(), Errc::peer_lost);
}

TEST_P(Budget, BothSidesMayFloodEachOtherWhileReceiving) {
  for (const auto& [count, size] :
       {std::pair{too_many, std::size_t{8}}, std::pair{std::uint64_t{2000}, 7 * kib},
        std::pair{std::uint64_t{20}, mib}}) {
    std::array tasks{
        client.start(flood(to_server, count, size)), server.start(flood(to_client, count, size)),
        client.start(drain(to_server, count, size)), server.start(drain(to_client, count, size))};
    for (Pending<void>& task : tasks) {
      finish(task);
    }
  }
}

using SlowConsumer = PairTest;
ON_ROUTES(SlowConsumer, routes());

TEST_P(SlowConsumer, DoesNotHoldUpWhatIsBehindItsMessages) {
  constexpr int count = 300;
  const int backlog = unless(Departure::little_credit, 60, count);
  for (int index = 0; index < count; ++index) {
    client.await(to_server.tag_send(flood_tag, Bytes()));
  }
  client.await(to_server.flush());
  for (int index = 0; index < count; ++index) {
    server.run(server.tag_recv(flood_tag, MutableBytes()));
    if (index >= count - backlog) {
      client.run(to_server.tag_send(flood_tag, Bytes()));
    }
  }
  server.paused = true;
  auto flush = client.start(to_server.flush());
  int received = 0;
  for (; received < backlog && flush.waits(); ++received) {
    server.run(server.tag_recv(flood_tag, MutableBytes()));
    client.await(sleep_for(5ms));
  }
  EXPECT_LT(received, count / 10);
}

TEST(SmallBudget, SenderWhoseShareIsSmallerThanOneMessageGoesOn) {
  constexpr std::uint64_t count = 4;
  constexpr std::size_t size = 400;
  Node clients;
  Node server(ContextOptions(), {.unmatched_budget = 64 * kib});
  std::deque<Ends> peers;
  std::vector<Pending<void>> floods;
  for (int index = 0; index < 110; ++index) {
    peers.push_back(join(clients, server));
  }
  for (Ends& peer : peers) {
    floods.push_back(clients.start(flood(peer.near, count, size)));
    settle();
  }
  for (Ends& peer : peers) {
    floods.push_back(server.start(drain(peer.far, count, size)));
  }
  for (Pending<void>& each : floods) {
    ASSERT_EQ(each.outcome(), success);
  }
}

}  // namespace
}  // namespace verbline::test
