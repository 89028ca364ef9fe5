#include <deque>
#include <optional>
#include <vector>

#include "support/fixture.hpp"
#include "support/system.hpp"

// What one peer does, or leaves behind, never stops another.

namespace verbline::test {
namespace {

constexpr Tag unread_tag = 1;

/// Starts `count` sends of `data` together.
Pending<void> start_sends(Node& node, Endpoint& peer, std::size_t count, Bytes data) {
  std::vector<TagSend> sends;
  sends.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    sends.push_back(peer.tag_send(unread_tag, data));
  }
  return node.start(when_all(std::move(sends)));
}

Task<> receive_all(Endpoint& peer, std::size_t count, Bytes expected) {
  Buffer buffer(expected.size());
  for (; count > 0; --count) {
    co_await peer.tag_recv(unread_tag, buffer);
    EXPECT_TRUE(same(buffer, expected));
  }
}

class FlowControl : public RouteTest {
 protected:
  static constexpr std::size_t budget = 64 * kib;

  /// A new peer gets each kind of traffic through to a server that waits for it.
  void expect_newcomer_served() {
    Node newcomer(options());
    Ends ends = join(newcomer, server);
    for (const std::size_t size : {std::size_t{0}, small, 20 * kib, large}) {
      ASSERT_TRUE(delivers(newcomer, ends.near, server, size));
    }
    const Buffer header = pattern(max_am_header);
    auto active = server.start(server.am_recv(7));
    ASSERT_EQ(newcomer.outcome(ends.near.am_send(7, header)), success);
    const ActiveMessage message = active.get();
    EXPECT_TRUE(same(message.header(), header));
    EXPECT_TRUE(message.payload());

    Buffer stream(100 * kib);
    auto reading = server.start(ends.far.stream_recv_exactly(stream));
    ASSERT_EQ(newcomer.outcome(ends.near.stream_send(pattern(stream.size()))), success);
    ASSERT_EQ(reading.outcome(), success);
    EXPECT_TRUE(same(stream, pattern(stream.size())));

    Exposed target(server, route(), small);
    const RemoteMemory memory = ends.near.import(target.grant.descriptor());
    for (std::uint64_t value = 0; value < 20; ++value) {
      ASSERT_EQ(newcomer.outcome(ends.near.write(memory, 0, Bytes(), {.notify = value})), success);
      ASSERT_EQ(server.await(target.grant.next_notice()).value, value);
    }
  }

  void fill_budget() {
    while (peers.size() < crowd) {
      floods.push_back(
          start_sends(clients, peers.emplace_back(join(clients, server)).near, flood_length, data));
      ASSERT_TRUE(floods.back().waits());
    }
  }

