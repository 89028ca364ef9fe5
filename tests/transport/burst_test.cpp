#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <tuple>

#include "support/departures.hpp"
#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/relay.hpp"

// A plain loop of sends, whose last messages TCP may hold back for an acknowledgement.

namespace verbline::test {
namespace {

constexpr std::uint64_t burst_length = 300;

void send_burst(Worker& worker, Endpoint& peer) {
  for (std::uint64_t number = 0; number < burst_length; ++number) {
    worker.run(peer.tag_send(1, bytes_of(number)));
  }
}

Task<> receive_burst(Worker& worker, std::uint64_t length = burst_length) {
  for (std::uint64_t expected = 0; expected < length; ++expected) {
    std::uint64_t number = 0;
    co_await worker.tag_recv(1, mutable_bytes_of(number));
    EXPECT_EQ(number, expected);
  }
}

class Bursts : public RouteTest {};
ON_ROUTES(Bursts, routes());

TEST_P(Bursts, ArriveWholeFromASenderThatIsThenStopped) {
  constexpr int rounds = 10;
  Node receiver(options());
  PeerProcess sender([&](Channel& test) {
    Node node(options());
    Endpoint peer = node.await(node.connect(test.hear_descriptor()));
    for (int round = 0; round < rounds; ++round) {
      node.await(peer.tag_recv(2, MutableBytes()));
      send_burst(node, peer);
      test.tell();
      test.hear_without_progress();
    }
  });
  sender.tell(receiver.address());
  Endpoint peer = receiver.await(receiver.accept());
  for (int round = 0; round < rounds; ++round) {
    receiver.await(peer.tag_send(2, Bytes()));
    sender.hear();
    sender.stop();
    receiver.await(receive_burst(receiver));
    sender.resume();
    sender.tell();
  }
  sender.join();
}

// TCP answers the death of a process that has unread input with a reset, and drops what it holds.
TEST_P(Bursts, ArriveWholeFromASenderThatDiesWithUnreadInput) {
  // After these, the receiver's kernel delays its acknowledgements.
  constexpr int round_trips = 40;
  // The sender must be able to end while the receiver does not poll.
  const auto length = unless<std::uint64_t>(Departure::little_credit, 60, burst_length);
  struct Shared {
    std::atomic<std::uint64_t> sent;
    std::atomic<bool> has_input;
  };
  void* memory =
      ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  for (int round = 0; round < 48; ++round) {
    Shared& shared = *new (memory) Shared();
    Node receiver(options());
    PeerProcess sender([&](Channel& test) {
      Node node(options());
      Endpoint peer = node.await(node.connect(test.hear_descriptor()));
      for (int count = 0; count < round_trips; ++count) {
        node.await(peer.tag_send(2, Bytes()));
        node.await(peer.tag_recv(2, MutableBytes()));
      }
      for (int left = 1 + (round % 3); left != 0 && shared.sent != length; ++shared.sent) {
        left -= shared.has_input ? 1 : 0;
        const std::uint64_t number = shared.sent;
        node.run(peer.tag_send(1, bytes_of(number)));
      }
      ::_exit(0);
    });
    sender.tell(receiver.address());
    Endpoint peer = receiver.await(receiver.accept());
    for (int count = 0; count < round_trips; ++count) {
      receiver.await(peer.tag_recv(2, MutableBytes()));
      receiver.run(peer.tag_send(2, Bytes()));
    }
    const auto deadline = std::chrono::steady_clock::now() + patience();
    while (shared.sent < 50 && std::chrono::steady_clock::now() < deadline) {
    }
    // It fails if the sender has ended already.
    std::ignore = receiver.run(as_result(peer.tag_send(3, Bytes())));
    shared.has_input = true;
    receiver.paused = true;
    sender.join();
    receiver.paused = false;
    receiver.await(receive_burst(receiver, shared.sent));
  }
  ::munmap(memory, sizeof(Shared));
}

TEST(BurstsThroughAProxy, ArriveWholeAndLeaveTheConnectionUsable) {
  Node client({.transports = Transport::tcp});
  Node server({.transports = Transport::tcp});
  Listener listener = server.listen("127.0.0.1:0");
  Relay relay;
  relay.start(listener.address().port());
  auto accepting = server.start(listener.accept());
  Endpoint to_server = client.await(client.connect(relay.address()));
  Endpoint to_client = accepting.get();
  for (int round = 0; round < 10; ++round) {
    ASSERT_TRUE(delivers(server, to_client, client));
    send_burst(client, to_server);
    client.paused = true;
    server.await(receive_burst(server));
    // Long enough for a filler frame.
    server.await(sleep_for(3ms));
    client.paused = false;
  }
  EXPECT_TRUE(delivers(server, to_client, client));
}

}  // namespace
}  // namespace verbline::test
