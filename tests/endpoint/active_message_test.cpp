#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

std::size_t header_size(const ActiveMessage& message) { return message.header().size(); }

class ActiveMessages : public PairTest {
 protected:
  ActiveMessage next(AmId id = 1) { return server.await(server.am_recv(id)); }

  Buffer data = pattern(large);
};
ON_ROUTES(ActiveMessages, routes());

TEST_P(ActiveMessages, EverySizeArrivesWithItsHeader) {
  for (const std::size_t header_bytes : {std::size_t{0}, std::size_t{9}, max_am_header}) {
    const Buffer header = pattern(header_bytes, 2);
    for (const std::size_t size : telling_sizes(client.context())) {
      const Buffer payload = pattern(size);
      auto send = client.start(to_server.am_send(7, header, payload));
      ActiveMessage message = next(7);
      ASSERT_EQ(message.id(), 7);
      ASSERT_EQ(message.sender(), to_client.id());
      ASSERT_EQ(message.payload_size(), size);
      ASSERT_TRUE(same(message.header(), header));
      ASSERT_EQ(message.payload().has_value(), header_bytes + size <= 8 * kib) << size;
      ASSERT_TRUE(same(message.payload().value_or(payload), payload));
      Buffer buffer = blank(size + 1);
      ASSERT_EQ(server.outcome(message.fetch(buffer)), success);
      ASSERT_TRUE(same(Bytes(buffer).first(size), payload));
      ASSERT_TRUE(is_blank(Bytes(buffer).last(1)));
      ASSERT_EQ(send.outcome(), success);
    }
  }
}

