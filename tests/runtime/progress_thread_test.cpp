#include <sys/syscall.h>

#include <ctime>
#include <iostream>
#include <memory>
#include <thread>

#include "support/system.hpp"
#include "support/threads.hpp"
#include "support/traffic.hpp"

// A target whose program does not poll, and the thread that stands in for it.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

enum class Absence : std::uint8_t { blocked, armed, in_a_task };
constexpr std::array absences{Absence::blocked, Absence::armed, Absence::in_a_task};

Task<> block(Channel& test) {
  co_await yield();
  test.tell();
  test.hear_without_progress();
}

/// Tells the test, and makes no progress until it answers.
void stay_away(Node& own, Channel& test, Absence absence) {
  if (absence == Absence::in_a_task) {
    own.await(block(test));
    return;
  }
  if (absence == Absence::armed) {
    settle();
  }
  test.tell();
  test.hear_without_progress();
}

void sleep_a_second(Channel& test) {
  test.tell(std::to_string((Clock::now() + 1s).time_since_epoch().count()));
  std::this_thread::sleep_for(1s);
}

/// Expects `work` to end while `target` is in `sleep_a_second`, and reports how long it took.
void time_during_sleep(PeerProcess& target, const std::function<void()>& work) {
  const Clock::time_point waking{Clock::duration(std::stoll(target.hear()))};
  const Clock::time_point start = Clock::now();
  work();
  const Clock::time_point end = Clock::now();
  EXPECT_TRUE(end < waking) << "it waited for the target to wake";
  const auto microseconds = static_cast<int>((end - start) / 1us);
  testing::Test::RecordProperty("microseconds", microseconds);
  std::cout << "With the target asleep, it took " << microseconds / 1e3 << " ms\n";
}

class AbsentOwner : public RouteTest {
 protected:
  /// Connects, imports, writes, reads and adds.
  static void visit(Node& own, const Descriptor& grant) {
    Endpoint peer = own.await(own.connect(grant));
    const RemoteMemory memory = peer.import(grant);
    own.await(stream_transfers(peer, memory, rounds(1)));
    EXPECT_EQ(memory.path(), route().path());
  }

  Node node{options()};
};
ON_ROUTES(AbsentOwner, routes_with_every_backing());

TEST_P(AbsentOwner, IsReachedWhileItSleepsForASecond) {
  PeerProcess owner([](Channel& test) {
    Worker own{Context(options())};
    const Exposed target(own, route(), stream_room, every_right);
    test.tell(target.grant.descriptor());
    sleep_a_second(test);
  });
  const Descriptor grant = owner.hear_descriptor();
  time_during_sleep(owner, [&] { visit(node, grant); });
}

TEST_P(AbsentOwner, ServesTransfersAndFindsItsMessagesAndNoticesInOrderAfterwards) {
  static constexpr std::uint32_t count = 10;
  for (const Absence absence : absences) {
    SCOPED_TRACE(static_cast<int>(absence));
    PeerProcess owner([absence](Channel& test) {
      Node own(options(), {}, Helped::by_agent);
      Exposed target(own, route(), stream_room, every_right, {.allow_messages = true});
      auto early = own.start(own.tag_recv(2, MutableBytes()));
      test.tell(target.grant.descriptor());
      stay_away(own, test, absence);
      EXPECT_TRUE(absence == Absence::in_a_task || !early.done()) << "the agent ran a task";
      EXPECT_EQ(early.outcome(), success);
      EXPECT_EQ(own.await(take_stream_messages(own, 1)), count);
      for (std::uint32_t value = 0; value < count; ++value) {
        EXPECT_EQ(own.await(target.grant.next_notice()).value, value);
      }
      EXPECT_FALSE(target.grant.try_next_notice());
      EXPECT_EQ(word_in(target.bytes) - word_in(target.bytes, stream_room - 8), count);
      test.hear();
    });
    const Descriptor grant = owner.hear_descriptor();
    owner.hear();
    Endpoint peer = node.await(node.connect(grant));
    const RemoteMemory memory = peer.import(grant);
    node.await(peer.tag_send(2, Bytes()));
    // A long message waits for its receive, and the transfers must get past it.
    auto messages = node.start(stream_messages(peer, 1, rounds(count)));
    for (std::uint32_t value = 0; value < count; ++value) {
      node.await(peer.write(memory, 8, pattern(size_of_round(value)), {.notify = value}));
    }
    node.await(stream_transfers(peer, memory, rounds(count)));
    EXPECT_EQ(node.outcome(peer.write(memory, stream_room, pattern(1))), Errc::access_denied);
    owner.tell();
    EXPECT_EQ(messages.outcome(), success);
    node.await(peer.close());
    owner.tell();
    owner.join();
  }
}

TEST_P(AbsentOwner, IsReachedWhileItKeepsCallingInWithoutMakingProgress) {
  for (const bool has_barriers : {true, false}) {
    SCOPED_TRACE(has_barriers);
    PeerProcess owner([has_barriers](Channel& test) {
      if (!has_barriers) {
        forbid_system_calls({SYS_membarrier}, EPERM);
      }
      Worker own{Context(options())};
      Exposed target(own, route(), stream_room, every_right);
      test.tell(target.grant.descriptor());
      const Clock::time_point deadline = Clock::now() + patience();
      while (!target.grant.try_next_notice()) {
        ASSERT_TRUE(Clock::now() < deadline);
      }
      test.hear_without_progress();
    });
    const Descriptor grant = owner.hear_descriptor();
    Endpoint peer = node.await(node.connect(grant));
    const RemoteMemory memory = peer.import(grant);
    node.await(stream_transfers(peer, memory, rounds(20)));
    node.await(peer.write(memory, 8, pattern(1), {.notify = 1}));
    owner.tell();
    owner.join();
  }
}

