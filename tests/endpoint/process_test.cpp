#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <thread>

#include "support/echo.hpp"
#include "support/system.hpp"

// Peers that are real processes, which die, stop, fork and exit.

namespace verbline::test {
namespace {

class Processes : public RouteTest {
 protected:
  Node node{options()};
};
ON_ROUTES(Processes, routes());

TEST_P(Processes, ExchangeMessagesOfEverySize) {
  PeerProcess server(echo_server(options()));
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  EXPECT_EQ(peer.transport(), route().transport);
  for (const std::size_t size : telling_sizes(node.context())) {
    node.run(within(patience(), ping(peer, std::min(size, large))));
  }
  node.await(peer.close());
  server.join();
}

TEST_P(Processes, DeathWakesASleepingPeerAndFailsWhatDependsOnIt) {
  PeerProcess server(memory_server(route(), small));
  const Descriptor descriptor = server.hear_descriptor();
  Endpoint peer = node.await(node.connect(descriptor));
  const RemoteMemory memory = peer.import(descriptor);
  node.await(peer.write(memory, 0, pattern(small)));
  auto receive = node.start(peer.tag_recv(1, MutableBytes()));
  auto untied = node.start(node.tag_recv(1, MutableBytes()));
  auto end = node.start(peer.until_closed());
  settle();

  server.kill();
  EXPECT_TRUE(is_readable(node.event_fd(), 100ms));
  EXPECT_TRUE(says(receive.outcome(), Errc::peer_lost, peer.name()));
  EXPECT_EQ(end.outcome(), Errc::peer_lost);
  EXPECT_EQ(node.outcome(peer.write(memory, 0, pattern(small))), Errc::peer_lost);
  EXPECT_EQ(node.outcome(node.connect(descriptor)), Errc::unreachable);
  EXPECT_TRUE(untied.waits());
}

TEST_P(Processes, DeathIsSeenByAWorkerThatNeverSleeps) {
  PeerProcess server(echo_server(options()));
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  node.await(ping(peer, small));
  server.begin_to_kill();
  EXPECT_EQ(OUTCOME(node.polling(within(patience(), ping(peer, small, 1'000'000'000)))),
            Errc::peer_lost);
}

TEST_P(Processes, DeathIsSeenThoughAForkedChildHoldsTheSocketsOpen) {
  PeerProcess server([](Channel& test) {
    Node own(options());
    test.tell(own.address());
    const Endpoint peer = own.await(own.accept());
    settle();
    // Without the fork handlers, which would close the sockets.
    if (checked(::_Fork(), "fork") == 0) {
      test.tell();
      test.hear_without_progress();
      ::_exit(0);
    }
    own.run(sleep_for(patience()));
  });
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  server.hear();
  server.kill();
  EXPECT_EQ(node.outcome(peer.until_closed()), Errc::peer_lost);
}

TEST_P(Processes, EndpointMayBeDestroyedWhileItsPeerIsBeingKilled) {
  const Buffer data = pattern(large);
  Buffer received(large);
  for (int round = 0; round < effort(40, 1000); ++round) {
    PeerProcess server(echo_server(options()));
    Endpoint peer = node.await(node.connect(server.hear_descriptor()));
    auto send = node.start(peer.tag_send(1, data));
    auto receive = node.start(peer.tag_recv(1, received));
    if (round % 2 == 0) {
      ASSERT_EQ(send.outcome(), success);
    }
    server.begin_to_kill();
    step(round % 40 * 5);
    peer = Endpoint();
    ASSERT_TRUE(is_one_of(send.outcome(), {success, Errc::closed, Errc::peer_lost}));
    ASSERT_TRUE(is_one_of(receive.outcome(), {success, Errc::closed, Errc::peer_lost}));
    ASSERT_TRUE(receive.outcome() != success || same(received, data));
  }
}

TEST_P(Processes, GracefulCloseDeliversEverythingThoughTheSenderExitsAtOnce) {
  const Buffer data = pattern(effort(32 * mib, 256 * mib));
  constexpr Tag count = 200;
  PeerProcess client([&](Channel& test) {
    Node own(options());
    Endpoint peer = own.await(own.connect(test.hear_descriptor()));
    own.await(peer.tag_send(count, data));
    for (Tag tag = 0; tag < count; ++tag) {
      own.await(peer.tag_send(tag, Bytes(data).subspan(tag, 200)));
    }
    own.await(peer.close());
    ::_exit(0);
  });
  client.tell(node.address());
  Endpoint peer = node.await(node.accept());
  Buffer received(data.size());
  node.await(peer.tag_recv(count, received));
  EXPECT_TRUE(same(received, data));
  client.join();
  EXPECT_EQ(node.outcome(peer.until_closed()), success);
  for (Tag tag = 0; tag < count; ++tag) {
    const TagInfo info = node.await(peer.tag_recv(0, TagMask::any, received));
    ASSERT_TRUE(same(Bytes(received).first(info.length), Bytes(data).subspan(tag, 200)));
  }
}

TEST_P(Processes, SenderThatAbortsAndOverwritesItsBufferNeverDeliversTheNewBytes) {
  const Buffer original = pattern(8 * mib);
  constexpr int rounds = 20;
  PeerProcess client([&](Channel& test) {
    Node own(options());
    const Descriptor address = test.hear_descriptor();
    for (int round = 0; round < rounds; ++round) {
      Buffer data = original;
      Endpoint peer = own.await(own.connect(address));
      test.hear();
      static_cast<void>(own.run(as_result(within(round * 100us, peer.tag_send(1, data)))));
      peer.abort();
      fill_blank(data);
    }
  });
  client.tell(node.address());
  Buffer received(original.size());
  for (int round = 0; round < rounds; ++round) {
    Endpoint peer = node.await(node.accept());
    auto receive = node.start(peer.tag_recv(1, received));
    client.tell();
    ASSERT_TRUE(is_one_of(receive.outcome(), {success, Errc::aborted, Errc::peer_lost}));
    ASSERT_TRUE(receive.outcome() != success || same(received, original));
  }
  client.join();
}

TEST_P(Processes, CancelledReceiveIsNotWrittenToByASenderThatWasStopped) {
  const Buffer data = pattern(8 * mib);
  PeerProcess client([&](Channel& test) {
    Node own(options());
    Endpoint peer = own.await(own.connect(test.hear_descriptor()));
    for (;;) {
      ASSERT_TRUE(is_one_of(own.outcome(peer.tag_send(1, data)), {success, Errc::aborted}));
    }
  });
  client.tell(node.address());
  Buffer received(data.size());
  for (const int moment : moments) {
    node.await(node.tag_probe(1));
    auto receive = node.start(node.tag_recv(1, received));
    step(moment);
    client.stop();
    receive.cancel();
    ASSERT_TRUE(is_one_of(receive.outcome(), {success, Errc::cancelled}));
    ASSERT_TRUE(receive.outcome() != success || same(received, data));
    fill_blank(received);
    client.resume();
    node.await(node.tag_probe(1));
    ASSERT_TRUE(is_blank(received));
  }
}

TEST_P(Processes, ForkedChildMakesItsOwnWorkerAndTheParentsConnectionsSurvive) {
  Pair pair(route());
  ASSERT_TRUE(pair.works());
  const Descriptor address = pair.server.address();
  PeerProcess child(
      [&](Channel& /*test*/) {
        Node own(pair.client.context());
        Endpoint peer = own.await(own.connect(address));
        own.await(ping(peer, small));
        own.await(ping(peer, large));
        own.await(peer.close());
      },
      PeerProcess::Files::inherited);
  Endpoint visitor = pair.server.await(pair.server.accept());
  pair.server.await(echo(visitor, large));
  child.join();
  EXPECT_TRUE(pair.works());
}

TEST_P(Processes, ForkedChildMayDestroyWhatItInherited) {
  auto pair = std::make_unique<Pair>(route());
  auto target = std::make_unique<Exposed>(pair->server, route(), small);
  const RemoteMemory memory = pair->to_server.import(target->grant.descriptor());
  pair->client.await(pair->to_server.write(memory, 0, pattern(small)));
  PeerProcess(
      [&](Channel& /*test*/) {
        target.reset();
        pair.reset();
      },
      PeerProcess::Files::inherited)
      .join();
  EXPECT_TRUE(same(target->bytes, pattern(small)));
  EXPECT_EQ(pair->client.outcome(pair->to_server.write(memory, 0, pattern(small))), success);
  EXPECT_TRUE(pair->works());
}

TEST_P(Processes, AbortReachesThePeerThoughAForkedChildHoldsTheSocketsOpen) {
  Pair pair(route());
  const pid_t child = checked(::_Fork(), "fork");
  if (child == 0) {
    std::this_thread::sleep_for(2 * patience());
    ::_exit(0);
  }
  pair.to_server.abort();
  EXPECT_EQ(pair.server.outcome(pair.to_client.until_closed()), Errc::peer_lost);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  settle();
}

class ProcessMemory : public Processes {
 protected:
  /// Writes to each grant that it is told of, again and again, until that is refused.
  static void write_until_refused(Channel& test) {
    Node own(options());
    const Buffer data = pattern(large);
    for (;;) {
      const Descriptor descriptor = test.hear_descriptor();
      Endpoint peer = own.await(own.connect(descriptor));
      const RemoteMemory memory = peer.import(descriptor);
      Outcome outcome = own.outcome(peer.write(memory, 0, data, {.notify = 1}));
      while (outcome == success) {
        outcome = own.outcome(peer.write(memory, 0, data));
      }
      ASSERT_EQ(outcome, Errc::access_denied);
      own.await(peer.close());
      test.tell();
    }
  }

  /// Returns some way into the writer's loop, at another point in each round.
  void let_write(PeerProcess& writer, Exposed& target, int round) {
    writer.tell(target.grant.descriptor());
    node.await(target.grant.next_notice());
    node.run(sleep_for(round % 10 * 50us));
  }
};
ON_ROUTES(ProcessMemory, memory_routes());

TEST_P(ProcessMemory, BytesAreInPlaceWhenTheWriterSaysSoByOtherMeans) {
  const Exposed target(node, route(), 4 * mib);
  const std::array<Buffer, 2> data{pattern(4 * mib, 1), pattern(4 * mib, 2)};
  const auto rounds = effort<std::size_t>(20, 1000);
  PeerProcess writer([&](Channel& test) {
    Node own(options());
    const Descriptor descriptor = test.hear_descriptor();
    Endpoint peer = own.await(own.connect(descriptor));
    const RemoteMemory memory = peer.import(descriptor);
    for (std::size_t round = 0; round < rounds; ++round) {
      own.await(peer.write(memory, 0, data[round % 2]));
      EXPECT_EQ(memory.path(), route().path());
      test.tell();
      test.hear_without_progress();
    }
  });
  writer.tell(target.grant.descriptor());
  for (std::size_t round = 0; round < rounds; ++round) {
    writer.hear();
    ASSERT_TRUE(same(target.bytes, data[round % 2]));
    writer.tell();
  }
  writer.join();
}

TEST_P(ProcessMemory, ReadFromAStoppedTargetEndsByItsDeadlineAndSparesItsBuffer) {
  const std::size_t size = effort(16 * mib, 64 * mib);
  PeerProcess server(memory_server(route(), size));
  const Descriptor descriptor = server.hear_descriptor();
  Endpoint peer = node.await(node.connect(descriptor));
  const RemoteMemory memory = peer.import(descriptor);
  Buffer buffer(size);
  Buffer word(8);
  node.await(peer.read(memory, 0, word));
  auto read = node.start(within(30ms, peer.read(memory, 0, buffer)));
  step(3);
  server.stop();
  ASSERT_TRUE(is_one_of(read.outcome(), {success, Errc::timed_out}));
  EXPECT_TRUE(read.outcome() != success || same(buffer, pattern(size)));
  fill_blank(buffer);
  server.resume();
  node.await(peer.read(memory, 0, word));
  node.await(peer.close());
  EXPECT_TRUE(is_blank(buffer));
}

TEST_P(ProcessMemory, DestructorsNeverWaitForAStoppedWriter) {
  PeerProcess writer(write_until_refused);
  for (int round = 0; round < 10; ++round) {
    auto target = std::make_unique<Exposed>(node, route(), large);
    let_write(writer, *target, round);
    writer.stop();
    target.reset();
    const Exposed successor(node, route(), large);
    writer.resume();
    writer.hear();
    ASSERT_TRUE(is_blank(successor.bytes));
  }
}

TEST_P(ProcessMemory, RevokeEndsWhenAStoppedWriterIsKilled) {
  for (int round = 0; round < 5; ++round) {
    PeerProcess writer(write_until_refused);
    Exposed target(node, route(), large);
    let_write(writer, target, round);
    writer.stop();
    auto revoke = node.start(target.grant.revoke());
    writer.kill();
    ASSERT_EQ(revoke.outcome(), success);
  }
}

}  // namespace
}  // namespace verbline::test
