#include <sched.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <random>
#include <thread>
#include <vector>

#include "support/echo.hpp"
#include "support/system.hpp"

// An idle worker sleeps, and no wake-up is lost.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

using WakeUps = RouteTest;
ON_ROUTES(WakeUps, routes());

std::chrono::milliseconds idle_time() { return effort(400ms, 5000ms); }

/// A thread that polls, or that wakes on a short timer, fails one bound or the other.
void expect_slept(const Usage& usage) {
  EXPECT_LT(usage.cpu_time(), effort(idle_time() / 10, idle_time() / 100));
  EXPECT_LT(usage.sleeps(), 20);
}

/// Drives `task` as an outside event loop would, and dawdles at random so that the peer's
/// messages fall into every gap between `progress`, `arm` and the sleep.
void drive_from_epoll(Worker& worker, Task<> task, std::uint32_t trigger, unsigned seed) {
  const int epoll = checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  epoll_event event{.events = EPOLLIN | trigger, .data = {}};
  checked(::epoll_ctl(epoll, EPOLL_CTL_ADD, worker.event_fd(), &event), "epoll_ctl");
  std::minstd_rand random(seed);
  const auto dawdle = [&] {
    const auto until = Clock::now() + std::chrono::nanoseconds(random() % 8000);
    while (Clock::now() < until) {
    }
  };
  const auto limit = static_cast<int>(std::chrono::milliseconds(patience()).count());
  Pending<void> pending(worker, std::move(task));
  for (worker.progress(); !pending.done(); worker.progress()) {
    dawdle();
    if (worker.arm()) {
      dawdle();
      ASSERT_EQ(::epoll_wait(epoll, &event, 1, limit), 1) << "a wake-up was lost";
    }
  }
  EXPECT_EQ(pending.outcome(), success);
  ::close(epoll);
}

Task<> ping_and_close(Endpoint& peer, int count) {
  co_await ping(peer, small, count);
  co_await ping(peer, large, 5);
  co_await peer.close();
}

