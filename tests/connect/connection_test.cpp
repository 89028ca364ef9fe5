#include <optional>
#include <set>
#include <vector>

#include "support/echo.hpp"

namespace verbline::test {
namespace {

using Connections = PairTest;
ON_ROUTES(Connections, routes());

TEST_P(Connections, BothEndsNameTheTransportAndSayWhy) {
  for (const Endpoint* endpoint : {&to_server, &to_client}) {
    EXPECT_TRUE(endpoint->is_open());
    EXPECT_NE(endpoint->id(), PeerId::none);
    EXPECT_EQ(endpoint->transport(), route().transport);
    EXPECT_EQ(endpoint->is_encrypted(), route().encrypted);
    EXPECT_NE(endpoint->transport_reason(), "");
    EXPECT_TRUE(mentions(endpoint->name(), to_string(route().transport)));
  }
}

TEST_P(Connections, TrafficFlowsWithoutAccept) {
  Endpoint second = client.await(client.connect(server.address()));
  client.await(second.tag_send(1, Bytes()));
  const PeerId sender = server.await(server.tag_recv(1, MutableBytes())).sender;
  Endpoint back = server.endpoint(sender);
  EXPECT_TRUE(delivers(server, back, client, large));
  EXPECT_EQ(server.await(server.accept()).id(), sender);
}

TEST_P(Connections, AcceptGivesTheOldestPeerEvenIfItHasLeft) {
  auto cancelled = server.start(server.accept());
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  for (Tag tag = 0; tag < 3; ++tag) {
    Endpoint visitor = client.await(client.connect(server.address()));
    client.await(visitor.tag_send(tag, Bytes()));
    client.await(visitor.close());
  }
  for (Tag tag = 0; tag < 3; ++tag) {
    Endpoint visitor = server.await(server.accept());
    EXPECT_EQ(server.await(visitor.tag_recv(0, TagMask::any, MutableBytes())).tag, tag);
  }
  EXPECT_TRUE(server.start(server.accept()).waits());
}

TEST_P(Connections, IdsAreNeverReusedAndAnOldOneReachesNobody) {
  std::set<PeerId> ids;
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(ids.insert(to_client.id()).second);
    reconnect();
    settle();
  }
  ids.insert({PeerId::none, PeerId{0x1234'5678'9abc}});
  for (const PeerId id : ids) {
    Endpoint stale = server.endpoint(id);
    EXPECT_FALSE(stale.is_open());
    EXPECT_NE(server.outcome(stale.tag_send(1, Bytes())), success);
    EXPECT_NE(server.outcome(stale.tag_recv(1, MutableBytes())), success);
  }
  EXPECT_TRUE(works());
}

TEST_P(Connections, DestroyingAnEndpointThatOnlyRefersLeavesTheConnectionOpen) {
  EXPECT_EQ(server.endpoint(to_client.id()).id(), to_client.id());
  Endpoint moved = std::move(to_server);
  to_server = std::move(moved);
  EXPECT_TRUE(works());
}

TEST_P(Connections, WorkerCanConnectToItself) {
  Ends ends = join(client, client);
  EXPECT_NE(ends.near.id(), ends.far.id());
  EXPECT_TRUE(delivers(client, ends.near, client, small));
  EXPECT_TRUE(delivers(client, ends.far, client, large));

  Exposed target(client, route(), large);
  const Buffer data = pattern(large);
  const RemoteMemory memory = ends.near.import(target.grant.descriptor());
  client.run(ends.near.write(memory, 0, data));
  EXPECT_TRUE(same(target.bytes, data));
  client.run(target.grant.revoke());
  client.run(ends.near.close());
}

TEST_P(Connections, ManyMayBeMadeAtOnceInBothDirections) {
  std::vector<Pending<Endpoint>> outward;
  std::vector<Pending<Endpoint>> inward;
  for (int index = 0; index < 100; ++index) {
    outward.push_back(client.start(client.connect(server.address())));
    inward.push_back(server.start(server.connect(client.address())));
  }
  for (std::size_t index = 0; index < outward.size(); ++index) {
    Endpoint out = outward[index].get();
    Endpoint in = inward[index].get();
    ASSERT_TRUE(delivers(client, out, server));
    ASSERT_TRUE(delivers(server, in, client));
  }
}

TEST_P(Connections, WorkerThatIsGoneIsUnreachable) {
  const Descriptor gone = Node(options()).address();
  EXPECT_TRUE(says(client.outcome(client.connect(gone)), Errc::unreachable, "connect"));
}

TEST_P(Connections, ConnectWaitsForABusyWorkerAndMayTimeOut) {
  server.paused = true;
  EXPECT_EQ(client.outcome(within(5ms, client.connect(server.address()))), Errc::timed_out);
  auto patient = client.start(client.connect(server.address()));
  EXPECT_TRUE(patient.waits());
  server.paused = false;
  Endpoint second = patient.get();
  EXPECT_TRUE(delivers(client, second, server));
}

TEST_P(Connections, ConnectMayBeAbandonedAtAnyMoment) {
  for (const int moment : moments) {
    auto cancelled = client.start(client.connect(server.address()));
    auto destroyed = client.start(client.connect(server.address()));
    step(moment);
    cancelled.cancel();
    destroyed.destroy();
    ASSERT_TRUE(is_one_of(cancelled.outcome(), {success, Errc::cancelled}));
  }
  EXPECT_TRUE(works());
}

TEST_P(Connections, ThreadsThatShareAContextAllReachOneWorker) {
  const Descriptor address = server.address();
  const Context& shared = client.context();
  const PeerBody visit = [&](Channel& /*test*/) {
    Node node(shared);
    Endpoint peer = node.await(node.connect(address));
    node.await(ping(peer, small, 200));
    node.await(ping(peer, large, 2));
    node.await(peer.close());
  };
  std::array<PeerThread, 3> threads{PeerThread(visit), PeerThread(visit), PeerThread(visit)};
  std::array<Endpoint, 3> visitors;
  std::vector<Pending<void>> echoes;
  for (Endpoint& visitor : visitors) {
    visitor = server.await(server.accept());
    echoes.push_back(server.start(echo(visitor, large)));
  }
  for (std::size_t index = 0; index < threads.size(); ++index) {
    threads[index].join();
    EXPECT_EQ(echoes[index].outcome(), success);
  }
}

TEST_P(Connections, FlushEndsWhenThePeersWorkerHoldsTheMessages) {
  server.paused = true;
  client.await(to_server.tag_send(1, Bytes()));
  auto flush = client.start(to_server.flush());
  EXPECT_TRUE(flush.waits());
  server.paused = false;
  EXPECT_EQ(flush.outcome(), success);
  EXPECT_TRUE(server.try_tag_probe(1));
}

TEST_P(Connections, FlushWaitsForEarlierSendsButNotForLaterOnes) {
  const Buffer data = pattern(large);
  Buffer received(large);
  auto earlier = client.start(to_server.tag_send(1, data));
  auto flush = client.start(to_server.flush());
  auto cancelled = client.start(to_server.flush());
  auto later = client.start(to_server.tag_send(2, data));
  EXPECT_TRUE(flush.waits());
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  server.await(server.tag_recv(1, received));
  EXPECT_EQ(flush.outcome(), success);
  EXPECT_TRUE(earlier.done());
  EXPECT_TRUE(later.waits());
}

TEST_P(Connections, CloseDeliversWhatWasStartedAndRefusesWhatIsNew) {
  const Buffer data = pattern(large);
  Buffer received(large);
  auto first = client.start(to_server.tag_send(1, data));
  auto second = client.start(to_server.tag_send(2, Bytes(data).first(small)));
  auto close = client.start(to_server.close());
  EXPECT_FALSE(to_server.is_open());
  EXPECT_EQ(client.outcome(to_server.tag_send(3, Bytes())), Errc::closed);
  EXPECT_TRUE(close.waits());

  server.await(server.tag_recv(1, received));
  EXPECT_TRUE(same(received, data));
  EXPECT_EQ(close.outcome(), success);
  EXPECT_EQ(first.outcome(), success);
  EXPECT_EQ(second.outcome(), success);
  EXPECT_EQ(server.outcome(to_client.until_closed()), success);
  EXPECT_EQ(server.await(to_client.tag_recv(2, received)).length, small);
  EXPECT_EQ(server.outcome(to_client.tag_recv(0, TagMask::any, received)), Errc::closed);
}

TEST_P(Connections, CloseFailsWhatWaitsOnEitherEndButNotUntiedReceives) {
  const Buffer data = pattern(large);
  auto here = client.start(to_server.tag_recv(1, MutableBytes()));
  auto there = server.start(to_client.tag_recv(1, MutableBytes()));
  auto probe = server.start(to_client.tag_probe(1));
  auto unwanted = server.start(to_client.tag_send(2, data));
  auto untied = server.start(server.tag_recv(1, MutableBytes()));
  auto end = server.start(to_client.until_closed());
  client.await(to_server.close());
  EXPECT_EQ(here.outcome(), Errc::closed);
  EXPECT_EQ(there.outcome(), Errc::closed);
  EXPECT_EQ(probe.outcome(), Errc::closed);
  EXPECT_EQ(unwanted.outcome(), Errc::closed);
  EXPECT_EQ(end.outcome(), success);
  EXPECT_TRUE(untied.waits());
  EXPECT_FALSE(to_client.is_open());
  EXPECT_EQ(server.outcome(to_client.tag_send(1, Bytes())), Errc::closed);
}

TEST_P(Connections, BothEndsMayCloseAtAboutTheSameMoment) {
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    reconnect();
    client.await(to_server.tag_send(1, Bytes()));
    server.await(to_client.tag_send(1, Bytes()));
    auto first = client.start(to_server.close());
    step(moment);
    auto second = server.start(to_client.close());
    ASSERT_EQ(first.outcome(), success);
    ASSERT_EQ(second.outcome(), success);
    ASSERT_EQ(client.outcome(to_server.tag_recv(1, MutableBytes())), success);
    ASSERT_EQ(server.outcome(to_client.tag_recv(1, MutableBytes())), success);
  }
}

