#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "support/fixture.hpp"

// Once an operation has ended, in whatever way, nothing touches its buffer, and a receiver gets a
// whole message or an error.

namespace verbline::test {
namespace {

class Cancelling : public PairTest {
 protected:
  /// Too much for any ring or socket buffer, so that a transfer takes many turns.
  static constexpr std::size_t size = 12 * mib;

  /// Checks a receive whose sender gave up and then wrote over its buffer.
  void expect_original_or_nothing(Pending<TagInfo>& receive, Errc failure) {
    receive.cancel();
    if (receive.outcome() == success) {
      EXPECT_TRUE(same(received, original));
    } else {
      EXPECT_TRUE(is_one_of(receive.outcome(), {failure, Errc::cancelled}));
    }
  }

  const Buffer original = pattern(size);
  Buffer received = blank(size);
};
ON_ROUTES(Cancelling, routes());

TEST_P(Cancelling, ReceiveBeforeAMatchConsumesNothing) {
  auto freed = std::make_unique<Buffer>(small);
  auto destroyed = server.start(server.tag_recv(1, *freed));
  auto cancelled = server.start(to_client.tag_recv(1, received));
  auto probe = server.start(server.tag_probe(1));
  destroyed.destroy();
  freed.reset();
  cancelled.cancel();
  probe.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  EXPECT_EQ(probe.outcome(), Errc::cancelled);
  EXPECT_TRUE(
      says(server.outcome(within(1ms, server.tag_recv(1, received))), Errc::timed_out, "tag_recv"));

  Buffer buffer = pattern(small);
  client.await(to_server.tag_send(1, buffer));
  EXPECT_EQ(server.await(server.tag_recv(1, buffer)).length, small);
  EXPECT_TRUE(is_blank(received));
}

TEST_P(Cancelling, WhenAnyLosesNoMessageIfTwoReceivesEndTogether) {
  auto either = server.start(
      when_any(server.tag_recv(1, MutableBytes()), server.tag_recv(2, MutableBytes())));
  server.paused = true;
  client.await(to_server.tag_send(2, Bytes()));
  client.await(to_server.tag_send(1, Bytes()));
  server.paused = false;
  const auto any = either.get();
  client.await(to_server.flush());
  EXPECT_EQ(any.index, 1U);
  EXPECT_NE(std::get<0>(any.values).has_value(), server.try_tag_probe(1).has_value());
}

TEST_P(Cancelling, SendThatNobodyReceivesIsWithdrawnWithoutThePeersHelp) {
  auto send = client.start(to_server.tag_send(1, original));
  server.await(server.tag_probe(1));
  server.paused = true;
  send.cancel();
  EXPECT_EQ(send.outcome(), Errc::cancelled);
  server.paused = false;
  client.await(to_server.flush());
  EXPECT_FALSE(server.try_tag_probe(1));
  EXPECT_EQ(server.unmatched_bytes(), 0U);
  EXPECT_TRUE(works());
}

TEST_P(Cancelling, SendBeforeAnyProgressThenCloseDeliversNothing) {
  auto send = client.start(to_server.tag_send(1, original));
  send.cancel();
  client.await(to_server.close());
  EXPECT_EQ(send.outcome(), Errc::cancelled);
  EXPECT_EQ(server.outcome(to_client.tag_recv(1, received)), Errc::closed);
  EXPECT_TRUE(is_blank(received));
}

TEST_P(Cancelling, SendAtAnyMomentGivesTheOriginalBytesOrNothing) {
  Buffer data;
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    data = original;
    auto receive = server.start(server.tag_recv(1, received));
    auto send = client.start(to_server.tag_send(1, data));
    step(moment);
    server.paused = true;
    if (moment % 2 == 0) {
      send.cancel();
      ASSERT_TRUE(is_one_of(send.outcome(), {success, Errc::cancelled}));
    }
    send.destroy();
    fill_blank(data);
    server.paused = false;
    client.await(to_server.flush());
    ASSERT_TRUE(delivers(client, to_server, server));
    expect_original_or_nothing(receive, Errc::aborted);
    ASSERT_FALSE(server.try_tag_probe(1));
  }
}

TEST_P(Cancelling, AbortAtAnyMomentGivesTheOriginalBytesOrNothing) {
  Buffer data;
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    reconnect();
    data = original;
    auto receive = server.start(to_client.tag_recv(1, received));
    auto send = client.start(to_server.tag_send(1, data));
    step(moment);
    server.paused = true;
    to_server.abort();
    ASSERT_TRUE(is_one_of(send.outcome(), {success, Errc::closed}));
    fill_blank(data);
    server.paused = false;
    ASSERT_TRUE(is_one_of(receive.outcome(), {success, Errc::peer_lost, Errc::aborted}));
    ASSERT_TRUE(receive.outcome() != success || same(received, original));
  }
}

