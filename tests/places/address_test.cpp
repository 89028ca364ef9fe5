#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/if_ether.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <sstream>

#include "places/far_host.hpp"
#include "support/echo.hpp"
#include "support/raw_socket.hpp"
#include "support/relay.hpp"

// Two hosts whose addresses are as real hosts have them: late, many, link-local, on lo, or behind a
// proxy.

namespace verbline::test {
namespace {

std::string near_lan() { return address_on("wire0", "192.0.2.1/24"); }
std::string far_lan() { return address_on("wire0", "192.0.2.2/24"); }

/// Makes a grant each time that it hears from the test, with the settings given.
PeerBody grant_server(const ContextOptions& settings = {}, Helped helped = Helped::no) {
  return [=](Channel& test) {
    Node node(settings, {}, helped);
    std::deque<Exposed> grants;
    while (test.hear() == "grant") {
      fill_pattern(grants.emplace_back(node, Route(), mib).bytes);
      test.tell(grants.back().grant.descriptor());
    }
  };
}

Descriptor new_grant(Channel& server) {
  server.tell("grant");
  return server.hear_descriptor();
}

/// Reads all of such a grant, and returns the name of the endpoint.
std::string read_all(const Descriptor& grant, const ContextOptions& settings = {}) {
  Node node(settings);
  Endpoint peer = node.await(node.connect(grant));
  Buffer copy(mib);
  node.await(peer.read(peer.import(grant), 0, copy));
  EXPECT_TRUE(same(copy, pattern(mib)));
  return peer.name();
}

void redirect_first_address_to(const RawSocket& socket) {
  FarHost::run_near(nft_rule(
      "nat hook output priority -100",
      fmt::format("ip daddr 192.0.2.2 meta l4proto tcp redirect to :{}", socket.address().port())));
}

std::uint64_t bytes_through(const std::string& interface) {
  const std::string table = read_file("/proc/thread-self/net/dev");
  std::istringstream row(table.substr(table.find(interface + ":") + interface.size() + 1));
  std::array<std::uint64_t, 9> columns{};
  for (std::uint64_t& column : columns) {
    row >> column;
  }
  return columns.front() + columns.back();
}

TEST(Addresses, CaptureShowsTheDataOnlyIfBothSidesTurnEncryptionOff) {
  for (const Encryption far_setting : {Encryption::automatic, Encryption::off}) {
    on_own_network([&] {
      FarHost far(near_lan(), far_lan(), grant_server({.encryption = far_setting}));
      const int tap = checked(::socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL)), "socket");
      read_all(new_grant(far), {.encryption = Encryption::off});
      Buffer capture(mib);
      MutableBytes space = capture;
      for (ssize_t got = 0; got >= 0 && !space.empty();
           got = ::recv(tap, space.data(), space.size(), MSG_DONTWAIT)) {
        space = space.subspan(static_cast<std::size_t>(got));
      }
      EXPECT_GT(capture.size() - space.size(), 10 * kib);
      EXPECT_EQ(shows(capture, pattern(64)), far_setting == Encryption::off);
    });
  }
}

TEST(Addresses, OneThatComesOrChangesAfterTheStartIsInTheNextDescriptor) {
  for (const auto& [interfaces, helped] :
       {std::pair("", Helped::no), std::pair("wire0", Helped::no),
        std::pair("wire0", Helped::by_agent)}) {
    const PeerBody server = grant_server({.interfaces = interfaces}, helped);
    on_own_network([&] {
      FarHost far(near_lan(), "true", server);
      EXPECT_TRUE(says(OUTCOME(read_all(new_grant(far))), Errc::unreachable, "has no address"));
      far.run_far(far_lan());
      EXPECT_TRUE(mentions(read_all(new_grant(far)), "192.0.2.2"));
      far.run_far("ip address flush wire0 && " + address_on("wire0", "192.0.2.3/24"));
      const Descriptor grant = new_grant(far);
      EXPECT_FALSE(mentions(grant.describe(), "192.0.2.2"));
      EXPECT_TRUE(mentions(read_all(grant), "192.0.2.3"));
    });
  }
}

TEST(Addresses, TheOneThatWorksIsFoundAmongHundreds) {
  // Nothing answers at the others, and the near host has a route to all of them.
  const auto many_on = [](const char* interface, int count) {
    return fmt::format(
        "ip link set {0} up && for n in $(seq {1}); do "
        "echo address add 198.18.$((n / 250)).$((n % 250 + 1)) dev {0}; done | ip -batch -",
        interface, count);
  };
  const std::string near = near_lan() + " && ip route add 198.18.0.0/16 via 192.0.2.9";
  for (const std::string& setup :
       {many_on("wire1", 1000) + " && " + far_lan(), many_on("wire0", 200) + " && " + far_lan()}) {
    on_own_network([&] {
      FarHost far(near, setup, grant_server());
      const Descriptor grant = new_grant(far);
      EXPECT_LE(grant.token().size(), max_am_header);
      EXPECT_TRUE(mentions(read_all(grant), "192.0.2.2"));
    });
  }
}

TEST(Addresses, LinkLocalOnesAloneAreEnough) {
  const auto link_local = [](const char* interface, const char* address) {
    return fmt::format("ip link set {} addrgenmode none && {} nodad", interface,
                       address_on(interface, address));
  };
  for (const char* interfaces : {"", "wire1"}) {
    on_own_network([&] {
      // The near host's first link leads nowhere.
      FarHost far(link_local("wire0", "fe80::1/64") + " && " + link_local("wire1", "fe80::1/64"),
                  "ip link set wire0 addrgenmode none up && " + link_local("wire1", "fe80::2/64"),
                  grant_server({.interfaces = interfaces}));
      EXPECT_TRUE(mentions(read_all(new_grant(far), {.interfaces = interfaces}), "fe80::2"));
    });
  }
}

