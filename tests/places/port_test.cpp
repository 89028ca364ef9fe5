#include <sys/resource.h>

#include <deque>
#include <vector>

#include "places/far_host.hpp"
#include "support/everything.hpp"
#include "support/queue_end.hpp"

// Workers with a given port, and hosts of which only one can be called.

namespace verbline::test {
namespace {

constexpr ContextOptions tcp_only{.transports = Transport::tcp};
constexpr WorkerOptions at_7000{.port = 7000};

/// Runs `body` where all ports are free.
void on_own_host(const std::function<void()>& body) {
  on_own_network([&] {
    FarHost::run_near("ip link set lo up");
    body();
  });
}

void expect_writes(Node& node, QueueEnd& own, RemoteAddress target, std::uint64_t seed) {
  std::ranges::copy(pattern(small, seed), own.bytes.begin());
  node.await(own.pair.execute(WorkRequest::write(own.region.local(0, small), target)));
  node.await(own.pair.execute(WorkRequest::read(own.region.local(small, small), target)));
  EXPECT_TRUE(same(Bytes(own.bytes).subspan(small, small), pattern(small, seed)));
}

TEST(Ports, OptionComesBeforeTheVariable) {
  on_own_host([] {
    const ScopedVariable port("VERBLINE_TCP_PORT", "7001");
    const ScopedVariable advertise("VERBLINE_ADVERTISE",
                                   " one.example, two.example:1 ,::2,[::3]:3");
    EXPECT_TRUE(
        mentions(Node().address().describe(),
                 "address: 127.0.0.1:7001\nadvertised: one.example:7001\n"
                 "advertised: two.example:1\nadvertised: [::2]:7001\nadvertised: [::3]:3\n"));
    Node node(ContextOptions{}, {.port = 7002, .advertise = std::string("three.example")});
    const Descriptor address = node.address();
    EXPECT_TRUE(mentions(address.describe(), "127.0.0.1:7002\nadvertised: three.example:7002\n"));
    EXPECT_EQ(Descriptor::parse(address.token()), address);
    EXPECT_FALSE(mentions(Node(ContextOptions{}, {.port = 0}).address().describe(), ":7001\na"));
  });
}

TEST(Ports, WrongValueIsNamed) {
  for (const char* text : {"65536", "-1", "7000x", "tcp://192.0.2.1:7000"}) {
    const ScopedVariable port("VERBLINE_TCP_PORT", text);
    EXPECT_TRUE(says(OUTCOME(Node()), Errc::invalid_argument, "VERBLINE_TCP_PORT")) << text;
  }
  for (const char* text : {",", "0.0.0.0", "::", "host:65536", "ucx://host:1", "http://host:1",
                           "192.0.2.1/24", "a:b:c", "1,2,3,4,5,6,7,8,9"}) {
    const ScopedVariable advertise("VERBLINE_ADVERTISE", text);
    EXPECT_TRUE(says(OUTCOME(Node()), Errc::invalid_argument, "VERBLINE_ADVERTISE")) << text;
  }
}

TEST(Ports, OneThatAnotherProcessHasIsAnErrorUntilItIsFree) {
  on_own_host([] {
    PeerProcess holder([](Channel& test) {
      Node node(ContextOptions{}, at_7000);
      test.tell(node.address());
      test.hear();
    });
    holder.hear();
    Node node(ContextOptions{}, at_7000);
    const Outcome outcome = OUTCOME(node.address());
    EXPECT_EQ(outcome, std::errc::address_in_use);
    EXPECT_TRUE(mentions(outcome.message(), "VERBLINE_TCP_PORT"));
    holder.kill();
    EXPECT_TRUE(mentions(node.address().describe(), ":7000"));
  });
}

TEST(Ports, WorkersAndAListenerOfOneProcessShareOneAndABusyOneDelaysNoOther) {
  on_own_host([] {
    Node client(tcp_only);
    std::deque<Node> servers;
    std::vector<Descriptor> addresses;
    while (servers.size() < 3) {
      addresses.push_back(servers.emplace_back(tcp_only, at_7000).address());
    }
    Listener listener = servers[1].listen("127.0.0.1:7000");
    EXPECT_EQ(OUTCOME(servers[2].listen("127.0.0.1:7000")), std::errc::address_in_use);
    servers[0].paused = true;
    auto waiting = client.start(client.connect(addresses[0]));
    for (const std::size_t index : {1U, 2U}) {
      Ends ends = join(client, servers[index]);
      EXPECT_TRUE(delivers(client, ends.near, servers[index]));
    }
    auto accepting = servers[1].start(listener.accept());
    EXPECT_EQ(client.outcome(client.connect("127.0.0.1:7000")), success);
    EXPECT_TRUE(waiting.waits());
    servers[0].paused = false;
    EXPECT_EQ(waiting.outcome(), success);

    servers.pop_front();
    EXPECT_TRUE(says(client.outcome(client.connect(addresses[0])), Errc::unreachable, "is gone"));
    EXPECT_EQ(client.outcome(client.connect(addresses[2])), success);
    listener = Listener();
    servers.clear();
    EXPECT_EQ(OUTCOME(client.listen("127.0.0.1:7000")), success);
  });
}

TEST(Ports, CrowdForABusyWorkerHoldsUpNoOtherAndGetsInLater) {
  on_own_host([] {
    constexpr std::size_t count = 80;
    // Each worker then has room for 32 waiting clients.
    const rlimit few_files{256, 256};
    PeerProcess server([&](Channel& test) {
      checked(::setrlimit(RLIMIT_NOFILE, &few_files), "setrlimit");
      Node busy(tcp_only, at_7000);
      Node other(tcp_only, at_7000);
      busy.paused = true;
      test.tell(busy.address());
      test.tell(other.address());
      test.hear();
      busy.paused = false;
      test.hear();
    });
    Node client(tcp_only);
    const Descriptor busy = server.hear_descriptor();
    std::deque<Pending<Endpoint>> crowd;
    while (crowd.size() < count) {
      crowd.push_back(client.start(client.connect(busy)));
    }
    EXPECT_EQ(client.outcome(client.connect(server.hear_descriptor())), success);
    server.tell();
    for (Pending<Endpoint>& each : crowd) {
      EXPECT_EQ(each.outcome(), success);
    }
  });
}

TEST(Ports, ListenerOnTheWorkersPortKeepsToItsAddress) {
  on_own_host([] {
    const ScopedVariable all_interfaces("VERBLINE_INTERFACES", "");
    Node node(ContextOptions{}, at_7000);
    EXPECT_EQ(OUTCOME(node.listen("192.0.2.1:7000")), std::errc::address_not_available);
    Listener listener = node.listen("127.0.0.2:7000");
    const auto accepting = node.start(listener.accept());
    EXPECT_EQ(node.outcome(node.connect("127.0.0.1:7000", {.key = "wrong"})), Errc::unreachable);
    EXPECT_EQ(node.outcome(node.connect("127.0.0.2:7000")), success);
  });
}

TEST(Ports, SharingListenersOnTheWorkersPortGetClientsInTurn) {
  on_own_host([] {
    Node client(tcp_only);
    std::deque<Node> servers;
    std::deque<Listener> listeners;
    std::deque<Pending<Endpoint>> accepting;
    while (servers.size() < 3) {
      Node& server = servers.emplace_back(tcp_only, at_7000);
      listeners.push_back(server.listen("0.0.0.0:7000", {.share_port = true}));
      accepting.push_back(server.start(listeners.back().accept()));
    }
    std::deque<Endpoint> peers;
    while (peers.size() < servers.size()) {
      peers.push_back(client.await(client.connect("127.0.0.1:7000")));
    }
    for (Pending<Endpoint>& each : accepting) {
      EXPECT_EQ(each.outcome(), success);
    }
  });
}

TEST(Ports, WorkersOnThreadsOfTheirOwnShareOne) {
  on_own_host([] {
    std::deque<PeerThread> servers;
    while (servers.size() < 3) {
      servers.emplace_back(echo_server(tcp_only, at_7000));
    }
    Node client(tcp_only);
    for (PeerThread& server : servers) {
      Endpoint peer = client.await(client.connect(server.hear_descriptor()));
      client.await(ping(peer, small));
      client.await(peer.close());
      server.join();
    }
  });
}

TEST(Ports, RawParametersFindTheirWorkerOnASharedPort) {
  on_own_host([] {
    Node first(tcp_only, at_7000);
    Node second(tcp_only, at_7000);
    QueueEnd one(first, 2 * small);
    QueueEnd two(second, 2 * small);
    EXPECT_EQ(one.pair.parameters().lid, 7000);
    one.pair.connect(two.pair.parameters());
    two.pair.connect(one.pair.parameters());
    expect_writes(first, one, two.region.remote(), 1);
    expect_writes(second, two, one.region.remote(), 2);
  });
}

/// The far host is reached only at its published port 30007, and the near host not at all.
class OneWay : public testing::TestWithParam<const char*> {
 protected:
  static constexpr WorkerOptions published{.port = 7000, .advertise = "192.0.2.2:30007"};