TEST_P(Cancelling, ReceiveThatOutlastsItsSenderHasNoByteOfItsMessage) {
  for (int turns = 0; turns < 4; ++turns) {
    SCOPED_TRACE(turns);
    reconnect();
    fill_blank(received);
    auto send = client.start(to_server.tag_send(1, original));
    server.await(server.tag_probe(1));
    auto receive = server.start(server.tag_recv(1, received));
    step(2 * turns);
    server.paused = true;
    // More than one poll takes, so that the receiver's next copy fails before it learns why.
    Scope others(client);
    for (int count = 0; count < 300; ++count) {
      others.spawn(as_result(to_server.tag_send(2, Bytes())));
    }
    to_server.abort();
    server.paused = false;
    // The kernel may take its time over what a closed socket still holds.
    ASSERT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
    EXPECT_TRUE(!receive.waits() || is_blank(received));
  }
}

TEST(CancellingACopyThatWasCutShort, FailsTheReceiveWhoseBufferItTouched) {
  Pair pair({.name = "shm", .transport = Transport::shm, .direct = true});
  // Ordinary memory, which the receiver does not map.
  struct alignas(64 * kib) Pages : std::array<std::byte, large> {};
  const auto pages = std::make_unique<Pages>();
  const MutableBytes source(pages->data(), large);
  std::ranges::fill(source, std::byte{7});
  auto send = pair.client.start(pair.to_server.tag_send(1, source));
  pair.server.await(pair.server.tag_probe(1));

  // The kernel's copy ends at this page.
  pair.client.paused = true;
  ASSERT_EQ(::mprotect(source.data() + (64 * kib), 64 * kib, PROT_NONE), 0);
  Buffer received = blank(large);
  auto receive = pair.server.start(pair.server.tag_recv(1, received));
  ASSERT_TRUE(receive.waits());
  ASSERT_EQ(::mprotect(source.data(), large, PROT_READ | PROT_WRITE), 0);
  if (is_blank(received)) {
    GTEST_SKIP() << "the kernel makes no copies between processes here";
  }
  send.cancel();
  pair.client.paused = false;
  pair.client.await(pair.to_server.tag_send(1, Bytes()));
  EXPECT_EQ(receive.outcome(), Errc::aborted);
}

TEST_P(Cancelling, ReceiveAtAnyMomentLeavesItsBufferAloneFromThenOn) {
  Buffer second(size);
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    auto receive = server.start(server.tag_recv(1, received));
    auto send = client.start(to_server.tag_send(1, original));
    step(moment);
    client.paused = true;
    receive.cancel();
    ASSERT_TRUE(is_one_of(receive.outcome(), {success, Errc::cancelled}));
    ASSERT_TRUE(receive.outcome() != success || same(received, original));
    fill_blank(received);
    client.paused = false;

    auto again = server.start(server.tag_recv(1, second));
    ASSERT_EQ(send.outcome(), success);
    ASSERT_TRUE(delivers(client, to_server, server));
    ASSERT_NE(again.done(), receive.outcome() == success);
    ASSERT_TRUE(!again.done() || same(second, original));
    ASSERT_TRUE(is_blank(received));
  }
}

