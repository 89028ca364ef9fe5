#include <array>
#include <optional>
#include <stop_token>
#include <vector>

#include "support/fixture.hpp"

// A receive that is cancelled either succeeds, or leaves its whole message for the next.

namespace verbline::test {
namespace {

/// Between them they take every path: whole in one read, whole in several, announced and staged,
/// and announced but too long for the budget below.
constexpr std::array<std::size_t, 6> sizes_of_every_path{8,         20 * kib, 200 * kib,
                                                         300 * kib, 2 * mib,  6 * mib};
constexpr std::size_t staging_budget = 8 * mib;

Task<> fail_after(int turns) {
  for (; turns > 0; --turns) {
    co_await yield();
  }
  throw Error(Errc::aborted, "the other operand");
}

class CancelledReceive : public RouteTest, protected Pair {
 protected:
  CancelledReceive() : Pair(route(), {.unmatched_budget = staging_budget}) {}

  void TearDown() override {
    EXPECT_TRUE(works());
    EXPECT_EQ(server.unmatched_bytes(), 0U);
  }

  /// Sends a message and a marker behind it. `try_once` receives into the buffer that it is given,
  /// gives that receive up at some moment, and returns whether it got the message all the same.
  void expect_nothing_lost(const std::function<bool(MutableBytes, int)>& try_once) {
    for (const std::size_t size : sizes_of_every_path) {
      const Buffer original = pattern(size, size);
      for (const int moment : {0, 1, 2, 3, 4, 5, 7, 12, 30}) {
        SCOPED_TRACE(testing::Message() << size << " bytes, moment " << moment);
        Buffer first = blank(size);
        auto send = client.start(to_server.tag_send(1, original));
        auto marker = client.start(to_server.tag_send(1, Bytes()));
        const bool got = try_once(first, moment);
        Buffer second = got ? first : blank(size);
        fill_blank(first);
        if (!got) {
          ASSERT_EQ(server.await(server.tag_recv(1, second)).length, size);
        }
        ASSERT_TRUE(same(second, original));
        ASSERT_EQ(server.await(server.tag_recv(1, second)).length, 0U);
        ASSERT_EQ(send.outcome(), success);
        ASSERT_EQ(marker.outcome(), success);
        ASSERT_TRUE(is_blank(first));
      }
    }
  }

