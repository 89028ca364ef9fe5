#include <algorithm>
#include <vector>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/scenario.hpp"

namespace verbline::test {
namespace {

class Streams : public PairTest {
 protected:
  /// Reads until the stream ends, and says how it did.
  Outcome drain(Buffer& all) {
    Buffer buffer(mib);
    return outcome_of([&] {
      while (const std::size_t size = server.await(to_client.stream_recv_some(buffer))) {
        all.insert(all.end(), buffer.begin(), buffer.begin() + static_cast<std::ptrdiff_t>(size));
      }
    });
  }

  void send_and_flush(Bytes data) {
    client.await(to_server.stream_send(data));
    client.await(to_server.flush());
  }
};
ON_ROUTES(Streams, routes());

Task<> send_in_parts(Endpoint& peer, Bytes data, std::uint64_t seed) {
  for (Dice dice(seed); !data.empty();) {
    const std::size_t size = std::min(data.size(), dice.size_up_to(mib) * dice.size_up_to(8));
    co_await peer.stream_send(data.first(size));
    data = data.subspan(size);
  }
  co_await peer.stream_shutdown();
}

Task<> receive_in_parts(Endpoint& peer, MutableBytes buffer, std::uint64_t seed) {
  for (Dice dice(seed); !buffer.empty();) {
    std::size_t size = std::min(buffer.size(), dice.size_up_to(mib) * dice.size_up_to(8));
    if (dice.one_in(2)) {
      co_await peer.stream_recv_exactly(buffer.first(size));
    } else {
      size = co_await peer.stream_recv_some(buffer.first(size));
    }
    buffer = buffer.subspan(size);
  }
}

TEST_P(Streams, CarryTheirBytesBothWaysHoweverTheyAreCut) {
  const Buffer data = pattern(effort<std::size_t>(9, 200) * mib);
  Buffer there = blank(data.size());
  Buffer here = blank(data.size());
  auto near = client.start(
      when_all(send_in_parts(to_server, data, 1), receive_in_parts(to_server, here, 2)));
  server.await(when_all(send_in_parts(to_client, data, 3), receive_in_parts(to_client, there, 4)));
  near.get();
  EXPECT_TRUE(same(there, data));
  EXPECT_TRUE(same(here, data));
  EXPECT_EQ(server.unmatched_bytes() + client.unmatched_bytes(), 0U);
}

TEST_P(Streams, SomeGivesWhatIsThereAndExactlyWaitsForAll) {
  const Buffer data = pattern(30);
  Buffer first = blank(20);
  Buffer second = blank(100);
  auto exact = server.start(to_client.stream_recv_exactly(first));
  auto some = server.start(to_client.stream_recv_some(second));
  send_and_flush(Bytes(data).first(12));
  EXPECT_TRUE(exact.waits());
  EXPECT_TRUE(some.waits());
  send_and_flush(Bytes(data).last(18));
  EXPECT_EQ(exact.outcome(), success);
  ASSERT_EQ(some.get(), 10U);
  EXPECT_TRUE(same(first, Bytes(data).first(20)));
  EXPECT_TRUE(same(Bytes(second).first(10), Bytes(data).last(10)));
  EXPECT_TRUE(is_blank(Bytes(second).subspan(10)));
}

TEST_P(Streams, SendsThatAreInFlightTogetherDoNotMix) {
  const Buffer data = pattern(3 * large);
  std::vector<Pending<void>> sends;
  for (const Bytes part : split(data, large / 2)) {
    sends.push_back(client.start(to_server.stream_send(part)));
  }
  Buffer all = blank(data.size());
  server.await(to_client.stream_recv_exactly(all));
  EXPECT_TRUE(same(all, data));
}

TEST_P(Streams, ShutdownEndsOneDirectionAndNothingElse) {
  const Buffer data = pattern(small);
  client.await(when_all(to_server.stream_send(data), to_server.stream_shutdown()));
  EXPECT_TRUE(says(client.outcome(to_server.stream_send(data)), Errc::closed, "shut down"));
  EXPECT_EQ(client.outcome(to_server.stream_shutdown()), success);
  Buffer all;
  EXPECT_EQ(drain(all), success);
  EXPECT_EQ(drain(all), success);
  EXPECT_TRUE(same(all, data));
  server.await(to_client.stream_send(data));
  client.await(to_server.stream_recv_exactly(all));
  EXPECT_TRUE(works());
}

TEST_P(Streams, ExactReceiveThatMeetsTheEndConsumesNothing) {
  Buffer buffer(2 * small);
  auto receive = server.start(to_client.stream_recv_exactly(buffer));
  const Buffer data = pattern(small);
  send_and_flush(data);
  client.await(to_server.close());
  EXPECT_TRUE(says(receive.outcome(), Errc::closed, "after 64 of the 128 bytes"));
  Buffer all;
  EXPECT_EQ(drain(all), success);
  EXPECT_TRUE(same(all, data));
}

TEST_P(Streams, CancelledReceiveConsumesNothingAndLetsGoOfItsBuffer) {
  const Buffer data = pattern(large);
  for (const int moment : moments) {
    Buffer first(large + 1);
    Buffer second = blank(large);
    auto cancelled = server.start(to_client.stream_recv_exactly(first));
    auto behind = server.start(to_client.stream_recv_exactly(second));
    auto send = client.start(to_server.stream_send(data));
    step(moment);
    cancelled.destroy();
    fill_blank(first);
    ASSERT_EQ(behind.outcome(), success);
    ASSERT_EQ(send.outcome(), success);
    EXPECT_TRUE(same(second, data)) << moment;
    EXPECT_TRUE(is_blank(first)) << moment;
  }
}

TEST_P(Streams, SlowReaderHoldsUpItsStreamAndNoMessage) {
  const Buffer data = pattern(12 * mib);
  auto send = client.start(to_server.stream_send(data));
  drive_until([&] { return server.unmatched_bytes() > 3 * mib; });
  EXPECT_TRUE(works());
  EXPECT_TRUE(send.waits());
  EXPECT_LE(server.unmatched_bytes(), 4 * mib);
  Buffer all(data.size());
  server.await(to_client.stream_recv_exactly(all));
  EXPECT_EQ(send.outcome(), success);
  EXPECT_TRUE(same(all, data));
}

TEST_P(Streams, SendThatIsCancelledPartWayBreaksTheStreamAndAnEarlierCancelDoesNot) {
  const Buffer data = pattern(12 * mib);
  auto first = client.start(to_server.stream_send(data));
  auto never_begun = client.start(to_server.stream_send(data));
  never_begun.destroy();
  Buffer all(data.size());
  server.await(to_client.stream_recv_exactly(all));

  auto cut = client.start(to_server.stream_send(data));
  auto behind = client.start(to_server.stream_send(data));
  drive_until([&] { return server.unmatched_bytes() != 0; });
  cut.destroy();
  EXPECT_TRUE(says(behind.outcome(), Errc::aborted, "part-way"));
  all.clear();
  EXPECT_TRUE(says(drain(all), Errc::aborted, "part-way"));
  EXPECT_TRUE(same(all, Bytes(data).first(all.size())));
  EXPECT_TRUE(works());
}

TEST_P(Streams, CancelledSendSucceedsExactlyIfAllOfItArrives) {
  const Buffer data = pattern(20 * kib);
  for (const int moment : moments) {
    Pair pair(route());
    auto send = pair.client.start(pair.to_server.stream_send(data));
    step(moment);
    send.cancel();
    const bool has_succeeded = send.outcome() == success;
    auto end = pair.client.start(pair.to_server.stream_shutdown());
    Buffer all(data.size());
    EXPECT_EQ(pair.server.outcome(pair.to_client.stream_recv_exactly(all)) == success,
              has_succeeded)
        << moment;
  }
}

TEST_P(Streams, KeepToTheSmallestBudget) {
  Pair tight(route(), {.unmatched_budget = 64 * kib});
  const Buffer data = pattern(mib);
  auto send = tight.client.start(tight.to_server.stream_send(data));
  Buffer all = blank(data.size());
  for (const MutableBytes part : split_mutable(all, 40 * kib)) {
    settle();
    ASSERT_LE(tight.server.unmatched_bytes(), 64 * kib);
    tight.server.await(tight.to_client.stream_recv_exactly(part));
  }
  EXPECT_TRUE(same(all, data));
}

TEST_P(Streams, BytesOfAKilledPeerAreGivenAndThenItsLoss) {
  const Buffer data = pattern(100 * kib);
  const Descriptor address = server.address();
  PeerProcess peer([&](Channel& test) {
    Node node(options());
    Endpoint endpoint = node.await(node.connect(address));
    node.await(endpoint.stream_send(data));
    node.await(endpoint.flush());
    test.tell();
    test.hear();
  });
  to_client = server.await(server.accept());
  peer.hear();
  peer.kill();
  Buffer all;
  EXPECT_EQ(drain(all), Errc::peer_lost);
  EXPECT_TRUE(same(all, data));
}

TEST_P(Streams, AbortDropsWhatIsUnreadAndThatIsNoEnd) {
  send_and_flush(pattern(small));
  client.await(to_server.close());
  to_client.abort();
  Buffer all;
  EXPECT_EQ(drain(all), Errc::closed);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Streams, WrongCallsAndAStoppedWorkerFail) {
  Buffer buffer(1);
  EXPECT_EQ(server.outcome(to_client.stream_recv_some({})), Errc::invalid_argument);
  EXPECT_EQ(server.outcome(Endpoint().stream_send(buffer)), Errc::invalid_argument);
  EXPECT_EQ(server.outcome(server.endpoint(PeerId{99}).stream_recv_some(buffer)), Errc::closed);
  const Exposed mute(server, route(), small);
  Endpoint holder = client.await(client.connect(mute.grant.descriptor()));
  EXPECT_EQ(client.outcome(holder.stream_send(buffer)), Errc::access_denied);
  auto receive = server.start(to_client.stream_recv_some(buffer));
  server.stop();
  EXPECT_EQ(receive.outcome(), Errc::closed);
  EXPECT_EQ(server.outcome(to_client.stream_recv_exactly(buffer)), Errc::closed);
}

}  // namespace
}  // namespace verbline::test
