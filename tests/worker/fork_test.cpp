#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <memory>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// A forked child keeps nothing of its parent's workers alive.

namespace verbline::test {
namespace {

using Forks = RouteTest;
ON_ROUTES(Forks, routes());

TEST_P(Forks, ChildHasNoFdOrMappingOfItsParentsWorkers) {
  const std::set<int> before = open_fds();
  Pair pair(route());
  Node helped(options(), {}, Helped::by_agent);
  const Listener listener = pair.server.listen("127.0.0.1:0");
  const Exposed target(helped, route(), small);
  Endpoint peer = pair.client.await(pair.client.connect(target.grant.descriptor()));
  const RemoteMemory memory = peer.import(target.grant.descriptor());
  pair.client.await(peer.write(memory, 0, pattern(small)));
  PeerProcess(
      [&](Channel& /*test*/) {
        std::multiset<std::string> kinds;
        for (const int fd : open_fds()) {
          const std::string name =
              std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd));
          if (!before.contains(fd)) {
            kinds.insert(name.substr(0, name.find_first_of("[ ")));
          }
        }
        // The region is no worker's, and the socket is the line to the test.
        EXPECT_EQ(kinds, (std::multiset<std::string>{"/memfd:verbline-region", "socket:"}));
        const std::string maps = read_file("/proc/self/maps");
        EXPECT_FALSE(mentions(maps, "/memfd:verbline-link"));
        EXPECT_EQ(maps.find("/memfd:verbline-region"), maps.rfind("/memfd:verbline-region"));
        EXPECT_TRUE(same(target.bytes, pattern(small)));
      },
      PeerProcess::Files::inherited)
      .join();
  EXPECT_TRUE(pair.works());
}

TEST_P(Forks, DeadWorkerIsUnreachableThoughItsChildLivesOn) {
  PeerProcess server([](Channel& test) {
    Node own(options());
    const Listener listener = own.listen("127.0.0.1:0");
    test.tell(own.address());
    test.tell(to_string(listener.address()));
    if (checked(::fork(), "fork") == 0) {
      test.tell();
      test.hear_without_progress();
      ::_exit(0);
    }
    ::pause();
  });
  const Descriptor descriptor = server.hear_descriptor();
  const std::string address = server.hear();
  server.hear();
  server.kill();
  Node node(options(), {.handshake_timeout = 24h});
  EXPECT_EQ(node.outcome(node.connect(descriptor)), Errc::unreachable);
  EXPECT_EQ(node.outcome(node.connect(address)), Errc::unreachable);
}

TEST_P(Forks, DestroyingInheritedObjectsLeavesTheChildsOwnFdsAlone) {
  auto pair = std::make_unique<Pair>(route());
  PeerProcess(
      [&](Channel& /*test*/) {
        // These take the numbers that the parent's fds had.
        for (int count = 0; count < 100; ++count) {
          checked(::open("/dev/null", O_RDONLY | O_CLOEXEC), "open");
        }
        const std::set<int> own = open_fds();
        pair.reset();
        EXPECT_EQ(open_fds(), own);
      },
      PeerProcess::Files::inherited)
      .join();
  EXPECT_TRUE(pair->works());
}

TEST_P(Forks, ChildRevokesItsOwnGrantsOfAnInheritedRegionAndNotItsParents) {
  Pair pair(route());
  Exposed target(pair.server, route(), small);
  PeerProcess(
      [&](Channel& /*test*/) {
        Pair own(route());
        const Grant grant = own.server.grant(target.region, Access::write);
        const RemoteMemory memory = own.to_server.import(grant.descriptor());
        own.client.await(own.to_server.write(memory, 0, pattern(small)));
        target.region = Region();
        EXPECT_EQ(own.client.outcome(own.to_server.write(memory, 0, blank(small))),
                  Errc::access_denied);
      },
      PeerProcess::Files::inherited)
      .join();
  Buffer seen(small);
  pair.client.await(pair.to_server.read(pair.to_server.import(target.grant.descriptor()), 0, seen));
  EXPECT_TRUE(same(seen, pattern(small)));
}

TEST_P(Forks, ChildInheritsNoSocketThatAnotherThreadIsOpeningOrClosing) {
  std::atomic<bool> done = false;
  const std::set<int> before = open_fds();
  PeerThread other([&](Channel& test) {
    test.hear();
    while (!done) {
      Node node(options());
      static_cast<void>(node.listen("127.0.0.1:0"));
    }
  });
  other.tell();
  for (int round = 0; round < effort(100, 2000) && !HasFailure(); ++round) {
    const pid_t child = checked(::fork(), "fork");
    if (child == 0) {
      // Only calls that are safe after a fork among threads.
      for (int fd = 0; fd < 256; ++fd) {
        int listens = 0;
        socklen_t size = sizeof listens;
        if (::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0 &&
            !before.contains(fd)) {
          ::_exit(1);
        }
      }
      ::_exit(0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  done = true;
  other.join();
}

}  // namespace
}  // namespace verbline::test