  static void with_far_host(const PeerBody& far_body, const PeerBody& near_body) {
    on_own_network([&] {
      const std::string chain = "filter hook input priority 0";
      FarHost far(address_on("wire0", "192.0.2.1/24") + " && " +
                      nft_rule(chain, std::string("iifname wire0 tcp flags == syn ") + GetParam()),
                  address_on("wire0", "192.0.2.2/24") + " && " +
                      nft_rule("nat hook prerouting priority -100",
                               "tcp dport 30007 redirect to :7000; tcp flags == syn drop"),
                  far_body);
      near_body(far);
      far.join();
    });
  }

  /// Uses a connected queue pair while the other side does the same.
  static void use_both_ways(Node& node, QueueEnd& own, Channel& line) {
    tell_address(line, own.region.remote(2 * small));
    expect_writes(node, own, hear_address(line), own.pair.number());
    EXPECT_TRUE(own.pair.is_encrypted());
    line.tell();
    line.hear();
  }
};
INSTANTIATE_TEST_SUITE_P(Firewall, OneWay, testing::Values("drop", "reject with tcp reset"),
                         [](const auto& each) { return each.index == 0 ? "drops" : "rejects"; });

TEST_P(OneWay, MessagesAndGrantsWork) {
  with_far_host(
      [](Channel& test) {
        const ScopedVariable port("VERBLINE_TCP_PORT", "7000");
        const ScopedVariable advertise("VERBLINE_ADVERTISE", "192.0.2.2:30007");
        serve_everything(test);
      },
      [](Channel& far) {
        Node node;
        Endpoint peer = node.await(node.connect(far.hear_descriptor()));
        use_everything_of(far, node, peer);
      });
}

TEST_P(OneWay, QueuePairsMeetAtAListenerThatThenGoes) {
  with_far_host(
      [](Channel& test) {
        Node node;
        QueueEnd own(node, 3 * small);
        {
          Listener listener = node.listen("0.0.0.0:7000");
          test.tell();
          node.await(listener.accept(own.pair));
        }
        use_both_ways(node, own, test);
      },
      [](Channel& far) {
        Node node;
        QueueEnd own(node, 3 * small);
        far.hear();
        node.await(own.pair.connect("192.0.2.2:30007"));
        use_both_ways(node, own, far);
      });
}

TEST_P(OneWay, QueuePairsConnectInEitherOrderByDescriptorOrParametersAndAgainAfterAReset) {
  const auto side = [](bool is_far) {
    return [is_far](Channel& line) {
      Node node(ContextOptions{}, is_far ? published : WorkerOptions());
      QueueEnd own(node, 3 * small);
      const QueuePairParameters parameters = own.pair.parameters();
      line.tell(own.pair.descriptor());
      line.tell(text_of(bytes_of(parameters)));
      const Descriptor peer = line.hear_descriptor();
      const std::string peers_parameters = line.hear();
      for (int round = 0; round < 4; ++round) {
        const bool is_first = (round % 2 == 0) == is_far;
        if (!is_first) {
          line.hear();
        }
        round < 2 ? own.pair.connect(peer)
                  : own.pair.connect(value_of<QueuePairParameters>(bytes_of(peers_parameters)));
        if (is_first) {
          node.await(sleep_for(50ms));
          line.tell();
        }
        use_both_ways(node, own, line);
        own.pair.reset();
        line.tell();
        line.hear();
      }
    };
  };
  with_far_host(side(true), side(false));
}

TEST_P(OneWay, AwaitedReceiveOutlastsTheRetryTimeoutOfAPeerThatConnectsLate) {
  with_far_host(
      [](Channel& test) {
        Node node(ContextOptions{}, published);
        QueueEnd own(node, small, {.retry_timeout = 250ms});
        own.pair.connect(test.hear_descriptor());
        auto receive = node.start(own.pair.receive(own.region.local()));
        node.await(sleep_for(400ms));
        test.tell(own.pair.descriptor());
        EXPECT_EQ(receive.outcome(), success);
        test.hear();
      },
      [](Channel& far) {
        Node node;
        QueueEnd own(node, small);
        far.tell(own.pair.descriptor());
        own.pair.connect(far.hear_descriptor());
        node.await(own.pair.execute(WorkRequest::send(own.region.local())));
        far.tell();
      });
}

TEST_P(OneWay, QueuePairWhosePeerNeverCallsFailsAndSaysWhy) {
  with_far_host(
      [](Channel& test) {
        Node node(ContextOptions{}, {.keep_alive = 2s});
        QueueEnd own(node, small, {.retry_timeout = 20ms});
        own.pair.connect(test.hear_descriptor());
        EXPECT_TRUE(failed_as(node.outcome(own.pair.receive(own.region.local())), Status::flushed));
        EXPECT_TRUE(mentions(own.pair.error_reason(), "192.0.2.1"));
      },
      [](Channel& far) {
        Node node;
        QueueEnd own(node, small);
        far.tell(own.pair.descriptor());
      });
}

}  // namespace
}  // namespace verbline::test