TEST_P(Cancelling, BothSidesAtOnceLeavesTheConnectionUsable) {
  for (const int moment : moments) {
    auto receive = server.start(server.tag_recv(1, received));
    auto send = client.start(to_server.tag_send(1, original));
    step(moment);
    receive.destroy();
    send.destroy();
    fill_blank(received);
    ASSERT_TRUE(works()) << moment;
    ASSERT_TRUE(is_blank(received)) << moment;
  }
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Cancelling, QueuedSendsOfEverySizeArriveWholeOrNotAtAll) {
  // Enough to fill the way, so that one send is caught half written and the rest still queued.
  constexpr std::size_t count = 600;
  const auto message = [&](const Buffer& from, Tag tag) {
    return Bytes(from).subspan(tag * 20 * kib, 1 + (tag * 7919 % (20 * kib)));
  };
  Buffer data = original;
  std::vector<Pending<void>> sends;
  sends.reserve(count);
  server.paused = true;
  for (Tag tag = 0; tag < count; ++tag) {
    sends.push_back(client.start(to_server.tag_send(tag, message(data, tag))));
  }
  settle();
  for (auto& send : sends) {
    send.cancel();
  }
  settle();
  fill_blank(data);
  server.paused = false;
  client.await(to_server.flush());
  for (Tag tag = 0; tag < count; ++tag) {
    if (sends[tag].outcome() == success || server.try_tag_probe(tag)) {
      const TagInfo info = server.await(server.tag_recv(tag, received));
      ASSERT_TRUE(same(Bytes(received).first(info.length), message(original, tag)));
    }
  }
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

using Lifetimes = RouteTest;
ON_ROUTES(Lifetimes, routes());

TEST_P(Lifetimes, DestroyingAWorkerFailsEveryPendingOperationWithinItsDestructor) {
  Node peer(options());
  std::optional<Node> node(std::in_place, options());
  Ends ends = join(*node, peer);
  Exposed own(*node, route(), small);
  Listener listener = node->listen("127.0.0.1:0");
  const Buffer data = pattern(large);
  peer.paused = true;
  auto waits = node->start(when_all(
      as_result(node->tag_recv(1, MutableBytes())), as_result(node->tag_probe(1)),
      as_result(node->accept()), as_result(node->connect(peer.address())),
      as_result(listener.accept()), as_result(own.grant.next_notice()), as_result(sleep_for(1h)),
      as_result(ends.near.tag_send(1, data)), as_result(node->flush())));
  ASSERT_TRUE(waits.waits());
  node.reset();
  ASSERT_TRUE(waits.done());
  std::apply(
      [](const auto&... results) {
        const std::vector<std::error_code> codes{results.code()...};
        EXPECT_EQ(codes, std::vector(codes.size(), make_error_code(Errc::closed)));
      },
      waits.get());

  peer.paused = false;
  EXPECT_EQ(peer.outcome(ends.far.until_closed()), Errc::peer_lost);
  EXPECT_FALSE(ends.near.is_open());
  EXPECT_EQ(peer.outcome(ends.near.tag_send(1, Bytes())), Errc::closed);
}

TEST_P(Lifetimes, ResourcesMayBeDestroyedInEveryOrderWithWorkInFlight) {
  Node peer(options());
  const Buffer data = pattern(mib);
  Buffer landing(mib);
  std::array<std::size_t, 5> order{};
  std::iota(order.begin(), order.end(), 0);
  std::size_t round = 0;
  do {
    std::optional<Context> context(std::in_place, options());
    std::optional<Node> node(std::in_place, *context);
    Ends ends = join(*node, peer);
    Region region = context->allocate(mib);
    Grant grant = node->grant(region, Access::write);
    const RemoteMemory memory = ends.far.import(grant.descriptor());
    auto write = peer.start(ends.far.write(memory, 0, data));
    auto receive = peer.start(ends.far.tag_recv(1, landing));
    auto send = node->start(ends.near.tag_send(1, data));
    auto notice = node->start(grant.next_notice());
    const std::array<std::function<void()>, 5> destroy{
        [&] { context.reset(); }, [&] { node.reset(); }, [&] { ends.near = Endpoint(); },
        [&] { region = Region(); }, [&] { grant = Grant(); }};
    for (const std::size_t index : order) {
      step(static_cast<int>(round++ % 4));
      destroy[index]();
    }
    ASSERT_TRUE(is_one_of(notice.outcome(), {Errc::closed, Errc::revoked}));
    ASSERT_TRUE(is_one_of(send.outcome(), {success, Errc::closed}));
    ASSERT_TRUE(is_one_of(write.outcome(), {success, Errc::access_denied, Errc::peer_lost}));
    ASSERT_TRUE(is_one_of(receive.outcome(), {success, Errc::aborted, Errc::peer_lost}));
  } while (std::ranges::next_permutation(order).found);
}

TEST_P(Lifetimes, TaskMayDestroyTheEndpointThatJustWokeIt) {
  const auto hang_up = [](Endpoint peer) -> Task<> { co_await peer.tag_recv(1, MutableBytes()); };
  Pair pair(route());
  auto task = pair.server.start(hang_up(std::move(pair.to_client)));
  pair.server.paused = true;
  for (int count = 0; count < 3; ++count) {
    pair.client.await(pair.to_server.tag_send(1, Bytes()));
  }
  pair.server.paused = false;
  EXPECT_EQ(task.outcome(), success);
  EXPECT_EQ(pair.client.outcome(pair.to_server.until_closed()), Errc::peer_lost);
}

}  // namespace
}  // namespace verbline::test
