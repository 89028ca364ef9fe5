#include "qp/fixture.hpp"
#include "support/queue_end.hpp"

// Connecting queue pairs through a listener.

namespace verbline::test {
namespace {

class Listening : public Conformance {
 protected:
  Listening() { renew_unconnected(); }

  Pending<void> knock(const ConnectOptions& how = {}) {
    return requester.node.start(requester.qp.connect(listener.address(), how));
  }
  Pending<Endpoint> knock_for_an_endpoint() {
    return requester.node.start(requester.node.connect(listener.address()));
  }
  Pending<void> accept() { return responder.node.start(listener.accept(responder.qp)); }
  ConnectionRequest next_request() { return responder.node.await(listener.next_request()); }

  /// Both must be in the state `init` still, and connect now.
  void expect_connects(const ConnectOptions& how = {}) {
    auto accepting = accept();
    ASSERT_EQ(knock(how).outcome(), success);
    ASSERT_EQ(accepting.outcome(), success);
    expect_works();
  }

  Listener listener = responder.node.listen("127.0.0.1:0");
};
ON_ROUTES(Listening, back_ends());

TEST_P(Listening, ConnectsBothSidesAndMayThenGo) {
  expect_connects();
  listener = Listener();
  expect_works();
  EXPECT_TRUE(requester.is_quiet());
  EXPECT_TRUE(responder.is_quiet());
}

TEST_P(Listening, EndlessStreamOneWayHoldsUpNoRequestTheOtherWay) {
  constexpr std::size_t size = 4 * mib;
  QueueEnd near(requester.node, size);
  QueueEnd far(responder.node, size);
  auto accepting = responder.node.start(listener.accept(far.pair));
  ASSERT_EQ(requester.node.outcome(near.pair.connect(listener.address())), success);
  ASSERT_EQ(accepting.outcome(), success);
  const auto write_for_ever = [](QueueEnd& from, RemoteAddress to) -> Task<> {
    while (true) {
      co_await from.pair.execute(WorkRequest::write(from.region.local(), to));
    }
  };
  Scope stream(requester.node);
  while (stream.size() < (route().on_card() ? 1U : 8U)) {
    stream.spawn(write_for_ever(near, far.region.remote()));
  }
  for (int round = 0; round < 3; ++round) {
    const auto read = WorkRequest::read(far.region.local(0, 8), near.region.remote());
    EXPECT_EQ(responder.node.outcome(far.pair.execute(read)), success);
  }
}

TEST_P(Listening, AddressMayBeTextAndQueuePairsMayMoveMeanwhile) {
  auto accepting = accept();
  auto connecting = requester.node.start(requester.qp.connect(to_string(listener.address())));
  QueuePair near = std::move(requester.qp);
  QueuePair far = std::move(responder.qp);
  ASSERT_EQ(connecting.outcome(), success);
  ASSERT_EQ(accepting.outcome(), success);
  requester.qp = std::move(near);
  responder.qp = std::move(far);
  expect_works();
}

TEST_P(Listening, RequestSaysWhatItIsForAndWaitsForItsAnswer) {
  responder.post_receive(inbox.local(), 1);
  auto connecting = knock();
  ConnectionRequest asked = next_request();
  EXPECT_TRUE(asked.is_for_queue_pair());
  EXPECT_TRUE(connecting.waits());
  auto accepting = responder.node.start(asked.accept(responder.qp));
  ASSERT_EQ(connecting.outcome(), success);
  EXPECT_EQ(requester.run(request(Opcode::send)), success);
  EXPECT_TRUE(responder.received(1));
  EXPECT_EQ(accepting.outcome(), success);
}

TEST_P(Listening, KeyKeepsOthersOut) {
  listener = responder.node.listen("127.0.0.1:0", {.key = "sesame"});
  auto accepting = accept();
  EXPECT_EQ(knock().outcome(), Errc::access_denied);
  EXPECT_EQ(knock({.key = "barley"}).outcome(), Errc::access_denied);
  EXPECT_TRUE(accepting.waits());
  EXPECT_EQ(knock({.key = "sesame"}).outcome(), success);
  EXPECT_EQ(accepting.outcome(), success);
  expect_works();
}

TEST_P(Listening, RejectionGivesItsReason) {
  auto connecting = knock();
  next_request().reject("no room");
  EXPECT_TRUE(says(connecting.outcome(), Errc::rejected, "no room"));
  expect_connects();
}

TEST_P(Listening, QueuePairCannotBeAcceptedAsAnEndpoint) {
  auto connecting = knock();
  EXPECT_EQ(responder.node.outcome(next_request().accept()), Errc::invalid_argument);
  EXPECT_EQ(connecting.outcome(), Errc::rejected);
  expect_connects();
}

TEST_P(Listening, EndpointCannotBeAcceptedWithAQueuePair) {
  auto connecting = knock_for_an_endpoint();
  ConnectionRequest asked = next_request();
  EXPECT_FALSE(asked.is_for_queue_pair());
  EXPECT_EQ(responder.node.outcome(asked.accept(responder.qp)), Errc::invalid_argument);
  EXPECT_EQ(connecting.outcome(), Errc::rejected);
  expect_connects();
}

TEST_P(Listening, EachKindOfAcceptRejectsTheOtherKindAndWaitsOn) {
  auto for_an_endpoint = responder.node.start(listener.accept());
  EXPECT_EQ(knock().outcome(), Errc::rejected);
  EXPECT_TRUE(for_an_endpoint.waits());
  for_an_endpoint.destroy();

  auto for_a_queue_pair = accept();
  EXPECT_EQ(knock_for_an_endpoint().outcome(), Errc::rejected);
  EXPECT_TRUE(for_a_queue_pair.waits());
  EXPECT_EQ(knock().outcome(), success);
  EXPECT_EQ(for_a_queue_pair.outcome(), success);
}

TEST_P(Listening, QueuePairMustBeUnconnectedAndOfTheListenersWorker) {
  QueuePair foreign = requester.make();
  QueuePair failed = responder.make();
  failed.set_error();
  for (QueuePair* wrong : {&foreign, &failed}) {
    auto connecting = knock();
    EXPECT_EQ(responder.node.outcome(next_request().accept(*wrong)), Errc::invalid_argument);
    EXPECT_EQ(connecting.outcome(), Errc::rejected);
  }
  expect_connects();
  EXPECT_EQ(knock().outcome(), Errc::invalid_argument);
}

TEST_P(Listening, CancelledOrFailedAttemptLeavesBothUnconnected) {
  auto accepting = accept();
  EXPECT_TRUE(accepting.waits());
  accepting.cancel();
  EXPECT_EQ(accepting.outcome(), Errc::cancelled);

  auto cancelled = knock();
  {
    const ConnectionRequest unanswered = next_request();
    cancelled.cancel();
    EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  }
  expect_connects();
}

TEST_P(Listening, DestroyingTheQueuePairFailsTheAttempt) {
  auto connecting = knock();
  ConnectionRequest asked = next_request();
  requester.qp = QueuePair();
  auto accepting = responder.node.start(asked.accept(responder.qp));
  EXPECT_TRUE(is_one_of(connecting.outcome(), {Errc::closed, Errc::invalid_argument}));
}

TEST_P(Listening, DestroyingTheAcceptingQueuePairFailsBothSides) {
  auto accepting = accept();
  EXPECT_TRUE(accepting.waits());
  responder.qp = QueuePair();
  auto connecting = knock();
  EXPECT_TRUE(is_one_of(accepting.outcome(), {Errc::closed, Errc::invalid_argument}));
  listener = Listener();
  EXPECT_NE(connecting.outcome(), success);
  EXPECT_EQ(requester.qp.state(), QueuePairState::init);
}

TEST_P(Listening, ServesTheSameQueuePairsAgainAfterAReset) {
  for (int round = 0; round < 3; ++round) {
    expect_connects();
    requester.qp.reset();
    responder.qp.reset();
  }
}

}  // namespace
}  // namespace verbline::test