TEST_P(Connections, CancellingACloseAborts) {
  const Buffer data = pattern(large);
  auto send = client.start(to_server.tag_send(1, data));
  EXPECT_EQ(client.outcome(within(2ms, to_server.close())), Errc::timed_out);
  EXPECT_EQ(send.outcome(), Errc::closed);
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
}

TEST_P(Connections, AbortFailsOperationsWithClosedHereAndPeerLostThere) {
  const Buffer data = pattern(large);
  auto here = client.start(to_server.tag_send(1, data));
  auto there = server.start(to_client.tag_send(1, data));
  auto tied = server.start(to_client.tag_recv(2, MutableBytes()));
  settle();
  const std::string name = to_client.name();
  to_server.abort();
  to_server.abort();
  EXPECT_FALSE(to_server.is_open());
  EXPECT_EQ(here.outcome(), Errc::closed);
  EXPECT_TRUE(says(there.outcome(), Errc::peer_lost, name));
  ASSERT_EQ(tied.outcome(), Errc::peer_lost);
  EXPECT_EQ(tied.outcome().error->peer(), to_client.id());
  EXPECT_FALSE(to_client.is_open());
  EXPECT_EQ(server.outcome(to_client.flush()), Errc::peer_lost);
  EXPECT_EQ(server.outcome(to_client.close()), Errc::peer_lost);
  EXPECT_FALSE(server.try_tag_probe(1)) << "its bytes can no longer come";
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Connections, FlushedMessagesOutliveTheirSender) {
  client.await(to_server.tag_send(1, Bytes()));
  client.await(to_server.tag_send(2, Bytes()));
  client.await(to_server.flush());
  to_server = Endpoint();
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
  const PeerId id = to_client.id();
  EXPECT_EQ(server.outcome(server.endpoint(id).tag_recv(1, MutableBytes())), success);
  EXPECT_EQ(server.await(server.tag_recv(2, MutableBytes())).sender, id);
}

