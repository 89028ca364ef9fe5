#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/relay.hpp"

// A plain loop of sends, whose last messages TCP may hold back for an acknowledgement.

namespace verbline::test {
namespace {

constexpr std::uint64_t burst_length = 300;

/// Not as one task, because the end of that would end the burst.
void send_burst(Worker& worker, Endpoint& peer) {
  for (std::uint64_t number = 0; number < burst_length; ++number) {
    worker.run(peer.tag_send(1, bytes_of(number)));
  }
}

Task<> receive_burst(Endpoint& peer) {
  for (std::uint64_t expected = 0; expected < burst_length; ++expected) {
    std::uint64_t number = 0;
    co_await peer.tag_recv(1, mutable_bytes_of(number));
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
    receiver.await(receive_burst(peer));
    sender.resume();
    sender.tell();
  }
  sender.join();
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
    server.await(receive_burst(to_client));
    // Long enough for a filler frame.
    server.await(sleep_for(3ms));
    client.paused = false;
  }
  EXPECT_TRUE(delivers(server, to_client, client));
}

}  // namespace
}  // namespace verbline::test
