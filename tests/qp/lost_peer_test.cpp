#include <optional>

#include "qp/fixture.hpp"
#include "support/peer.hpp"

// Awaited receives on a queue pair whose peer has gone.

namespace verbline::test {
namespace {

class LostPeers : public Conformance {
 protected:
  void SetUp() override {
    if (departs(Departure::no_word_of_a_lost_peer)) {
      GTEST_SKIP() << "only rdma_cm tells a card's queue pair, and the tests of rdma_cm cover that";
    }
  }

  void expect_fails_for_lost_peer(Pending<Completion>& receive) {
    const Outcome outcome = receive.outcome();
    EXPECT_EQ(outcome, Status::flushed);
    EXPECT_TRUE(mentions(outcome.message(), "the peer"));
    EXPECT_EQ(responder.qp.state(), QueuePairState::error);
  }
};
ON_ROUTES(LostPeers, back_ends());

TEST_P(LostPeers, DestroyedOrResetPeerFailsAReceiveThatBeganBeforeOrAfter) {
  for (const bool waits_first : {true, false}) {
    for (const int ending : {0, 1, 2}) {
      SCOPED_TRACE(testing::Message() << "waits first " << waits_first << ", ending " << ending);
      renew();
      if (ending != 0) {
        expect_works();
      }
      std::optional<Pending<Completion>> receive;
      if (waits_first) {
        EXPECT_TRUE(receive.emplace(responder.start_receive(inbox.local())).waits());
      }
      ending == 2 ? requester.qp.reset() : static_cast<void>(requester.qp = QueuePair());
      EXPECT_TRUE(responder.reports(AsyncEvent::Kind::disconnected));
      if (!waits_first) {
        receive.emplace(responder.start_receive(inbox.local()));
      }
      expect_fails_for_lost_peer(*receive);
    }
  }
}

TEST_P(LostPeers, KilledPeerFailsAReceiveThatBeganBeforeOrAfter) {
  for (const bool waits_first : {true, false}) {
    PeerProcess peer([](Channel& test) {
      Side side(route());
      side.qp = side.make();
      test.tell(side.qp.descriptor());
      side.qp.connect(test.hear_descriptor());
      EXPECT_EQ(side.run(WorkRequest::send({})), success);
      test.hear();
    });
    renew_unconnected();
    responder.qp.connect(peer.hear_descriptor());
    peer.tell(responder.qp.descriptor());
    ASSERT_EQ(responder.start_receive(inbox.local()).outcome(), success);
    if (!waits_first) {
      peer.kill();
      EXPECT_TRUE(responder.reports(AsyncEvent::Kind::disconnected));
    }
    auto receive = responder.start_receive(inbox.local());
    if (waits_first) {
      EXPECT_TRUE(receive.waits());
      peer.kill();
    }
    expect_fails_for_lost_peer(receive);
  }
}

TEST_P(LostPeers, PeerThatWentBeforeTheConnectionWasMadeFailsAReceive) {
  renew_unconnected();
  const Descriptor gone = requester.qp.descriptor();
  requester.qp = QueuePair();
  auto receive = responder.start_receive(inbox.local());
  responder.qp.connect(gone);
  expect_fails_for_lost_peer(receive);
}

TEST_P(LostPeers, MessagesAndAnswersThatLeftThePeerFirstAreStillDelivered) {
  expect_works();
  auto first = responder.start_receive(inbox.local());
  auto second = responder.start_receive(inbox.local());
  auto write = responder.start(WorkRequest::write({}, source.remote()));
  requester.node.paused = true;
  settle();
  requester.node.paused = false;
  responder.node.paused = true;
  requester.qp.post(WorkRequest::send(source.local(0, 8)));
  settle();
  requester.qp = QueuePair();
  settle();
  responder.node.paused = false;
  EXPECT_EQ(first.get().length, 8U);
  EXPECT_EQ(write.outcome(), success);
  expect_fails_for_lost_peer(second);
}

Task<> receive_and_leave(QueuePair& queue_pair, LocalBuffer buffer) {
  co_await queue_pair.receive(buffer);
  queue_pair = QueuePair();
}

// On tcp both directions share a socket. The receiver sleeps and then writes, so it polls only for
// the response to that write, and that poll reads the message.
TEST_P(LostPeers, SendSucceedsIfItsReceiverLeavesAtOnce) {
  for (int round = 0; round < 8; ++round) {
    renew();
    expect_works();
    auto received = responder.node.start(receive_and_leave(responder.qp, inbox.local()));
    drive_until([&] { return responder.node.arm(); });
    responder.node.progress();
    responder.qp.post(WorkRequest::write({}, source.remote()));
    responder.node.progress();
    auto sent = requester.start(WorkRequest::send(source.local(0, 8)));
    requester.node.progress();
    responder.node.progress();
    EXPECT_EQ(received.outcome(), success) << round;
    EXPECT_EQ(sent.outcome(), success) << round;
  }
}

TEST_P(LostPeers, PostedReceivesStayAsOnACardAndAResetMakesAFreshStart) {
  expect_works();
  responder.post_receive(inbox.local(), 1);
  requester.qp.reset();
  EXPECT_TRUE(responder.reports(AsyncEvent::Kind::disconnected));
  EXPECT_TRUE(responder.is_quiet());
  EXPECT_EQ(responder.qp.state(), QueuePairState::ready_to_send);

  responder.qp.reset();
  auto receive = responder.start_receive(inbox.local());
  connect(requester.qp, responder.qp);
  EXPECT_TRUE(receive.waits());
  EXPECT_EQ(requester.run(request(Opcode::send)), success);
  EXPECT_EQ(receive.outcome(), success);
}

}  // namespace
}  // namespace verbline::test
