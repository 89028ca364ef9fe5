#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "support/echo.hpp"
#include "support/system.hpp"

// The library is a good guest: it leaves nothing behind, and where a container forbids a fast path
// it takes a slower one and says why.

namespace verbline::test {
namespace {

using Guest = RouteTest;
ON_ROUTES(Guest, routes());

/// Does a little of everything, and calls `inspect` while it is all still open.
void use_everything(const Route& route, const std::function<void()>& inspect = [] {}) {
  Pair pair(route);
  const Listener listener = pair.server.listen("127.0.0.1:0");
  const Exposed target(pair.server, route, small);
  pair.client.await(
      pair.to_server.write(pair.to_server.import(target.grant.descriptor()), 0, pattern(small)));
  ASSERT_TRUE(delivers(pair.client, pair.to_server, pair.server));
  settle();
  inspect();
}

std::vector<std::pair<void (*)(int), bool>> signal_settings() {
  sigset_t blocked;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  std::vector<std::pair<void (*)(int), bool>> settings;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    settings.emplace_back(action.sa_handler, ::sigismember(&blocked, number) == 1);
  }
  return settings;
}

std::set<int> fds_since(const std::set<int>& before) {
  std::set<int> fds = open_fds();
  std::erase_if(fds, [&](int fd) { return before.contains(fd); });
  return fds;
}

/// Whether a memfd whose name starts with `name` is mapped. The name alone could be part of the
/// path of this program.
testing::AssertionResult maps_memfd(const std::string& name) {
  return mentions(read_file("/proc/self/maps"), "/memfd:" + name);
}

TEST_P(Guest, SignalDispositionsAndMaskStayAsTheyWere) {
  const auto before = signal_settings();
  use_everything(route(), [&] { EXPECT_EQ(signal_settings(), before); });
  EXPECT_EQ(signal_settings(), before);
}

TEST_P(Guest, SendingToAPeerThatHasGoneRaisesNoSigpipe) {
  PeerProcess([](Channel& /*test*/) {
    ASSERT_NE(std::signal(SIGPIPE, SIG_DFL), SIG_ERR);
    Pair pair(route());
    settle();
    pair.to_client.abort();
    EXPECT_EQ(
        OUTCOME(pair.client.run(when_all(ping(pair.to_server, kib), ping(pair.to_server, kib)))),
        Errc::peer_lost);
  }).join();
}

TEST_P(Guest, WorkersLeaveNoFdOrMappingBehind) {
  use_everything(route(), [] {
    if (route().transport == Transport::shm) {
      EXPECT_TRUE(maps_memfd("verbline-link"));
    }
  });
  const std::set<int> before = open_fds();
  for (int round = 0; round < effort(50, 500); ++round) {
    use_everything(route());
  }
  EXPECT_EQ(open_fds(), before);
  EXPECT_FALSE(maps_memfd("verbline-"));
}

TEST_P(Guest, ConnectionsAndGrantsLeaveNoFdBehindInALivingWorker) {
  Pair pair(route());
  settle();
  const std::set<int> before = open_fds();
  for (int round = 0; round < 20; ++round) {
    Ends ends = join(pair.client, pair.server);
    const Exposed target(pair.server, route(), small);
    for (Endpoint* peer : {&ends.near, &pair.to_server}) {
      pair.client.await(peer->write(peer->import(target.grant.descriptor()), 0, pattern(small)));
    }
    if (round % 2 == 0) {
      pair.client.await(ends.near.close());
    }
  }
  ASSERT_TRUE(pair.works());
  settle();
  EXPECT_EQ(open_fds().size(), before.size());
  EXPECT_FALSE(maps_memfd("verbline-region"));
}

TEST_P(Guest, EveryFdClosesOnExecAndNoneIsAFileOnDisk) {
  const std::set<int> before = open_fds();
  use_everything(route(), [&] {
    for (const int fd : fds_since(before)) {
      const auto target = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd));
      EXPECT_EQ(::fcntl(fd, F_GETFD), FD_CLOEXEC) << target;
      EXPECT_FALSE(target.is_absolute() && std::filesystem::exists(target) &&
                   !(route().on_card() && target.parent_path() == "/dev/infiniband"))
          << target;
    }
  });
}

TEST_P(Guest, WorkerOpensNoPortUntilItIsAskedForAnAddress) {
  const std::set<int> before = open_fds();
  const auto listening = [&] {
    return std::ranges::count_if(fds_since(before), [](int fd) {
      int accepts = 0;
      socklen_t size = sizeof accepts;
      return ::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &accepts, &size) == 0 && accepts != 0;
    });
  };
  Node client(options());
  Node server(options());
  static_cast<void>(client.context().info());
  EXPECT_EQ(listening(), 0);
  EXPECT_EQ(server.address(), server.address());
  const auto servers = listening();
  EXPECT_GT(servers, 0);
  const Ends ends = join(client, server);
  EXPECT_EQ(listening(), servers);
}

