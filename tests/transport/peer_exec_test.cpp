#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/scenario.hpp"
#include "support/system.hpp"

// One thread of a peer on shm calls exec while the main thread is in a kernel copy. The new program
// takes over the id of the main thread, which so seems to be copying still.

namespace verbline::test {
namespace {

class PeerExec : public testing::Test {
 protected:
  static constexpr std::size_t size = 2 * mib;
  static constexpr int rounds = 10;

  static void exec_soon() {
    std::thread([] {
      std::this_thread::sleep_for(10ms);
      ::execlp("sleep", "sleep", "30", nullptr);
    }).detach();
  }

  static bool is_running(const PeerProcess& peer) {
    siginfo_t info{};
    checked(::waitid(P_PID, static_cast<id_t>(peer.pid()), &info, WEXITED | WNOHANG | WNOWAIT),
            "waitid");
    return info.si_pid == 0;
  }

  static Outcome write_until_failure(Node& node, Endpoint& owner, const Descriptor& grant) {
    const RemoteMemory memory = owner.import(grant);
    const Buffer data = pattern(size);
    const auto deadline = std::chrono::steady_clock::now() + patience();
    Outcome outcome;
    do {
      outcome = node.outcome(owner.write(memory, 0, data));
    } while (outcome == success && std::chrono::steady_clock::now() < deadline);
    return outcome;
  }

  Route route{
      .name = "shm", .transport = Transport::shm, .direct = true, .backing = Backing::registered};
};

TEST_F(PeerExec, OfAnOwnerThatIsHelpingFailsTheAccess) {
  for (int round = 0; round < rounds; ++round) {
    PeerProcess owner([&](Channel& test) {
      Node node(route.options());
      const Exposed pool(node, route, size, Access::write, {.allow_messages = true});
      test.tell(pool.grant.descriptor());
      Endpoint peer = node.await(node.accept());
      exec_soon();
      node.polling(peer.until_closed());
    });
    Node node(route.options());
    const Descriptor grant = owner.hear_descriptor();
    Endpoint peer = node.await(node.connect(grant));
    EXPECT_EQ(write_until_failure(node, peer, grant), Errc::peer_lost);
    ASSERT_TRUE(is_running(owner));
  }
}

TEST_F(PeerExec, OfAnInitiatorHoldsNoRevokeUp) {
  for (int round = 0; round < rounds; ++round) {
    PeerProcess initiator([&](Channel& test) {
      Node node(route.options());
      const Descriptor grant = test.hear_descriptor();
      Endpoint owner = node.await(node.connect(grant));
      exec_soon();
      write_until_failure(node, owner, grant);
    });
    Node node(route.options());
    Exposed pool(node, route, size, Access::write, {.allow_messages = true});
    initiator.tell(pool.grant.descriptor());
    Endpoint peer = node.await(node.accept());
    EXPECT_EQ(node.outcome(peer.tag_recv(1, MutableBytes())), Errc::peer_lost);
    node.await(pool.grant.revoke());
    ASSERT_TRUE(is_running(initiator));
  }
}

}  // namespace
}  // namespace verbline::test
