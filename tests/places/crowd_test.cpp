#include <sys/resource.h>

#include <deque>
#include <thread>
#include <vector>

#include "places/far_host.hpp"
#include "support/echo.hpp"
#include "support/raw_socket.hpp"

// Honest clients get in, however many call at once and however busy the server is.

namespace verbline::test {
namespace {

constexpr rlim_t default_limit = 1024;

void limit_files(rlim_t hard) {
  const rlimit limit{default_limit, hard};
  checked(::setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

Task<> serve_and_count(Endpoint peer, std::size_t& served) {
  co_await echo(peer, small);
  ++served;
}

Task<> serve_all(Worker& worker, Listener* listener, std::size_t count, std::size_t& served) {
  Scope scope(worker);
  for (std::size_t index = 0; index < count; ++index) {
    Task<Endpoint> next = listener != nullptr ? listener->accept() : worker.accept();
    Endpoint peer = co_await std::move(next);
    scope.spawn(serve_and_count(std::move(peer), served));
  }
  co_await scope.join();
}

Task<> visit(Task<Endpoint> connecting) {
  Endpoint peer = co_await std::move(connecting);
  co_await ping(peer, small);
  co_await peer.close();
}

Task<Endpoint> call(Worker& worker, const std::string& target) {
  return target.starts_with("vl") ? worker.connect(Descriptor::parse(target))
                                  : worker.connect(target);
}

struct Door {
  const char* name;
  Transport transport;
  bool is_listener;
};

void PrintTo(const Door& door, std::ostream* out) { *out << door.name; }

class Crowds : public testing::TestWithParam<Door> {
 protected:
  static constexpr std::size_t per_process = 250;

  static ContextOptions options() { return {.transports = GetParam().transport}; }

  static PeerBody server_for(std::size_t count, rlim_t hard_limit) {
    return [=](Channel& test) {
      limit_files(hard_limit);
      Node node(options());
      Listener listener = node.listen("127.0.0.1:0");
      test.tell(GetParam().is_listener ? to_string(listener.address()) : node.address().token());
      // All the clients have called before the first is served.
      test.hear_without_progress();
      std::size_t served = 0;
      node.run(serve_all(node, GetParam().is_listener ? &listener : nullptr, count, served));
      EXPECT_EQ(served, count);
    };
  }
};
INSTANTIATE_TEST_SUITE_P(At, Crowds,
                         testing::Values(Door{"listener_shm", Transport::shm, true},
                                         Door{"listener_tcp", Transport::tcp, true},
                                         Door{"worker_shm", Transport::shm, false},
                                         Door{"worker_tcp", Transport::tcp, false}),
                         testing::PrintToStringParamName());

TEST_P(Crowds, ThousandsGetThroughAServerThatCanOpenOnly1024Files) {
  const auto processes = static_cast<std::size_t>(effort(8, 16));
  PeerProcess server(server_for(processes * per_process, default_limit));
  const std::string target = server.hear();
  std::deque<PeerProcess> clients;
  while (clients.size() < processes) {
    clients
        .emplace_back([&](Channel& test) {
          Node node(options());
          Scope visits(node);
          while (visits.size() < per_process) {
            visits.spawn(visit(call(node, target)));
          }
          test.tell();
          EXPECT_EQ(OUTCOME(node.run(visits.join())), success);
        })
        .hear();
  }
  server.tell();
  for (PeerProcess& client : clients) {
    client.join();
  }
  server.join();
}

TEST_P(Crowds, DefaultLimitOnOpenFilesIsRaisedForClientsThatStay) {
  constexpr std::size_t count = 1100;
  constexpr rlim_t hard_limit = 8192;
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_max < hard_limit) {
    GTEST_SKIP() << "the hard limit on open files is too low";
  }
  PeerProcess server(server_for(count, hard_limit));
  const std::string target = server.hear();
  server.tell();
  PeerProcess([&](Channel& /*test*/) {
    limit_files(hard_limit);
    Node node(options());
    std::vector<Task<Endpoint>> calls;
    while (calls.size() < count) {
      calls.push_back(call(node, target));
    }
    for (Endpoint& peer : node.run(when_all(std::move(calls)))) {
      node.await(peer.close());
    }
  }).join();
  server.join();
}

TEST(CrowdsFromOneSlowThread, AllGetThrough) {
  constexpr std::size_t count = 200;
  on_own_network([] {
    FarHost far([](Channel& test) {
      // It then authenticates 64 clients at a time.
      const rlimit few_files{512, 512};
      checked(::setrlimit(RLIMIT_NOFILE, &few_files), "setrlimit");
      Node node({.interfaces = "wire0"});
      Listener listener = node.listen("192.0.2.2:7000");
      test.tell();
      std::size_t served = 0;
      auto serving = node.start(serve_all(node, &listener, count, served));
      drive_until([&] { return node.counters().callers_refused != 0; });
      test.tell();
      serving.get();
    });
    far.hear();
    Node node;
    Scope visits(node);
    while (visits.size() < count) {
      visits.spawn(visit(node.connect("192.0.2.2:7000")));
    }
    // This thread stands still until the server has evicted a client.
    far.hear_without_progress();
    EXPECT_EQ(node.outcome(visits.join()), success);
    far.join();
  });
}

TEST(CrowdsByName, RaiseTheDefaultLimitOnOpenFilesToo) {
  PeerProcess([](Channel& /*test*/) {
    constexpr std::size_t count = 1100;
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit_files(limit.rlim_max);
    const RawSocket nobody = RawSocket::bound();
    Node node;
    std::deque<Pending<Endpoint>> calls;
    while (calls.size() < std::min<std::size_t>(count, limit.rlim_max / 4)) {
      calls.push_back(
          node.start(node.connect(SocketAddress("localhost", nobody.address().port()))));
    }
    for (Pending<Endpoint>& each : calls) {
      EXPECT_TRUE(says(each.outcome(), Errc::unreachable, "nobody is listening"));
    }
  }).join();
}

TEST(BusyServers, DropNoClientOfAnotherHostThatAnswersPromptly) {
  constexpr std::size_t count = 12;
  constexpr auto timeout = 300ms;
  on_own_network([&] {
    FarHost far([&](Channel& test) {
      Node node(ContextOptions{}, {.handshake_timeout = timeout});
      Listener listener = node.listen("0.0.0.0:7000");
      std::size_t served = 0;
      auto serving = node.start(serve_all(node, &listener, count, served));
      test.tell();
      // The long job comes when the clients are at different steps of their handshakes.
      for (std::size_t job = 0; job < count; ++job) {
        test.hear_without_progress();
        std::this_thread::sleep_for(5ms);
        node.progress();
      }
      std::this_thread::sleep_for(2 * timeout);
      EXPECT_EQ(serving.outcome(), success);
      EXPECT_EQ(node.counters().callers_refused, 0U);
    });
    far.hear();
    Node node;
    Scope visits(node);
    for (std::size_t index = 0; index < count; ++index) {
      visits.spawn(visit(node.connect("192.0.2.2:7000")));
      far.tell();
      node.await(sleep_for(5ms));
    }
    EXPECT_EQ(node.outcome(visits.join()), success);
    far.join();
  });
}

}  // namespace
}  // namespace verbline::test