TEST_P(Guest, RunningOutOfFdsFailsAConnectionAndNotTheWorker) {
#ifdef VERBLINE_TEST_ASAN
  GTEST_SKIP() << "UndefinedBehaviorSanitizer needs a pipe of its own to check an object's type";
#endif
  PeerProcess([](Channel& /*test*/) {
    Pair pair(route());
    const Descriptor address = pair.server.address();
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const auto in_use = static_cast<rlim_t>(*open_fds().rbegin()) + 1;
    int failures = 0;
    for (rlim_t spare = 0; spare < 8; ++spare) {
      const rlimit tight{in_use + spare, limit.rlim_max};
      ::setrlimit(RLIMIT_NOFILE, &tight);
      failures +=
          pair.client.outcome(within(30ms, pair.client.connect(address))) == success ? 0 : 1;
      settle();
      ::setrlimit(RLIMIT_NOFILE, &limit);
      ASSERT_TRUE(delivers(pair.client, pair.to_server, pair.server));
    }
    EXPECT_GT(failures, 0);
    EXPECT_EQ(pair.client.outcome(pair.client.connect(address)), success);
  }).join();
}

/// Moves messages and memory of each kind to and from a peer that runs `serve_everything`.
void use_server(Node& node, Channel& server, Endpoint& peer, std::array<AccessPath, 2> paths) {
  for (const std::size_t size : {small, large}) {
    node.run(within(patience(), ping(peer, size, 3)));
  }
  for (const AccessPath path : paths) {
    const RemoteMemory memory = peer.import(server.hear_descriptor());
    Buffer copy(large);
    node.await(peer.write(memory, 0, pattern(large)));
    node.await(peer.read(memory, 0, copy));
    EXPECT_TRUE(same(copy, pattern(large)));
    EXPECT_TRUE(path == AccessPath::unknown || memory.path() == path) << to_string(memory.path());
  }
  node.await(peer.close());
}

/// Tells its address, and grants of allocated and of registered memory.
void serve_everything(Channel& test) {
  Node node;
  Exposed allocated(node, {.name = "", .backing = Backing::allocated}, large);
  Exposed registered(node, {.name = "", .backing = Backing::registered}, large);
  test.tell(node.address());
  test.tell(allocated.grant.descriptor());
  test.tell(registered.grant.descriptor());
  Endpoint peer = node.await(node.accept());
  node.run(within(patience(), echo(peer, large)));
  node.await(allocated.grant.revoke());
  node.await(registered.grant.revoke());
}

constexpr std::array any_paths{AccessPath::unknown, AccessPath::unknown};

struct Sandbox {
  void enter() const { forbid_system_calls(calls, error); }

  std::string name;
  std::vector<long> calls;
  int error = 0;
  Transport transport = Transport::shm;
};

void PrintTo(const Sandbox& sandbox, std::ostream* out) { *out << sandbox.name; }

class Sandboxes : public testing::TestWithParam<Sandbox> {
 protected:
  static void expect_fall_back(bool client_inside, bool server_inside) {
    const Sandbox& sandbox = GetParam();
    PeerProcess([&](Channel& /*test*/) {
      PeerProcess server([&](Channel& test) {
        if (server_inside) {
          sandbox.enter();
        }
        serve_everything(test);
      });
      if (client_inside) {
        sandbox.enter();
      }
      Node node;
      Endpoint peer = node.await(node.connect(server.hear_descriptor()));
      if (client_inside && server_inside) {
        EXPECT_EQ(peer.transport(), sandbox.transport);
        EXPECT_TRUE(mentions(peer.transport_reason(), sandbox.name));
        EXPECT_TRUE(mentions(to_string(node.context().info()), sandbox.name));
      }
      use_server(node, server, peer, any_paths);
      server.join();
    }).join();
  }
};

INSTANTIATE_TEST_SUITE_P(
    Without, Sandboxes,
    testing::Values(
        Sandbox{"process_vm_readv", {SYS_process_vm_readv, SYS_process_vm_writev}, EPERM},
        Sandbox{"membarrier", {SYS_membarrier}, EPERM},
        Sandbox{"pidfd_open", {SYS_pidfd_open}, ENOSYS},
        Sandbox{"memfd_create", {SYS_memfd_create}, ENOSYS, Transport::tcp}),
    testing::PrintToStringParamName());

TEST_P(Sandboxes, BothSidesFallBackAndSayWhy) { expect_fall_back(true, true); }

