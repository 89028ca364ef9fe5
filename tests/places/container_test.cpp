#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <deque>
#include <string>
#include <vector>

#include "support/everything.hpp"
#include "support/system.hpp"

// Where a container or a change of user forbids a fast path, the library takes a slower one and
// says why.

namespace verbline::test {
namespace {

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
      use_everything_of(server, node, peer);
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
    use_everything_of(server, node, peer);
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

/// `reason` is what this side must say of its connection to `server`.
void expect_served(PeerProcess& server, Transport transport, std::string_view reason,
                   std::array<AccessPath, 2> paths = {}) {
  Node node;
  Endpoint peer = node.await(node.connect(server.hear_descriptor()));
  EXPECT_EQ(peer.transport(), transport);
  EXPECT_TRUE(mentions(peer.transport_reason(), reason));
  use_everything_of(server, node, peer, paths);
  server.join();
}

constexpr std::array framed{AccessPath::framed, AccessPath::framed};

class Users : public testing::Test {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) {
      GTEST_SKIP() << "only root can start a process of another user";
    }
  }
};

TEST_F(Users, UnprivilegedOneMapsItsPeersMemory) {
  PeerProcess([](Channel& /*test*/) {
    become_nobody();
    PeerProcess server(serve_everything);
    expect_served(server, Transport::shm, "one host", {AccessPath::mapped, AccessPath::unknown});
  }).join();
}

TEST_F(Users, UnprivilegedOwnerChecksEverythingFromRoot) {
  PeerProcess server([](Channel& test) {
    become_nobody();
    serve_everything(test);
  });
  expect_served(server, Transport::shm, "another user", framed);
}

TEST_F(Users, RootChecksEverythingFromAnUnprivilegedCaller) {
  PeerProcess([](Channel& /*test*/) {
    PeerProcess server(serve_everything);
    become_nobody();
    expect_served(server, Transport::shm, "another user", framed);
  }).join();
}

TEST(Containers, PeerInAnotherPidNamespaceIsServedInFrames) {
  run_in_namespaces(CLONE_NEWNS, [] {
    // Only the children of a process are in the pid namespace that it makes.
    PeerProcess server([](Channel& test) {
      checked(::unshare(CLONE_NEWPID), "unshare");
      PeerProcess([&](Channel& /*parent*/) { serve_everything(test); },
                  PeerProcess::Files::inherited)
          .join();
    });
    expect_served(server, Transport::shm, "direct access is off", framed);
  });
}

TEST(Containers, OneWithoutProcIsServedInFrames) {
  run_in_namespaces(CLONE_NEWNS, [] {
    checked(::mount("none", "/proc", "tmpfs", 0, nullptr), "mount");
    PeerProcess server(serve_everything, PeerProcess::Files::inherited);
    expect_served(server, Transport::shm, "/proc", framed);
  });
}

TEST(Containers, RegionsBeyondAnEighthOfMaxMapCountAreCopiedByTheKernel) {
  run_in_namespaces(CLONE_NEWNS, [] {
    // The setting is the whole machine's, so this process is only shown another.
    checked(::mount("none", "/proc/sys/vm", "tmpfs", 0, nullptr), "mount");
    write_file("/proc/sys/vm/max_map_count", "80\n");
    const Route route{.name = "shm", .transport = Transport::shm, .direct = true};
    Pair pair(route);
    std::deque<Exposed> targets;
    std::vector<RemoteMemory> memories;
    const auto path_to_a_new_region = [&] {
      const Exposed& target = targets.emplace_back(pair.server, route, small);
      memories.push_back(pair.to_server.import(target.grant.descriptor()));
      pair.client.await(pair.to_server.write(memories.back(), 0, pattern(small)));
      EXPECT_TRUE(same(target.bytes, pattern(small)));
      return memories.back().path();
    };
    for (int index = 0; index < 20; ++index) {
      EXPECT_EQ(path_to_a_new_region(), index < 10 ? AccessPath::mapped : AccessPath::kernel);
    }
    memories.front() = RemoteMemory();
    EXPECT_EQ(path_to_a_new_region(), AccessPath::mapped);
  });
}

TEST(Containers, DevShmOfOnePageIsNoObstacle) {
  run_in_namespaces(CLONE_NEWNS, [] {
    checked(::mount("none", "/dev/shm", "tmpfs", 0, "size=4k"), "mount");
    PeerProcess server(serve_everything);
    expect_served(server, Transport::shm, "one host", {AccessPath::mapped, AccessPath::unknown});
  });
}

TEST(Containers, OneWithoutANetworkStillHasSharedMemory) {
  run_in_namespaces(CLONE_NEWNET, [] {
    PeerProcess server(serve_everything);
    expect_served(server, Transport::shm, "one host");
  });
}

TEST(Containers, OneWithANetworkOfItsOwnIsToldWhyItCannotConnect) {
  Node server;
  const Descriptor address = server.address();
  run_in_namespaces(CLONE_NEWNET, [&] {
    Node node;
    EXPECT_TRUE(says(node.outcome(node.connect(address)), Errc::unreachable, "network namespace"));
  });
}

}  // namespace
}  // namespace verbline::test