  /// Gives each receive a few turns, until one succeeds.
  template <class Start>
  void retry_briefly(const Start& start) {
    for (int tries = 0; tries < 100'000; ++tries) {
      auto attempt = server.start(start());
      step(4);
      attempt.cancel();
      if (attempt.outcome() == success) {
        return;
      }
    }
    FAIL() << "no receive ever got the message";
  }
};
ON_ROUTES(CancelledReceive, routes());

TEST_P(CancelledReceive, ByItsScopeLosesNothing) {
  expect_nothing_lost([&](MutableBytes buffer, int moment) {
    auto receive = server.start(server.tag_recv(1, buffer));
    step(moment);
    receive.cancel();
    return receive.outcome() == success;
  });
}

TEST_P(CancelledReceive, TiedAndScatteredByAStopTokenLosesNothing) {
  expect_nothing_lost([&](MutableBytes buffer, int moment) {
    const std::vector<MutableBytes> parts = split_mutable(buffer, 7001);
    const std::stop_source source;
    auto receive = server.start(until_stopped(source.get_token(), to_client.tag_recv(1, parts)));
    step(moment);
    source.request_stop();
    return receive.outcome() == success;
  });
}

TEST_P(CancelledReceive, ByDestroyingItsTaskLosesNothing) {
  expect_nothing_lost([&](MutableBytes buffer, int moment) {
    auto receive = server.start(server.tag_recv(1, buffer));
    step(moment);
    const bool got = receive.done();
    receive.destroy();
    return got;
  });
}

TEST_P(CancelledReceive, ByTheFailureOfAnotherOperandLosesNothingEvenIfItHadSucceeded) {
  expect_nothing_lost([&](MutableBytes buffer, int moment) {
    EXPECT_EQ(server.outcome(when_all(within(1h, server.tag_recv(1, buffer)), fail_after(moment))),
              Errc::aborted);
    return false;
  });
}

TEST_P(CancelledReceive, UnderWhileConnectedLosesNothing) {
  expect_nothing_lost([&](MutableBytes buffer, int moment) {
    auto receive = while_connected(to_client, server.tag_recv(1, buffer));
    EXPECT_EQ(server.outcome(when_all(std::move(receive), fail_after(moment))), Errc::aborted);
    return false;
  });
}

TEST_P(CancelledReceive, ThatIsDestroyedBeforeItsTaskLosesNothing) {
  expect_nothing_lost([&](MutableBytes buffer, int moment) {
    bool got = false;
    Scope scope(server);
    const auto receive = std::make_unique<TagReceive>(server.tag_recv(1, buffer));
    scope.spawn([](TagReceive& borrowed, bool& has_got) -> Task<> {
      co_await borrowed;
      has_got = true;
    }(*receive, got));
    step(moment);
    return got;
  });
}

TEST_P(CancelledReceive, StreamBytesComeBackInOrderThoughAnotherReceiveWaits) {
  const Buffer bytes = pattern(25);
  Buffer scratch(30);
  const MutableBytes parts = scratch;
  auto all =
      server.start(when_all(to_client.stream_recv_exactly(parts.first(10)),
                            to_client.stream_recv_exactly(parts.subspan(10, 10)), sleep_for(1h)));
  Buffer received(bytes.size());
  auto next = server.start(to_client.stream_recv_exactly(received));
  client.await(to_server.stream_send(bytes));
  client.await(to_server.flush());
  all.cancel();
  EXPECT_EQ(next.outcome(), success);
  EXPECT_TRUE(same(received, bytes));
}

TEST_P(CancelledReceive, ThatHasSucceededButNotResumedItsTaskLosesNothing) {
  Buffer buffer(small);
  auto receive = server.start(server.tag_recv(1, buffer));
  auto probe = server.start(server.tag_probe(2));
  // The first task to run destroys the second.
  auto destroyer = server.start([](Pending<TagInfo>& other, Worker& worker) -> Task<> {
    co_await worker.tag_recv(0, MutableBytes());
    EXPECT_FALSE(other.done());
    other.destroy();
  }(receive, server));
  server.paused = true;
  for (const Tag tag : {3U, 0U, 1U, 2U}) {
    client.await(to_server.tag_send(tag, pattern(tag == 1 ? small : 0)));
  }
  server.paused = false;
  EXPECT_EQ(destroyer.outcome(), success);
  EXPECT_EQ(probe.outcome(), success);
  for (const Tag tag : {3U, 1U, 2U}) {
    Buffer next = blank(small);
    const TagInfo info = server.await(server.tag_recv(0, TagMask::any, next));
    EXPECT_EQ(info.tag, tag);
    EXPECT_TRUE(same(Bytes(next).first(info.length), pattern(tag == 1 ? small : 0)));
  }
}

TEST_P(CancelledReceive, ManyTogetherLeaveTheirMessagesInOrder) {
  constexpr std::uint64_t count = 300;
  std::vector<std::uint64_t> numbers(count);
  std::vector<Pending<void>> sends;
  std::vector<TagReceive> receives;
  std::vector<std::uint64_t> scratch(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    numbers[index] = index;
    sends.push_back(client.start(index % 3 == 0
                                     ? to_server.tag_send_sync(index % 2, bytes_of(numbers[index]))
                                     : to_server.tag_send(index % 2, bytes_of(numbers[index]))));
    receives.push_back(server.tag_recv(1, mutable_bytes_of(scratch[index])));
  }
  auto receiving = server.start(when_all(std::move(receives)));
  ASSERT_TRUE(receiving.waits());
  receiving.cancel();
  ASSERT_EQ(receiving.outcome(), Errc::cancelled);
  for (std::uint64_t expected = 0; expected < count; ++expected) {
    std::uint64_t number = 0;
    server.await(server.tag_recv(0, TagMask::any, mutable_bytes_of(number)));
    ASSERT_EQ(number, expected);
  }
}

TEST_P(CancelledReceive, AgainAndAgainStillGetsALongMessage) {
  const Buffer original = pattern(3 * mib);
  Buffer received = blank(original.size());
  auto send = client.start(to_server.tag_send(1, original));
  retry_briefly([&] { return server.tag_recv(1, received); });
  EXPECT_TRUE(same(received, original));
  EXPECT_EQ(send.outcome(), success);
}

TEST_P(CancelledReceive, LeavesASynchronousSendWaitingAndFreeToBeCancelled) {
  const Buffer original = pattern(3 * mib);
  Buffer received(original.size());
  for (const int moment : {0, 1, 2, 3}) {
    auto send = client.start(to_server.tag_send_sync(1, original));
    server.await(server.tag_probe(1));
    auto receive = server.start(server.tag_recv(1, received));
    step(moment);
    receive.cancel();
    if (receive.outcome() != success) {
      ASSERT_TRUE(send.waits());
      ASSERT_LE(server.unmatched_bytes(), staging_budget);
      send.cancel();
      client.await(to_server.flush());
      ASSERT_FALSE(server.try_tag_probe(1));
    }
    ASSERT_EQ(send.outcome() == success, receive.outcome() == success);
  }
}

TEST_P(CancelledReceive, FetchCanBeTriedAgain) {
  for (const std::size_t size : {20 * kib, 2 * mib, 6 * mib}) {
    const Buffer original = pattern(size);
    for (const int moment : moments) {
      SCOPED_TRACE(testing::Message() << size << " bytes, moment " << moment);
      auto send = client.start(to_server.am_send(1, Bytes(), original));
      ActiveMessage message = server.await(server.am_recv(1));
      Buffer first(size);
      ASSERT_EQ(server.outcome(when_all(message.fetch(first), fail_after(moment))), Errc::aborted);
      fill_blank(first);
      Buffer second(size);
      ASSERT_EQ(server.outcome(message.fetch(second)), success);
      ASSERT_TRUE(same(second, original));
      ASSERT_TRUE(is_blank(first));
      ASSERT_EQ(send.outcome(), success);
    }
  }
}

TEST_P(CancelledReceive, ActiveMessagesStreamsAndNoticesComeBackInOrder) {
  Exposed target(server, route(), small);
  const RemoteMemory memory = to_server.import(target.grant.descriptor());
  const Buffer payload = pattern(large);
  const Buffer bytes = pattern(30);
  auto announced = client.start(to_server.am_send(1, Bytes(), payload));
  client.await(to_server.am_send(2, bytes));
  client.await(to_server.stream_send(bytes));
  for (const std::uint64_t value : {1U, 2U}) {
    client.await(to_server.write(memory, 0, Bytes(), {.notify = value}));
  }
  client.await(to_server.tag_send(1, Bytes()));
  server.await(server.tag_recv(1, MutableBytes()));

  Buffer head(10);
  Buffer middle(10);
  EXPECT_EQ(server.outcome(when_all(server.am_recv(), to_client.am_recv(2),
                                    to_client.stream_recv_exactly(head),
                                    to_client.stream_recv_some(middle), target.grant.next_notice(),
                                    target.grant.next_notice(), fail_after(5))),
            Errc::aborted);

  Buffer received(large);
  ActiveMessage first = server.await(server.am_recv());
  server.await(first.fetch(received));
  EXPECT_TRUE(same(received, payload));
  EXPECT_EQ(announced.outcome(), success);
  const ActiveMessage second = server.await(server.am_recv());
  EXPECT_TRUE(same(second.header(), bytes));
  Buffer stream(bytes.size());
  server.await(to_client.stream_recv_exactly(stream));
  EXPECT_TRUE(same(stream, bytes));
  EXPECT_EQ(server.await(target.grant.next_notice()).value, 1U);
  EXPECT_EQ(server.await(target.grant.next_notice()).value, 2U);
}

TEST_P(CancelledReceive, MessageComesBackEvenAfterItsSenderHasClosed) {
  Buffer buffer(small);
  auto both = server.start(when_all(server.tag_recv(1, buffer), sleep_for(1h)));
  client.await(to_server.tag_send(1, pattern(small)));
  client.await(to_server.close());
  const PeerId sender = std::exchange(to_client, {}).id();
  settle();
  both.cancel();
  EXPECT_EQ(both.outcome(), Errc::cancelled);
  Buffer received(small);
  EXPECT_EQ(server.await(server.endpoint(sender).tag_recv(1, received)).sender, sender);
  EXPECT_TRUE(same(received, pattern(small)));
  reconnect();
}

}  // namespace
}  // namespace verbline::test