void exchange_through_epoll(const Route& route, std::uint32_t trigger) {
  PeerProcess server([&](Channel& test) {
    Node node(route.options());
    test.tell(node.address());
    Endpoint peer = node.await(node.accept());
    drive_from_epoll(node, echo(peer, large), trigger, 1);
  });
  Node node(route.options());
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  drive_from_epoll(node, ping_and_close(peer, effort(4000, 100'000)), trigger, 2);
  server.join();
}

TEST_P(WakeUps, NoneIsLostUnderLevelTriggeredEpoll) { exchange_through_epoll(route(), 0); }

TEST_P(WakeUps, NoneIsLostUnderEdgeTriggeredEpoll) { exchange_through_epoll(route(), EPOLLET); }

TEST_P(WakeUps, NoneIsLostBetweenThreadsThatSpinLittleOrNotAtAll) {
  for (const auto spin : {0us, 5us, 100us}) {
    PeerThread server(echo_server(options(), {.spin = spin}));
    Node node(options(), {.spin = spin});
    Endpoint peer = node.await(node.connect(server.hear_descriptor()));
    node.run(within(patience(), ping_and_close(peer, effort(2000, 100'000))));
    server.join();
  }
}

TEST_P(WakeUps, MessageMakesAnArmedFdReadableUntilItIsHandled) {
  Pair pair(route());
  settle();
  pair.client.run(pair.to_server.tag_send(1, Bytes()));
  EXPECT_TRUE(is_readable(pair.server.event_fd(), patience()));
  EXPECT_TRUE(is_readable(pair.server.event_fd()));
  settle();
  EXPECT_TRUE(pair.server.try_tag_probe(1));
  EXPECT_FALSE(is_readable(pair.server.event_fd()));
}

TEST_P(WakeUps, WorkerThatNeverSleepsStillHearsItsQuietPeers) {
  Node server(options());
  Node clients(options());
  std::vector<Ends> connections(40);
  for (Ends& ends : connections) {
    ends = join(clients, server);
  }
  for (Ends& ends : connections) {
    for (int turn = 0; turn < 3000; ++turn) {
      server.progress();
    }
    clients.run(ends.near.tag_send(1, Bytes()));
    EXPECT_EQ(server.polling(within(patience(), server.tag_recv(1, MutableBytes()))).sender,
              ends.far.id());
  }
}

TEST_P(WakeUps, ReceiverSleepsUntilItsMessageComes) {
  PeerThread client([](Channel& test) {
    Node node(options());
    Endpoint peer = node.await(node.connect(test.hear_descriptor()));
    std::this_thread::sleep_for(idle_time());
    node.await(peer.tag_send_sync(1, Bytes()));
  });
  Node node(options());
  client.tell(node.address());
  const Endpoint peer = node.await(node.accept());
  const Usage usage;
  node.run(within(patience(), node.tag_recv(1, MutableBytes())));
  expect_slept(usage);
  client.join();
}

TEST_P(WakeUps, SenderSleepsWhileTheWayIsFullAndWakesWhenItDrains) {
  constexpr std::size_t count = 20'000;
  const Buffer data = pattern(kib);
  PeerThread server([&](Channel& test) {
    Node node(options());
    test.tell(node.address());
    const Endpoint peer = node.await(node.accept());
    test.hear();
    test.tell();
    test.hear_without_progress();
    Buffer buffer(data.size());
    for (std::size_t index = 0; index < count; ++index) {
      node.run(within(patience(), node.tag_recv(1, buffer)));
    }
    test.hear();
  });
  Node node(options());
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  server.tell();
  server.hear();
  std::vector<TagSend> sends;
  sends.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    sends.push_back(peer.tag_send(1, data));
  }
  auto sending = node.start(when_all(std::move(sends)));
  ASSERT_TRUE(sending.waits());
  const Usage usage;
  node.run(sleep_for(idle_time()));
  expect_slept(usage);
  server.tell();
  EXPECT_EQ(sending.outcome(), success);
  server.tell();
  server.join();
}

TEST_P(WakeUps, PeersThatHaveLeftDoNotKeepAWorkerAwake) {
  Pair pair(route());
  ASSERT_TRUE(pair.works());
  pair.client.await(pair.to_server.close());
  join(pair.client, pair.server).near.abort();
  settle();
  const Usage usage;
  for (const auto end = Clock::now() + idle_time(); pair.server.wait(end - Clock::now());) {
    pair.server.progress();
    ASSERT_LT(Clock::now(), end + 1s);
  }
  expect_slept(usage);
}

TEST_P(WakeUps, TwoWorkersOnOneCoreDoNotSpinAgainstEachOther) {
  PeerProcess([](Channel& /*test*/) {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &core);
    checked(::sched_setaffinity(0, sizeof core, &core), "sched_setaffinity");
    constexpr auto spin = 1ms;
    constexpr int turns = 20;
    constexpr int trips = 50;
    // What the trips themselves cost depends on the machine, so a pair that never spins takes
    // turns with it.
    PeerProcess server(echo_server(options(), {.spin = spin}));
    PeerProcess sleeping_server(echo_server(options(), {.spin = 0ms}));
    Node node(options(), {.spin = spin});
    Node sleeper(options(), {.spin = 0ms});
    Endpoint peer = node.await(node.connect(server.hear_descriptor()));
    Endpoint sleeping_peer = sleeper.await(sleeper.connect(sleeping_server.hear_descriptor()));
    const auto cost = [](Node& from, Endpoint& to) {
      const Usage usage;
      from.run(ping(to, small, trips));
      return usage.cpu_time();
    };
    std::chrono::nanoseconds spun(0);
    for (int turn = 0; turn < turns; ++turn) {
      spun += cost(node, peer);
      spun -= cost(sleeper, sleeping_peer);
    }
    EXPECT_LT(spun, turns * trips * spin / 2) << "most waits spun to their limit";
  }).join();
}

}  // namespace
}  // namespace verbline::test