TEST(TransportChoice, PrefersSharedMemoryWhereBothSidesAllowIt) {
  const Transports both{Transport::shm, Transport::tcp};
  struct Case {
    Transports client, server, asked;
    std::optional<Transport> chosen;
  };
  for (const Case& each :
       {Case{both, both, {}, Transport::shm}, Case{both, both, Transport::tcp, Transport::tcp},
        Case{both, Transport::tcp, {}, Transport::tcp},
        Case{Transport::tcp, both, {}, Transport::tcp},
        Case{Transport::shm, both, {}, Transport::shm},
        Case{Transport::shm, Transport::tcp, {}, std::nullopt},
        Case{both, Transport::shm, Transport::tcp, std::nullopt}}) {
    SCOPED_TRACE(to_string(each.client) + " to " + to_string(each.server));
    Node client({.transports = each.client});
    Node server({.transports = each.server});
    Listener listener = server.listen("127.0.0.1:0");
    auto accepting = server.start(listener.accept());
    std::array attempts{
        client.start(client.connect(server.address(), {.transports = each.asked})),
        client.start(client.connect(listener.address(), {.transports = each.asked}))};
    for (auto& attempt : attempts) {
      if (!each.chosen) {
        EXPECT_TRUE(says(attempt.outcome(), Errc::unreachable, "transport"));
        continue;
      }
      const Endpoint endpoint = attempt.get();
      EXPECT_EQ(endpoint.transport(), each.chosen);
      if (each.chosen == Transport::tcp) {
        EXPECT_TRUE(mentions(endpoint.transport_reason(), "shm"));
      }
    }
  }
}

