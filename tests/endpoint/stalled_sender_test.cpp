#include <array>

#include "support/fixture.hpp"

// A sender that stops in the middle of a message does not keep other peers' messages waiting.

namespace verbline::test {
namespace {

class StalledSender : public PairTest {
 protected:
  /// Has the client announce a message, and then poll no more. A message from several buffers needs
  /// its sender on every route.
  Pending<void> announce_and_stop() {
    auto send = client.start(to_server.tag_send(1, parts));
    server.await(to_client.tag_probe(1));
    client.paused = true;
    return send;
  }

  PeerId next_sender() { return server.await(server.tag_recv(1, received)).sender; }

  void expect_stalled_message_next(Pending<void>& send) {
    client.paused = false;
    EXPECT_EQ(next_sender(), to_client.id());
    EXPECT_TRUE(same(received, original));
    EXPECT_EQ(send.outcome(), success);
  }

  const Buffer original = pattern(large);
  const std::array<Bytes, 2> parts{Bytes(original).first(1), Bytes(original).subspan(1)};
  Buffer received = blank(large);
  Node other{options()};
  Ends healthy = join(other, server);
};
ON_ROUTES(StalledSender, routes());

TEST_P(StalledSender, GivesUpAReceiveForAnySenderAndLosesNothing) {
  auto send = announce_and_stop();
  other.await(healthy.near.tag_send(1, Bytes()));
  EXPECT_EQ(next_sender(), healthy.far.id());
  // Now that it is known to be stalled, also when its message has the receive first.
  for (int round = 0; round < 100; ++round) {
    auto receive = server.start(server.tag_recv(1, received));
    other.await(healthy.near.tag_send(1, Bytes()));
    ASSERT_EQ(receive.get().sender, healthy.far.id());
  }
  expect_stalled_message_next(send);
}

TEST_P(StalledSender, IsPassedByReceivesThatKeepTimingOut) {
  auto send = announce_and_stop();
  other.await(healthy.near.tag_send(1, Bytes()));
  int tries = 0;
  while (server.outcome(within(20ms, server.tag_recv(1, received))) == Errc::timed_out) {
    ASSERT_LT(++tries, 1000);
  }
  expect_stalled_message_next(send);
}

TEST_P(StalledSender, KeepsTheOrderOfItsOwnMessages) {
  auto send = client.start(to_server.tag_send(1, parts));
  client.await(to_server.tag_send(1, Bytes()));
  client.await(to_server.tag_send(2, Bytes()));
  server.await(server.tag_probe(2));
  client.paused = true;
  for (int round = 0; round < 2; ++round) {
    other.await(healthy.near.tag_send(1, Bytes()));
    EXPECT_EQ(next_sender(), healthy.far.id());
  }
  EXPECT_EQ(server.outcome(server.tag_recv(2, received)), success);
  expect_stalled_message_next(send);
  EXPECT_EQ(server.await(server.tag_recv(1, received)).length, 0U);
}

TEST_P(StalledSender, GivesUpAReceiveThoughAMessageOfAnotherTagHasBeenReceivedSince) {
  auto send = client.start(to_server.tag_send(1, parts));
  client.await(to_server.tag_send(2, Bytes()));
  server.await(server.tag_probe(2));
  client.paused = true;
  auto receive = server.start(server.tag_recv(1, received));
  server.await(server.tag_recv(2, MutableBytes()));
  other.await(healthy.near.tag_send(1, Bytes()));
  EXPECT_EQ(receive.get().sender, healthy.far.id());
  expect_stalled_message_next(send);
}

TEST_P(StalledSender, KeepsAReceiveOnceItsNextMessageHasGoneToAnother) {
  auto send = client.start(to_server.tag_send(1, parts));
  auto next_send = client.start(to_server.tag_send(1, Bytes(original).first(mib)));
  client.await(to_server.tag_send(2, Bytes()));
  server.await(server.tag_probe(2));
  client.paused = true;
  Buffer next(mib);
  auto first = server.start(server.tag_recv(1, received));
  auto second = server.start(to_client.tag_recv(1, next));
  other.await(healthy.near.tag_send(1, Bytes()));
  server.await(sleep_for(1s));
  client.paused = false;
  EXPECT_EQ(first.get().length, large);
  EXPECT_EQ(second.get().length, mib);
}

TEST_P(StalledSender, GivesUpAReceiveToAPeerThatHasComeBackFromItsOwnStall) {
  auto send = announce_and_stop();
  auto others_send = other.start(healthy.near.tag_send(2, parts));
  server.await(server.tag_probe(2));
  other.paused = true;
  Buffer others(large);
  auto others_receive = server.start(server.tag_recv(2, others));
  auto receive = server.start(server.tag_recv(1, received));
  server.await(sleep_for(1s));
  auto short_send = other.start(healthy.near.tag_send(1, Bytes()));
  other.paused = false;
  EXPECT_EQ(receive.get().sender, healthy.far.id());
  expect_stalled_message_next(send);
}

TEST_P(StalledSender, WithManyMessagesIsPassedByInOrderAndLosesNone) {
  auto send = client.start(to_server.tag_send(1, parts));
  constexpr std::uint64_t count = 200;
  for (std::uint64_t number = 0; number < count; ++number) {
    client.await(to_server.tag_send(1, bytes_of(number)));
  }
  client.await(to_server.tag_send(2, Bytes()));
  server.await(server.tag_probe(2));
  client.paused = true;
  const auto expect_number = [&](std::uint64_t number, const Endpoint& sender) {
    EXPECT_EQ(next_sender(), sender.id());
    EXPECT_TRUE(same(Bytes(received).first(sizeof number), bytes_of(number)));
  };
  for (std::uint64_t number = 0; number < count; ++number) {
    other.await(healthy.near.tag_send(1, bytes_of(number)));
    if (number % 2 == 1) {
      expect_number(number - 1, healthy.far);
      expect_number(number, healthy.far);
    }
  }
  expect_stalled_message_next(send);
  for (std::uint64_t number = 0; number < count; ++number) {
    expect_number(number, to_client);
  }
}

TEST_P(StalledSender, KeepsAReceiveThatIsTiedToIt) {
  auto send = announce_and_stop();
  auto receive = server.start(to_client.tag_recv(1, received));
  other.await(healthy.near.tag_send(1, Bytes()));
  server.await(sleep_for(1s));
  EXPECT_TRUE(receive.waits());
  client.paused = false;
  EXPECT_EQ(receive.get().length, large);
  EXPECT_EQ(send.outcome(), success);
}

}  // namespace
}  // namespace verbline::test