TEST_P(Sandboxes, ClientAloneFallsBack) { expect_fall_back(true, false); }

TEST_P(Sandboxes, ServerAloneFallsBack) { expect_fall_back(false, true); }

TEST_P(Sandboxes, ConnectionSurvivesOneThatClosesLater) {
  PeerProcess([](Channel& /*test*/) {
    PeerProcess server(serve_everything);
    Node node;
    Endpoint peer = node.await(node.connect(server.hear_descriptor()));
    node.await(ping(peer, large));
    GetParam().enter();
    use_server(node, server, peer, any_paths);
    server.join();
  }).join();
}

TEST_P(Sandboxes, DeathIsStillSeen) {
  PeerProcess([](Channel& /*test*/) {
    GetParam().enter();
    PeerProcess server(echo_server({}));
    Node node;
    Endpoint peer = node.await(node.connect(server.hear_descriptor()));
    server.kill();
    EXPECT_EQ(node.outcome(peer.until_closed()), Errc::peer_lost);
  }).join();
}

TEST(OtherUser, GoesThroughTheOwnersChecks) {
  if (::geteuid() != 0) {
    GTEST_SKIP() << "only root can start a process of another user";
  }
  PeerProcess server([](Channel& test) {
    constexpr uid_t nobody = 65534;
    checked(::setresuid(nobody, nobody, nobody), "setresuid");
    serve_everything(test);
  });
  Node node;
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  EXPECT_EQ(peer.transport(), Transport::shm);
  EXPECT_TRUE(mentions(peer.transport_reason(), "user"));
  use_server(node, server, peer, {AccessPath::framed, AccessPath::framed});
  server.join();
}

TEST(KeepAlive, BusyPeerIsNeverDeclaredDead) {
  Pair pair(routes().back(), {.keep_alive = 2s});
  ASSERT_EQ(pair.to_server.transport(), Transport::tcp);
  const Exposed target(pair.server, routes().back(), 32 * mib);
  const Buffer data = pattern(32 * mib);
  const RemoteMemory memory = pair.to_server.import(target.grant.descriptor());
  pair.client.await(pair.to_server.write(memory, 0, Bytes(data).first(1)));
  pair.server.paused = true;
  auto write = pair.client.start(pair.to_server.write(memory, 0, data));
  pair.client.await(sleep_for(3500ms));
  pair.server.paused = false;
  EXPECT_EQ(write.outcome(), success);
  EXPECT_TRUE(same(target.bytes, data));
}

/// A network namespace for this process alone, with nothing in it but a loopback interface.
class PrivateNetwork {
 public:
  static std::optional<PrivateNetwork> enter() {
    if (::unshare(CLONE_NEWNET) != 0 && ::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
      return std::nullopt;
    }
    return PrivateNetwork();
  }

  void set_up(bool up) const {
    ifreq request{};
    std::memcpy(request.ifr_name, "lo", 2);
    request.ifr_flags = up ? IFF_UP : 0;
    checked(::ioctl(socket_, SIOCSIFFLAGS, &request), "SIOCSIFFLAGS");
  }

 private:
  PrivateNetwork() = default;

  int socket_ = ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
};

TEST(KeepAlive, SilentHostFailsIdleAndBusyConnectionsAlike) {
  PeerProcess process([](Channel& test) {
    const auto network = PrivateNetwork::enter();
    test.tell(network ? "entered" : "refused");
    if (!network) {
      return;
    }
    network->set_up(true);
    Pair pair(routes().back(), {.keep_alive = 2s});
    Ends busy = join(pair.client, pair.server);
    ASSERT_TRUE(pair.works());
    network->set_up(false);
    auto idle = pair.client.start(within(8s, pair.to_server.until_closed()));
    EXPECT_EQ(pair.client.outcome(within(8s, busy.near.tag_send_sync(1, Bytes()))),
              Errc::peer_lost);
    EXPECT_EQ(idle.outcome(), Errc::peer_lost);
  });
  const bool entered = process.hear() == "entered";
  process.join();
  if (!entered) {
    GTEST_SKIP() << "this process may not make a network namespace";
  }
}

TEST_P(Guest, DepartedImportersLeaveNoFdBehindInLivingGrants) {
  Pair pair(route());
  std::deque<Exposed> targets;
  for (int index = 0; index < 5; ++index) {
    targets.emplace_back(pair.server, route(), small);
  }
  settle();
  const std::size_t before = open_fds().size();
  for (const Exposed& target : targets) {
    Ends ends = join(pair.client, pair.server);
    pair.client.await(ends.near.write(ends.near.import(target.grant.descriptor()), 0, Bytes()));
  }
  settle();
  EXPECT_EQ(open_fds().size(), before);
}

}  // namespace
}  // namespace verbline::test