TEST(EmptyHandles, RefuseEverythingWithInvalidArgument) {
  Pair pair(routes().front());
  Node& node = pair.client;
  Endpoint endpoint;
  EXPECT_FALSE(endpoint.is_open());
  EXPECT_EQ(endpoint.id(), PeerId::none);
  endpoint.abort();
  const Region region;
  Grant grant;
  Listener listener;
  for (const Outcome& outcome :
       {node.outcome(endpoint.tag_send(1, Bytes())), node.outcome(endpoint.tag_probe(1)),
        node.outcome(endpoint.tag_recv(1, MutableBytes())), node.outcome(endpoint.flush()),
        node.outcome(endpoint.close()), node.outcome(endpoint.write(RemoteMemory(), 0, Bytes())),
        node.outcome(pair.to_server.write(RemoteMemory(), 0, Bytes())),
        OUTCOME(endpoint.transport()), OUTCOME(endpoint.import(node.address())),
        OUTCOME(node.grant(region, Access::read)), OUTCOME(grant.descriptor()),
        OUTCOME(grant.try_next_notice()), OUTCOME(node.await(grant.next_notice())),
        OUTCOME(node.await(grant.revoke())), OUTCOME(listener.address()),
        OUTCOME(node.await(listener.accept()))}) {
    EXPECT_EQ(outcome, Errc::invalid_argument);
  }
}

TEST_P(Connections, FlushFailsIfAClosingPeerLeavesWithoutTheMessage) {
  settle();
  server.paused = true;
  EXPECT_EQ(client.outcome(within(2ms, to_server.close())), Errc::timed_out);
  auto send = server.start(to_client.tag_send(1, Bytes()));
  auto flush = server.start(to_client.flush());
  server.paused = false;
  EXPECT_FALSE(send.outcome() == success && flush.outcome() == success);
}

/// The client closes after the server has polled, and before the server's turn has ended.
Task<> send_across_a_close(Pair& pair, std::optional<Pending<void>>& close) {
  co_await yield();
  pair.server.paused = true;
  close.emplace(pair.client.start(pair.to_server.close()));
  EXPECT_TRUE(close->waits());
  pair.server.paused = false;
  co_await when_all(pair.to_client.tag_send(1, Bytes()), pair.to_client.flush());
}

TEST_P(Connections, MessageThatCrossesACloseIsConfirmed) {
  settle();
  std::optional<Pending<void>> close;
  EXPECT_EQ(server.outcome(send_across_a_close(*this, close)), success);
  ASSERT_TRUE(close);
  EXPECT_EQ(close->outcome(), success);
  EXPECT_TRUE(client.try_tag_probe(1));
}

}  // namespace
}  // namespace verbline::test