  static constexpr std::size_t flood_length = 300;
  const std::size_t crowd = is_verbs_run() ? 30 : 100;
  const Buffer data = pattern(100);
  Node clients{options()};
  Node server{options(), {.unmatched_budget = budget}};
  std::deque<Ends> peers;
  std::vector<Pending<void>> floods;
};
ON_ROUTES(FlowControl, routes());

TEST_P(FlowControl, PeersThatNeverPollStopNobody) {
  while (peers.size() < crowd) {
    ASSERT_TRUE(delivers(clients, peers.emplace_back(join(clients, server)).near, server, kib));
  }
  clients.paused = true;
  expect_newcomer_served();
}

TEST_P(FlowControl, PeersThatHaveFilledTheBudgetStopNobodyAndLoseNothing) {
  fill_budget();
  // Beyond the budget, each peer may announce one message.
  EXPECT_GT(server.unmatched_bytes(), budget * 3 / 4);
  EXPECT_LE(server.unmatched_bytes(), budget + (crowd * 256));
  expect_newcomer_served();
  for (std::size_t index = crowd; index-- > 0;) {
    server.await(receive_all(peers[index].far, flood_length, data));
    ASSERT_EQ(floods[index].outcome(), success);
  }
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(FlowControl, PeerThatStopsInItsTurnHoldsUpNoLongHeader) {
  fill_budget();
  const Buffer header = pattern(max_am_header);
  auto stopped = clients.start(peers.emplace_back(join(clients, server)).near.am_send(7, header));
  ASSERT_TRUE(stopped.waits());
  clients.paused = true;
  ASSERT_TRUE(server.start(server.am_recv(7)).waits());
  expect_newcomer_served();
}

TEST_P(FlowControl, RefusedHeaderOrNoticeThatIsCancelledHoldsUpNoOther) {
  fill_budget();
  Ends ends = join(clients, server);
  const Buffer header = pattern(max_am_header);
  auto refused = clients.start(ends.near.am_send(7, header));
  ASSERT_TRUE(refused.waits());
  refused.cancel();
  EXPECT_TRUE(delivers(clients, ends.near, server, large));

  Exposed full(server, route(), small);
  Exposed empty(server, route(), small);
  const auto notify = [&](Endpoint& owner, const Exposed& target) {
    return clients.start(
        owner.write(owner.import(target.grant.descriptor()), 0, Bytes(), {.notify = 1}));
  };
  ASSERT_EQ(notify(peers.back().near, full).outcome(), success);
  auto waiting = notify(ends.near, full);
  ASSERT_TRUE(waiting.waits());
  waiting.cancel();
  EXPECT_EQ(notify(ends.near, empty).outcome(), success);
  EXPECT_EQ(server.outcome(empty.grant.next_notice()), success);

  auto revoked = notify(ends.near, full);
  ASSERT_TRUE(revoked.waits());
  server.await(full.grant.revoke());
  EXPECT_EQ(revoked.outcome(), Errc::access_denied);
}

TEST_P(FlowControl, WhatClosedPeersHaveLeftCountsAndStopsNobody) {
  std::vector<PeerId> delivered;
  while (true) {
    ASSERT_LT(delivered.size(), budget / kib) << "a departed peer takes more than a KiB";
    Ends ends = join(clients, server);
    auto send = clients.start(ends.near.tag_send(unread_tag, data));
    if (send.waits()) {
      break;
    }
    clients.await(ends.near.close());
    server.await(ends.far.until_closed());
    delivered.push_back(ends.far.id());
    ASSERT_LE(server.unmatched_bytes(), budget);
  }
  expect_newcomer_served();
  Buffer buffer(data.size());
  for (const PeerId sender : delivered) {
    EXPECT_EQ(server.await(server.tag_recv(unread_tag, buffer)).sender, sender);
  }
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(FlowControl, UnreadMessagesHoldUpNeitherTheStreamNorTheNoticesOfTheirSender) {
  Ends ends = join(clients, server);
  auto flood = start_sends(clients, ends.near, 1000, data);
  ASSERT_TRUE(flood.waits());
  Buffer stream(100 * kib);
  auto reading = server.start(ends.far.stream_recv_exactly(stream));
  EXPECT_EQ(clients.outcome(ends.near.stream_send(pattern(stream.size()))), success);
  EXPECT_EQ(reading.outcome(), success);
  Exposed target(server, route(), small);
  const RemoteMemory memory = ends.near.import(target.grant.descriptor());
  EXPECT_EQ(clients.outcome(ends.near.write(memory, 0, Bytes(), {.notify = 5})), success);
  EXPECT_EQ(server.await(target.grant.next_notice()).value, 5U);
}

TEST_P(FlowControl, ShortSendThatWasAnnouncedEndsOnceThereIsRoom) {
  Ends ends = join(clients, server);
  std::size_t whole = 0;
  std::optional<Pending<void>> last;
  for (; !last.emplace(clients.start(ends.near.tag_send(unread_tag, data))).waits(); ++whole) {
    ASSERT_LT(whole, budget);
  }
  auto active = clients.start(ends.near.am_send(1, data, data));
  ASSERT_TRUE(active.waits());
  server.await(receive_all(ends.far, whole, data));
  EXPECT_EQ(last->outcome(), success);
  EXPECT_EQ(active.outcome(), success);
  clients.await(ends.near.close());

  server.await(receive_all(ends.far, 1, data));
  const ActiveMessage message = server.await(server.am_recv(1));
  EXPECT_TRUE(same(message.header(), data));
  EXPECT_TRUE(same(message.payload().value(), data));
}

using DefaultBudget = PairTest;
ON_ROUTES(DefaultBudget, routes());

TEST_P(DefaultBudget, HoldsAHundredThousandAnnouncementsAndCountsTheirMemory) {
  const std::size_t count = is_verbs_run() ? 3'000 : 102'000;
  const Buffer data = pattern(32 * kib);
  auto sends = start_sends(client, to_server, count, data);
  auto header = client.start(to_server.tag_send(2, Bytes()));
  server.await(server.tag_recv(2, MutableBytes()));
  EXPECT_GE(to_server.counters().announced_messages, count - 1024);
  const std::size_t held = server.unmatched_bytes();
  EXPECT_LE(held, WorkerOptions().unmatched_budget);

  client.paused = true;
  const std::size_t heap = heap_bytes();
  to_client = Endpoint();
  settle();
  EXPECT_EQ(server.unmatched_bytes(), 0U);
  EXPECT_LE(heap - heap_bytes(), held);
  // This thread keeps up to 4 MiB of freed blocks.
  EXPECT_GE(heap - heap_bytes() + (4 * mib), held / 4 * 3);
}

}  // namespace
}  // namespace verbline::test