class Agents : public AbsentOwner {
 protected:
  /// Long enough for many looks by an agent that kept a timer.
  static constexpr auto while_idle = 120ms;

  static PeerBody receiver(const std::function<void(Node&, Channel&)>& be_absent) {
    return [be_absent](Channel& test) {
      Node own(options(), {}, Helped::by_agent);
      QueueEnd end(own, stream_room);
      post_stream_receives(end);
      end.connect(test);
      be_absent(own, test);
      EXPECT_EQ(own.await(take_stream_sends(end)), word_in(end.bytes));
    };
  }
};
ON_ROUTES(Agents, routes());

TEST_P(Agents, QueuePairIsReachedWhileItsProgramSleepsForASecond) {
  PeerProcess target(receiver([](Node& /*own*/, Channel& test) { sleep_a_second(test); }));
  QueueEnd end(node, stream_room);
  const RemoteAddress memory = end.connect(target);
  time_during_sleep(target, [&] { node.await(stream_requests(end, memory, rounds(1))); });
}

TEST_P(Agents, SendsLandInTheReceivesOfAnAbsentProgram) {
  for (const Absence absence : absences) {
    SCOPED_TRACE(static_cast<int>(absence));
    PeerProcess target(receiver([=](Node& own, Channel& test) { stay_away(own, test, absence); }));
    QueueEnd end(node, stream_room);
    const RemoteAddress memory = end.connect(target);
    target.hear();
    node.await(stream_requests(end, memory, rounds(20)));
    target.tell();
    target.join();
  }
}

TEST_P(Agents, ThreadLivesFromTheFirstGrantQueuePairOrTcpPeerUntilStopOrDestruction) {
  const NewThreads threads;
  auto own = std::make_unique<Node>(options(), WorkerOptions(), Helped::by_agent);
  Ends ends = join(node, *own);
  const Listener listener = own->listen("127.0.0.1:0");
  EXPECT_TRUE(delivers(node, ends.near, *own));
  const Exposed unhelped(node, route(), small);
  EXPECT_TRUE(threads.number(route().transport == Transport::tcp ? 1 : 0));

  const Exposed first(*own, route(), small);
  EXPECT_TRUE(threads.number(1));
  const Exposed second(*own, route(), small);
  EXPECT_TRUE(threads.number(1));
  own->stop();
  own->await(own->until_state(WorkerState::idle));
  EXPECT_TRUE(threads.number(0));

  own->Worker::start();
  own->await(own->until_state(WorkerState::running));
  EXPECT_TRUE(threads.number(0));
  QueueEnd end(*own, small);
  EXPECT_EQ(end.pair.descriptor().kind(), Descriptor::Kind::queue_pair);
  EXPECT_TRUE(threads.number(unless(Departure::needs_no_progress, 0U, 1U)));
  own.reset();
  EXPECT_TRUE(threads.number(0));
}

TEST_P(Agents, IdleAgentStaysAsleep) {
  const NewThreads threads;
  Node own(options(), {}, Helped::by_agent);
  const Exposed target(own, route(), stream_room, every_right);
  Ends ends = join(node, own);
  node.await(stream_transfers(ends.near, ends.near.import(target.grant.descriptor()), rounds(1)));
  const auto expect_rest = [&](const char* where, const std::function<void()>& idle) {
    const long sleeps = threads.sleeps();
    const std::clock_t used = std::clock();
    idle();
    EXPECT_LT(threads.sleeps() - sleeps, 12) << where;
    EXPECT_LT((std::clock() - used) * 1us, while_idle / 2) << where;
  };
  expect_rest("outside the library", [] { std::this_thread::sleep_for(while_idle); });
  expect_rest("in run", [&] { own.run(sleep_for(while_idle)); });
  settle();
  expect_rest("armed", [] { std::this_thread::sleep_for(while_idle); });
}

TEST_P(Agents, ChildOfAForkDropsTheWorkerAndMakesItsOwnWhileTheParentsAgentServesOn) {
  PeerProcess streamer([](Channel& test) {
    Node own(options());
    const Descriptor grant = test.hear_descriptor();
    Endpoint peer = own.await(own.connect(grant));
    bool told = false;
    auto stream = own.start(
        stream_transfers(peer, peer.import(grant), [&](std::uint32_t /*round*/) { return !told; }));
    told = !test.hear().empty();
    EXPECT_EQ(stream.outcome(), success);
    test.tell();
  });
  auto parent = std::make_unique<Worker>(Context(options()));
  const Exposed busy(*parent, route(), stream_room, every_right, {.strict = true});
  const Exposed quiet(*parent, route(), stream_room, every_right);
  const Descriptor grant = quiet.grant.descriptor();
  streamer.tell(busy.grant.descriptor());
  for (int round = 0; round < effort(5, 200); ++round) {
    PeerProcess(
        [&](Channel& /*test*/) {
          parent.reset();
          Worker helped{Context(options())};
          const Exposed fresh(helped, route(), stream_room, every_right);
          Node own(options());
          visit(own, grant);
          visit(own, fresh.grant.descriptor());
        },
        PeerProcess::Files::inherited)
        .join();
  }
  streamer.tell();
  streamer.hear();
}

}  // namespace
}  // namespace verbline::test