TEST_P(ActiveMessages, EachIdHasItsOwnQueueInTheOrderOfSending) {
  std::vector<Pending<void>> sends;
  for (std::size_t index = 0; index < 60; ++index) {
    const Bytes payload = Bytes(data).first(index % 7 == 0 ? 100 * kib : index);
    sends.push_back(client.start(
        to_server.am_send(index % 2 == 0 ? 0 : UINT16_MAX, Bytes(data).first(index), payload)));
  }
  for (const AmId id : {AmId{UINT16_MAX}, AmId{0}}) {
    for (std::size_t index = id % 2; index < 60; index += 2) {
      ASSERT_EQ(header_size(next(id)), index);
    }
  }
  for (Pending<void>& send : sends) {
    EXPECT_EQ(send.outcome(), success);
  }
  EXPECT_FALSE(server.try_tag_probe(0, TagMask::any));
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(ActiveMessages, ReceiveForAnyIdGetsTheOldestThatNoOtherWaitsFor) {
  auto any = server.start(server.am_recv());
  auto five = server.start(server.am_recv(5));
  for (const AmId id : {AmId{5}, AmId{9}, AmId{3}, AmId{7}, AmId{3}}) {
    client.await(to_server.am_send(id, {}));
  }
  client.await(to_server.flush());
  EXPECT_EQ(five.get().id(), 5);
  EXPECT_EQ(any.get().id(), 9);
  EXPECT_EQ(next(7).id(), 7);
  EXPECT_EQ(server.await(server.am_recv()).id(), 3);
  EXPECT_EQ(next(3).id(), 3);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
  auto last = server.start(server.am_recv());
  EXPECT_TRUE(last.waits());
  server.stop();
  EXPECT_EQ(last.outcome(), Errc::closed);
}

Task<> collect(Worker& worker, std::optional<AmId> id, std::size_t count,
               std::vector<std::size_t>& sizes) {
  for (; count > 0; --count) {
    AmReceive receive = id ? worker.am_recv(*id) : worker.am_recv();
    const ActiveMessage message = co_await std::move(receive);
    EXPECT_EQ(message.header().size(), message.payload_size() / 100);
    EXPECT_TRUE(same(message.payload().value_or(Bytes()), pattern(message.payload_size())));
    sizes.push_back(message.payload_size());
  }
}

TEST_P(ActiveMessages, BurstKeepsItsOrderForTasksThatReceiveInALoop) {
  constexpr std::size_t count = 400;
  for (const std::optional<AmId> id : {std::optional<AmId>(1), std::optional<AmId>()}) {
    std::vector<std::size_t> sent;
    std::vector<std::size_t> received;
    std::vector<std::size_t> others;
    auto task = server.start(collect(server, id, count, received));
    auto other = server.start(collect(server, AmId{2}, id ? count / 50 : 0, others));
    std::vector<Buffer> payloads;
    std::vector<Pending<void>> sends;
    for (std::size_t size = 0; size < count; ++size) {
      const Bytes payload = payloads.emplace_back(pattern(size));
      sends.push_back(client.start(to_server.am_send(1, payload.first(size / 100), payload)));
      sent.push_back(size);
      if (id && size % 50 == 0) {
        sends.push_back(client.start(to_server.am_send(2, {})));
      }
    }
    EXPECT_EQ(task.outcome(), success);
    EXPECT_EQ(other.outcome(), success);
    EXPECT_EQ(received, sent);
  }
}

constexpr std::size_t burst_length = 300;

/// Runs of messages share an id and a header's size, and no two have the same bytes.
struct OfBurst {
  explicit OfBurst(std::size_t index)
      : id(static_cast<AmId>(index / 50)),
        header(pattern(index / 70, index)),
        payload(pattern(burst_length - index, ~index)) {}

  void expect_in(const ActiveMessage& message, PeerId sender) const {
    EXPECT_EQ(message.id(), id);
    EXPECT_EQ(message.sender(), sender);
    EXPECT_TRUE(same(message.header(), header));
    EXPECT_TRUE(same(message.payload().value_or(Bytes()), payload));
  }

  AmId id;
  Buffer header;
  Buffer payload;
};

Task<> receive_burst(Worker& worker, PeerId sender, std::vector<ActiveMessage>& every_third) {
  for (std::size_t index = 0; index < burst_length; ++index) {
    ActiveMessage message = co_await worker.am_recv();
    OfBurst(index).expect_in(message, sender);
    if (index % 3 == 0) {
      every_third.push_back(std::move(message));
    }
  }
}

TEST_P(ActiveMessages, KeptOnesOutlastLaterOnesAndTheirWorker) {
  std::vector<ActiveMessage> kept;
  std::vector<PeerId> senders;
  {
    Pair brief(route());
    std::vector<OfBurst> burst;
    burst.reserve(burst_length);
    for (std::size_t index = 0; index < burst_length; ++index) {
      burst.emplace_back(index);
    }
    for (int round = 0; round < 2; ++round) {
      Ends ends = join(brief.client, brief.server);
      senders.push_back(ends.far.id());
      auto task = brief.server.start(receive_burst(brief.server, ends.far.id(), kept));
      std::vector<Pending<void>> sends;
      sends.reserve(burst_length);
      for (const OfBurst& each : burst) {
        sends.push_back(brief.client.start(ends.near.am_send(each.id, each.header, each.payload)));
      }
      ASSERT_EQ(task.outcome(), success);
    }
  }
  ASSERT_EQ(kept.size(), 2 * burst_length / 3);
  for (std::size_t place = 0; place < 2 * burst_length; place += 3) {
    OfBurst(place % burst_length).expect_in(kept[place / 3], senders[place / burst_length]);
  }
}

TEST_P(ActiveMessages, LastOfABurstMayBeAllThatIsLeftOfItsWorker) {
  const auto second_of_two = [](Worker& worker) -> Task<ActiveMessage> {
    co_await worker.am_recv(1);
    co_return co_await worker.am_recv(1);
  };
  ActiveMessage message;
  {
    Pair brief(route());
    ASSERT_TRUE(brief.works());
    auto task = brief.server.start(second_of_two(brief.server));
    ASSERT_TRUE(task.waits());
    brief.server.paused = true;
    for (const std::size_t size : {std::size_t{1}, std::size_t{2}}) {
      brief.client.await(brief.to_server.am_send(1, {}, Bytes(data).first(size)));
    }
    brief.server.paused = false;
    message = task.get();
  }
  EXPECT_TRUE(same(message.payload().value_or(Bytes()), Bytes(data).first(2)));
}

TEST_P(ActiveMessages, EndpointReceivesItsOwnPeersAloneAndInOrder) {
  Node other(options());
  Ends ends = join(other, server);
  // The first receive on an endpoint finds letters waiting, and the later ones have a queue.
  for (int round = 0; round < 2; ++round) {
    for (std::size_t size = 1; size <= 3; ++size) {
      other.await(ends.near.am_send(1, Bytes(data).first(10 + size)));
      // Two peers' messages have an order only once the worker has read them.
      other.await(ends.near.flush());
      client.await(to_server.am_send(2, {}));
      client.await(to_server.am_send(1, Bytes(data).first(size)));
      client.await(to_server.flush());
    }
    const auto size_of = [&](AmReceive receive) {
      const ActiveMessage message = server.await(std::move(receive));
      return message.header().size();
    };
    EXPECT_EQ(size_of(to_client.am_recv(1)), 1U);
    EXPECT_EQ(size_of(server.am_recv(1)), 11U);
    EXPECT_EQ(size_of(server.am_recv(1)), 12U);
    EXPECT_EQ(size_of(server.am_recv(1)), 2U);
    EXPECT_EQ(size_of(to_client.am_recv(1)), 3U);
    EXPECT_TRUE(server.start(to_client.am_recv(1)).waits());
    EXPECT_EQ(size_of(ends.far.am_recv(1)), 13U);
    for (int count = 0; count < 3; ++count) {
      EXPECT_EQ(size_of(server.am_recv()), 0U);
    }
    EXPECT_EQ(server.unmatched_bytes(), 0U);
  }
}

TEST_P(ActiveMessages, EndpointHasFirstClaimAndItsCancelledReceiveConsumesNone) {
  auto on_worker = server.start(server.am_recv(1));
  auto cancelled = server.start(to_client.am_recv(1));
  auto tied = server.start(to_client.am_recv(1));
  cancelled.cancel();
  EXPECT_TRUE(says(cancelled.outcome(), Errc::cancelled, "am_recv from peer"));
  auto send = client.start(to_server.am_send(1, {}, data));
  ActiveMessage message = tied.get();
  EXPECT_TRUE(on_worker.waits());
  Buffer buffer(large);
  server.await(message.fetch(buffer));
  EXPECT_TRUE(same(buffer, data));
  EXPECT_EQ(send.outcome(), success);
}

TEST_P(ActiveMessages, EndpointGivesWhatALostPeerLeftAndThenFails) {
  auto reply = server.start(to_client.am_recv(2));
  auto announced = client.start(to_server.am_send(1, {}, data));
  client.await(to_server.am_send(1, {}, Bytes(data).first(small)));
  client.await(to_server.am_send(3, {}));
  server.await(to_client.am_recv(3));
  to_server.abort();
  EXPECT_TRUE(says(reply.outcome(), Errc::peer_lost, "am_recv from peer"));
  EXPECT_EQ(server.await(to_client.am_recv(1)).payload_size(), small);
  EXPECT_EQ(server.outcome(to_client.am_recv(1)), Errc::peer_lost);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
  EXPECT_EQ(server.outcome(Endpoint().am_recv(1)), Errc::invalid_argument);

  reconnect();
  auto stopped = server.start(to_client.am_recv(1));
  server.stop();
  EXPECT_EQ(stopped.outcome(), Errc::closed);
  EXPECT_EQ(server.outcome(to_client.am_recv(1)), Errc::closed);
}

TEST_P(ActiveMessages, ReplyReachesItsOwnSender) {
  Node other(options());
  Endpoint way = other.await(other.connect(server.address()));
  other.await(way.am_send(1, {}));
  AmSend reply = next().reply(2, Bytes(data).first(3));
  server.await(std::move(reply));
  EXPECT_EQ(header_size(other.await(other.am_recv(2))), 3U);
  EXPECT_TRUE(client.start(client.am_recv(2)).waits());
}

TEST_P(ActiveMessages, LongPayloadWaitsUntilItIsFetchedOrDeclined) {
  auto first = client.start(to_server.am_send(1, {}, data));
  auto second = client.start(to_server.am_send(1, {}, data));
  auto third = client.start(to_server.am_send(1, {}, data));
  ActiveMessage fetched = next();
  ActiveMessage declined = next();
  ActiveMessage dropped = next();
  EXPECT_TRUE(first.waits() && second.waits() && third.waits());
  dropped = ActiveMessage();
  declined.decline();
  EXPECT_EQ(second.outcome(), success);
  EXPECT_EQ(third.outcome(), success);

  Buffer buffer = blank(large);
  EXPECT_TRUE(says(server.outcome(declined.fetch(buffer)), Errc::invalid_argument, "already"));
  const Outcome too_small = server.outcome(fetched.fetch(MutableBytes(buffer).first(large - 1)));
  ASSERT_EQ(too_small, Errc::truncated);
  EXPECT_EQ(too_small.error->length(), large);
  EXPECT_TRUE(is_blank(buffer));
  auto fetch = server.start(fetched.fetch(buffer));
  fetched = ActiveMessage();
  EXPECT_EQ(fetch.outcome(), success);
  EXPECT_EQ(first.outcome(), success);
  EXPECT_TRUE(same(buffer, data));
}

TEST_P(ActiveMessages, CancelledReceiveConsumesNone) {
  auto cancelled = server.start(server.am_recv(1));
  auto behind = server.start(server.am_recv(1));
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  client.await(to_server.am_send(1, Bytes(data).first(5)));
  EXPECT_EQ(header_size(behind.get()), 5U);
}

TEST_P(ActiveMessages, CancelledSendIsWithdrawnOrItsFetchFails) {
  auto unseen = client.start(to_server.am_send(1, {}, data));
  drive_until([&] { return server.unmatched_bytes() != 0; });
  unseen.destroy();
  client.await(to_server.flush());
  EXPECT_EQ(server.unmatched_bytes(), 0U);

  for (const int moment : moments) {
    Buffer payload = data;
    Buffer buffer(large);
    auto send = client.start(to_server.am_send(1, {}, payload));
    ActiveMessage message = next();
    auto fetch = server.start(message.fetch(buffer));
    step(moment);
    send.destroy();
    fill_blank(payload);
    const Outcome outcome = fetch.outcome();
    EXPECT_TRUE(outcome == Errc::aborted || (outcome == success && buffer == data)) << moment;
  }
  EXPECT_TRUE(works());
}

TEST_P(ActiveMessages, CancelledFetchLetsGoOfItsBuffer) {
  for (const int moment : moments) {
    Buffer buffer(large);
    auto send = client.start(to_server.am_send(1, {}, data));
    auto fetch = server.start(next().fetch(buffer));
    step(moment);
    fetch.destroy();
    fill_blank(buffer);
    EXPECT_TRUE(is_one_of(send.outcome(), {success, Errc::aborted}));
    settle();
    EXPECT_TRUE(is_blank(buffer)) << moment;
  }
}

Task<> flood(Endpoint& peer, Bytes header, Bytes payload, int count) {
  for (; count > 0; --count) {
    co_await peer.am_send(1, header, payload);
  }
}

TEST_P(ActiveMessages, ShareTheBudgetWithTagsAndNoneIsLost) {
  Pair tight(route(), {.unmatched_budget = 64 * kib});
  auto sends = tight.client.start(flood(tight.to_server, {}, Bytes(data).first(kib), 300));
  drive_until([&] { return tight.server.unmatched_bytes() > 16 * kib; });
  auto tagged = tight.client.start(tight.to_server.tag_send(1, Bytes(data).first(2 * kib)));
  EXPECT_TRUE(sends.waits());
  EXPECT_LE(tight.server.unmatched_bytes(), 64 * kib);
  for (int count = 0; count < 300; ++count) {
    ASSERT_EQ(tight.server.await(tight.server.am_recv(1)).payload_size(), kib);
  }
  EXPECT_EQ(sends.outcome(), success);
  EXPECT_EQ(tagged.outcome(), success);
}

TEST_P(ActiveMessages, LongestHeaderGetsThroughThoughManyPeersShareTheSmallestBudget) {
  for (const std::size_t peers : {9U, 30U}) {
    Node hub(options(), {.unmatched_budget = 64 * kib});
    std::deque<Endpoint> ways;
    std::deque<Pending<void>> floods;
    for (std::size_t index = 0; index < peers; ++index) {
      ways.push_back(client.await(client.connect(hub.address())));
      floods.push_back(client.start(flood(ways.back(), Bytes(data).first(max_am_header),
                                          Bytes(data).first(index % 9 * kib), 10)));
    }
    for (std::size_t count = 0; count < 10 * peers; ++count) {
      ASSERT_LE(hub.unmatched_bytes(), 64 * kib);
      ASSERT_EQ(header_size(hub.await(hub.am_recv(1))), max_am_header);
    }
  }
}

TEST_P(ActiveMessages, ShortOneOutlastsItsSenderAndALongOneDoesNot) {
  client.await(to_server.am_send(1, {}, Bytes(data).first(small)));
  client.await(to_server.flush());
  auto held = client.start(to_server.am_send(2, {}, data));
  auto waiting = client.start(to_server.am_send(1, {}, data));
  ActiveMessage announced = next(2);
  to_server.abort();
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
  Buffer buffer(large);
  EXPECT_EQ(server.outcome(announced.fetch(buffer)), Errc::peer_lost);
  const ActiveMessage left = next();
  EXPECT_EQ(left.payload_size(), small);
  EXPECT_TRUE(is_one_of(server.outcome(left.reply(1, {})), {Errc::peer_lost, Errc::closed}));
  EXPECT_TRUE(server.start(server.am_recv(1)).waits());
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(ActiveMessages, MessageMayOutliveItsWorker) {
  ActiveMessage message;
  {
    Pair brief(route());
    auto send = brief.client.start(brief.to_server.am_send(1, Bytes(data).first(4), data));
    brief.client.await(brief.to_server.am_send(1, {}));
    message = brief.server.await(brief.server.am_recv(1));
  }
  EXPECT_TRUE(same(message.header(), Bytes(data).first(4)));
  EXPECT_EQ(server.outcome(message.fetch(data)), Errc::closed);
  EXPECT_EQ(server.outcome(message.reply(1, {})), Errc::closed);
}

TEST_P(ActiveMessages, WrongCallsAndAStoppedWorkerFail) {
  EXPECT_TRUE(says(client.outcome(to_server.am_send(1, Bytes(data).first(max_am_header + 1))),
                   Errc::invalid_argument, "4096"));
  EXPECT_EQ(client.outcome(Endpoint().am_send(1, {})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(header_size(ActiveMessage())), Errc::invalid_argument);
  const Exposed mute(server, route(), small);
  Endpoint holder = client.await(client.connect(mute.grant.descriptor()));
  EXPECT_EQ(client.outcome(holder.am_send(1, {})), Errc::access_denied);
  auto receive = server.start(server.am_recv(1));
  server.stop();
  EXPECT_EQ(receive.outcome(), Errc::closed);
  EXPECT_EQ(server.outcome(server.am_recv(1)), Errc::closed);
}

}  // namespace
}  // namespace verbline::test
