#include <iostream>
#include <vector>

#include "places/far_host.hpp"
#include "support/everything.hpp"
#include "support/traffic.hpp"

// Two hosts, and a network between them that loses packets or parts.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr WorkerOptions watchful{.keep_alive = 3s, .agent = false};

/// More than the sockets of both sides hold.
constexpr std::size_t flood = 32 * mib;

void serve_memory(Channel& test) {
  Node node(ContextOptions{}, watchful);
  const Exposed exposed(node, {}, flood, every_right, {.allow_messages = true});
  test.tell(exposed.grant.descriptor());
  test.hear();
}

/// A connection to `serve_memory` that has been used.
struct Line {
  Line(Node& node, const Descriptor& grant)
      : peer(node.await(node.connect(grant))), memory(peer.import(grant)) {
    node.await(peer.write(memory, 0, Bytes()));
  }

  Endpoint peer;
  RemoteMemory memory;
};

template <class A>
Task<> expect_lost(const char* what, Clock::time_point& since, A operation) {
  const auto result = co_await as_result(std::move(operation));
  EXPECT_TRUE(!result && result.error().code() == Errc::peer_lost) << what;
  std::cout << what << " failed after " << (Clock::now() - since) / 1ms << " ms of "
            << watchful.keep_alive.count() << '\n'
            << std::flush;
}

TEST(Hosts, UseTcpAndSayWhy) {
  on_own_network([] {
    FarHost far(serve_everything);
    Node node;
    Endpoint peer = node.await(node.connect(far.hear_descriptor()));
    EXPECT_EQ(peer.transport(), Transport::tcp);
    EXPECT_TRUE(mentions(peer.transport_reason(), "another host"));
    EXPECT_TRUE(peer.is_encrypted());
    use_everything_of(far, node, peer, {AccessPath::framed, AccessPath::framed});
    far.join();
  });
}

TEST(Hosts, LostPacketsCostNoByteAndNoConnection) {
  on_own_network([] {
    FarHost far(serve_everything);
    far.filter("numgen inc mod 23 == 7 drop");
    Node node;
    Endpoint peer = node.await(node.connect(far.hear_descriptor()));
    use_everything_of(far, node, peer);
    far.join();
  });
}

TEST(Hosts, ShortPartitionIsSurvived) {
  on_own_network([] {
    FarHost far(echo_server({}));
    Node node;
    Endpoint peer = node.await(node.connect(far.hear_descriptor()));
    far.filter("drop");
    auto pinging = node.start(ping(peer, large));
    node.await(sleep_for(500ms));
    EXPECT_FALSE(pinging.done());
    far.filter("");
    EXPECT_EQ(pinging.outcome(), success);
  });
}

TEST(Hosts, OneThatVanishesFailsWhatIsIdleSentOrBlocked) {
  on_own_network([] {
    FarHost far(serve_memory);
    Node node(ContextOptions{}, watchful);
    const Descriptor grant = far.hear_descriptor();
    Line idle(node, grant);
    Line sent(node, grant);
    Line blocked(node, grant);
    Buffer data(flood);
    Clock::time_point since;
    Scope losses(node);
    far.stop();
    losses.spawn(expect_lost("an idle receive", since, idle.peer.tag_recv(1, data)));
    losses.spawn(
        expect_lost("a blocked write", since, blocked.peer.write(blocked.memory, 0, data)));
    node.await(sleep_for(500ms));
    far.filter("drop");
    since = Clock::now();
    losses.spawn(expect_lost("a new atomic", since, sent.peer.fetch_add(sent.memory, 0, 1)));
    // Left alone, TCP would try for a quarter of an hour.
    EXPECT_EQ(node.outcome(within(4 * watchful.keep_alive, losses.join())), success);
    EXPECT_EQ(node.counters().connections_lost, 3U);
  });
}

TEST(Hosts, OneThatNeverAnswersIsUnreachable) {
  on_own_network([] {
    FarHost far(serve_memory);
    Node node(ContextOptions{}, watchful);
    far.filter("drop");
    const Outcome outcome = node.outcome(node.connect(far.hear_descriptor()));
    EXPECT_TRUE(says(outcome, Errc::unreachable, "192.0.2.2"));
    EXPECT_TRUE(mentions(outcome.message(), "192.0.2.6"));
  });
}

TEST(Hosts, BusyOneIsNeverDeclaredDead) {
  on_own_network([] {
    FarHost far(serve_memory);
    Node node(ContextOptions{}, watchful);
    const Descriptor grant = far.hear_descriptor();
    const Line idle(node, grant);
    Line blocked(node, grant);
    const Buffer data = pattern(flood);
    far.stop();
    auto write = node.start(blocked.peer.write(blocked.memory, 0, data));
    node.await(sleep_for(effort(2, 10) * watchful.keep_alive));
    EXPECT_FALSE(write.done());
    far.resume();
    EXPECT_EQ(write.outcome(), success);
    EXPECT_TRUE(idle.peer.is_open());
  });
}

TEST(Hosts, DescriptorFindsTheAddressThatWorks) {
  on_own_network([] {
    FarHost far(serve_memory);
    Node node;
    const Descriptor grant = far.hear_descriptor();
    for (const auto& [rule, address] :
         {std::pair("iifname wire0 drop", "192.0.2.6"),
          std::pair("iifname wire1 drop", "192.0.2.2"),
          std::pair("iifname wire0 meta l4proto tcp tcp flags syn reject with tcp reset",
                    "192.0.2.6")}) {
      far.filter(rule);
      EXPECT_TRUE(mentions(Line(node, grant).peer.name(), address)) << rule;
    }
  });
}

TEST(Hosts, QueuePairsReachEachOtherAndFailWhenTheyPart) {
  on_own_network([] {
    FarHost far([](Channel& test) {
      Node node;
      QueueEnd own(node, stream_room);
      post_stream_receives(own);
      own.connect(test);
      EXPECT_EQ(node.await(take_stream_sends(own)), 10U);
      test.hear();
    });
    Node node(ContextOptions{}, watchful);
    QueueEnd own(node, stream_room);
    const RemoteAddress memory = own.connect(far);
    node.await(stream_requests(own, memory, rounds(10)));
    far.filter("drop");
    const auto write = WorkRequest::write(own.region.local(0, 8), memory);
    EXPECT_TRUE(failed_as(node.outcome(own.pair.execute(write)), Status::retries_exceeded));
  });
}

}  // namespace
}  // namespace verbline::test
