#include <vector>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/threads.hpp"

// A program that only takes messages over TCP, and does not poll while its sender ends.

namespace verbline::test {
namespace {

class BusyReceiver : public RouteTest {
 protected:
  enum class Way : std::uint8_t { connects, has_descriptor, listens };

  /// Together they are more than the receiver's socket holds, and less than the sender's holds.
  static constexpr std::size_t count = 100;
  static constexpr std::size_t size = 7000;

  static Endpoint meet_sender(Node& own, Channel& test, Way way) {
    if (way == Way::connects) {
      return own.await(own.connect(test.hear_descriptor()));
    }
    if (way == Way::has_descriptor) {
      test.tell(own.address());
      return own.await(own.accept());
    }
    Listener listener = own.listen("127.0.0.1:0");
    test.tell(to_string(listener.address()));
    return own.await(listener.accept());
  }

  Endpoint meet_receiver(PeerProcess& receiver, Way way) {
    if (way == Way::connects) {
      receiver.tell(node.address());
      return node.await(node.accept());
    }
    return way == Way::has_descriptor ? node.await(node.connect(receiver.hear_descriptor()))
                                      : node.await(node.connect(receiver.hear()));
  }

  Node node{options()};
};
ON_ROUTES(BusyReceiver,
          (std::vector<Route>{{.name = "tcp", .transport = Transport::tcp}, tls_route()}));

TEST_P(BusyReceiver, LetsItsSenderCloseAndFindsEveryMessageAfterwards) {
  for (const Way way : {Way::connects, Way::has_descriptor, Way::listens}) {
    SCOPED_TRACE(static_cast<int>(way));
    PeerProcess receiver([way](Channel& test) {
      Node own(options(), {}, Helped::by_agent);
      const Endpoint sender = meet_sender(own, test, way);
      test.tell();
      test.hear_without_progress();
      Buffer buffer(size);
      for (std::size_t index = 0; index < count; ++index) {
        ASSERT_EQ(own.outcome(own.tag_recv(1, buffer)), success) << index;
        ASSERT_TRUE(same(buffer, pattern(size, index))) << index;
      }
    });
    Endpoint peer = meet_receiver(receiver, way);
    receiver.hear();
    for (std::size_t index = 0; index < count; ++index) {
      node.await(peer.tag_send(1, pattern(size, index)));
    }
    node.await(peer.close());
    receiver.tell();
    receiver.join();
  }
}

TEST_P(BusyReceiver, ServesALaterGrantOnTheThreadThatItHas) {
  Node owner(options(), {}, Helped::by_agent);
  const NewThreads threads;
  const Ends ends = join(owner, node);
  EXPECT_TRUE(threads.number(1));
  const Exposed target(owner, route(), small);
  EXPECT_TRUE(threads.number(1));

  owner.paused = true;
  const Descriptor grant = target.grant.descriptor();
  Endpoint peer = node.await(node.connect(grant));
  EXPECT_EQ(node.outcome(peer.write(peer.import(grant), 0, pattern(small))), success);
}

}  // namespace
}  // namespace verbline::test