TEST(Addresses, RoutableOneOnLoWorksUnlessTheSettingsAllowLoAlone) {
  const auto routed = [](const char* own, const char* other) {
    return fmt::format("ip link set wire0 up && {} && ip route add {} dev wire0 src {}",
                       address_on("lo", own), other, own);
  };
  const std::string near = routed("192.0.2.1", "192.0.2.2");
  const std::string far_setup = routed("192.0.2.2", "192.0.2.1");
  on_own_network([&] {
    FarHost far(near, far_setup, grant_server());
    const Descriptor grant = new_grant(far);
    EXPECT_TRUE(mentions(read_all(grant), "192.0.2.2"));
    EXPECT_TRUE(mentions(read_all(grant, {.interfaces = "lo,wire0"}), "192.0.2.2"));
    EXPECT_TRUE(
        says(OUTCOME(read_all(grant, {.interfaces = "lo"})), Errc::unreachable, "lo alone"));
  });
  on_own_network([&] {
    FarHost far(near, far_setup, [](Channel& test) {
      Node node({.interfaces = "lo"});
      EXPECT_EQ(OUTCOME(node.listen("192.0.2.2:0")), Errc::invalid_argument);
      Listener listener = node.listen("0.0.0.0:7000");
      const auto accepting = node.start(listener.accept());
      test.tell(node.address());
      test.hear();
    });
    Node node;
    EXPECT_EQ(node.outcome(node.connect(far.hear_descriptor())), Errc::unreachable);
    EXPECT_EQ(node.outcome(node.connect("192.0.2.2:7000")), Errc::peer_lost);
  });
}

TEST(Addresses, ClonesOfOneSnapshotAreDifferentHosts) {
  on_own_network([] {
    const std::string near_namespace = fmt::format("/proc/{}/ns/net", ::getpid());
    FarHost far(near_lan(), far_lan(), [&](Channel& test) {
      // A worker that is made on the near host has the ids of that host, wherever it listens.
      const int own = checked(::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "open");
      checked(::setns(::open(near_namespace.c_str(), O_RDONLY | O_CLOEXEC), 0), "setns");
      Node node;
      checked(::setns(own, 0), "setns");
      Listener listener = node.listen("0.0.0.0:7000");
      test.tell(node.address());
      for (const bool by_listener : {false, true}) {
        Endpoint peer = node.await(by_listener ? listener.accept() : node.accept());
        node.await(echo(peer, small));
      }
    });
    Node node;
    const Descriptor address = far.hear_descriptor();
    const std::string description = node.address().describe();
    ASSERT_TRUE(
        mentions(address.describe(), description.substr(description.find("network: "), 25)));
    for (const bool by_listener : {false, true}) {
      Endpoint peer =
          node.await(by_listener ? node.connect("192.0.2.2:7000") : node.connect(address));
      EXPECT_EQ(peer.transport(), Transport::tcp);
      EXPECT_TRUE(peer.is_encrypted());
      node.await(ping(peer, small));
      node.await(peer.close());
    }
    far.join();
  });
}

TEST(Addresses, ProxyThatAcceptsAndLeadsNowhereIsPassedOver) {
  on_own_network([] {
    FarHost far(grant_server());
    RawSocket proxy = RawSocket::bound();
    proxy.listen();
    redirect_first_address_to(proxy);
    EXPECT_TRUE(mentions(read_all(new_grant(far)), "192.0.2.6"));
    EXPECT_TRUE(is_readable(proxy.fd())) << "the proxy was never tried";
  });
}

TEST(Addresses, RefusalByAWrongHostDoesNotEndTheSearch) {
  on_own_network([] {
    FarHost far(grant_server());
    RawSocket stranger = RawSocket::bound();
    stranger.listen();
    redirect_first_address_to(stranger);
    Node node;
    auto connecting = node.start(node.connect(new_grant(far)));
    RawSocket session = stranger.accept();
    session.send(bytes_of(std::string_view("VBLN\3\0\0\0", 8)));
    EXPECT_TRUE(mentions(connecting.get().name(), "192.0.2.6"));
  });
}

TEST(Addresses, CallerKeepsToItsInterfaces) {
  on_own_network([] {
    FarHost far(grant_server());
    const Descriptor grant = new_grant(far);
    const std::uint64_t before = bytes_through("wire0");
    EXPECT_TRUE(mentions(read_all(grant, {.interfaces = "wire1"}), "192.0.2.6"));
    EXPECT_LT(bytes_through("wire0") - before, 10 * kib);
  });
}

TEST(Addresses, CallerKeepsToItsInterfaceThoughTheRoutingTablePrefersAnother) {
  on_own_network([] {
    FarHost far(near_lan() + " && " + address_on("wire1", "198.51.100.1/24") +
                    " && ip route add 192.0.2.0/24 via 198.51.100.2 metric 100",
                far_lan() + " && " + address_on("wire1", "198.51.100.2/24"),
                grant_server({.interfaces = "wire0"}));
    const Descriptor grant = new_grant(far);
    const std::uint64_t before = bytes_through("wire0");
    EXPECT_TRUE(mentions(read_all(grant, {.interfaces = "wire1"}), "192.0.2.2"));
    EXPECT_LT(bytes_through("wire0") - before, 10 * kib);
  });
}

}  // namespace
}  // namespace verbline::test
