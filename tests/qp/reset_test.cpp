#include <array>

#include "qp/fixture.hpp"

// Resetting queue pairs, and connecting them again.

namespace verbline::test {
namespace {

using Resetting = Conformance;
ON_ROUTES(Resetting, back_ends());

TEST_P(Resetting, BothSidesRecoverFromAFaultWithTheirOldDescriptors) {
  const Descriptor near = requester.qp.descriptor();
  const Descriptor far = responder.qp.descriptor();
  const std::uint32_t number = requester.qp.number();
  for (int round = 0; round < 5; ++round) {
    expect_access_refused(Opcode::write, source.local(), target.remote(1));
    requester.qp.reset();
    responder.qp.reset();
    EXPECT_EQ(requester.qp.state(), QueuePairState::init);
    EXPECT_FALSE(requester.qp.transport());
    requester.qp.connect(far);
    responder.qp.connect(near);
    expect_works();
  }
  EXPECT_EQ(requester.qp.number(), number);
}

TEST_P(Resetting, DropsRequestsAndCompletionsAndFreesTheirPlaces) {
  renew({.send_capacity = 2, .receive_capacity = 1, .signal_all = true});
  requester.qp.post(WorkRequest::write({}, target.remote()));
  ASSERT_EQ(requester.run(WorkRequest::write({}, target.remote())), success);
  requester.qp.post(request(Opcode::send));
  requester.post_receive(source.local(), 1);
  auto sending = requester.start(request(Opcode::write));
  auto receiving = requester.start_receive(source.local());
  settle();
  requester.qp.reset();
  responder.qp.reset();
  EXPECT_EQ(sending.outcome(), Status::flushed);
  EXPECT_EQ(receiving.outcome(), Status::flushed);
  connect(requester.qp, responder.qp);
  expect_works();
  EXPECT_TRUE(requester.has_no_completion());
  expect_untouched();
  const std::array both{request(Opcode::write), request(Opcode::write)};
  EXPECT_EQ(OUTCOME(requester.qp.post(both)), success);
}

TEST_P(Resetting, PeerHearsOfAResetOrDestructionAndKeepsItsStateUntilItSends) {
  for (const bool destroy : {false, true}) {
    SCOPED_TRACE(destroy);
    renew({.retry_timeout = never(Departure::no_word_of_a_lost_peer)});
    expect_works();
    requester.post_receive({}, 1);
    if (destroy) {
      responder.qp = QueuePair();
    } else {
      responder.qp.reset();
    }
    if (!departs(Departure::no_word_of_a_lost_peer)) {
      EXPECT_TRUE(requester.reports(AsyncEvent::Kind::disconnected));
    }
    EXPECT_TRUE(requester.is_quiet());
    EXPECT_EQ(requester.qp.state(), QueuePairState::ready_to_send);
    EXPECT_EQ(requester.run(request(Opcode::write)), Status::retries_exceeded);
    EXPECT_TRUE(requester.received(1, Status::flushed));
    expect_untouched();
  }
}

TEST_P(Resetting, OneSideAloneIsNotEnoughOnceRequestsHaveFlowed) {
  const auto timeout = unless(Departure::duplicates_are_acknowledged, 900ms, 2 * soon);
  renew({.retry_timeout = timeout}, {.retry_timeout = timeout});
  expect_message(Opcode::send);
  ASSERT_EQ(requester.run(WorkRequest::send({})), success);
  requester.qp.reset();
  requester.qp.connect(responder.qp.descriptor());
  EXPECT_EQ(
      requester.run(request(Opcode::write)),
      unless(Departure::duplicates_are_acknowledged, Status::success, Status::retries_exceeded));
  expect_untouched();
}

TEST_P(Resetting, SidesMayTakeTurnsWithProgressBetween) {
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    requester.qp.reset();
    step(moment);
    requester.qp.connect(responder.qp.descriptor());
    step(moment);
    responder.qp.reset();
    step(moment);
    responder.qp.connect(requester.qp.descriptor());
    expect_works();
  }
}

TEST_P(Resetting, QueuePairMayTakeANewPeer) {
  expect_works();
  requester.qp.reset();
  const QueuePair old = std::move(responder.qp);
  responder.qp = responder.make();
  connect(requester.qp, responder.qp);
  expect_works();
}

TEST_P(Resetting, NothingFromBeforeReachesTheNewConnection) {
  Memory near(requester.domain, large);
  Memory far(responder.domain, large);
  fill_pattern(near.bytes);
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    requester.qp.post(std::array{WorkRequest::write(near.local(), far.remote()),
                                 WorkRequest::send(source.local(0, 8), {.signalled = true})});
    step(moment);
    requester.qp.reset();
    responder.qp.reset();
    fill_blank(far.bytes);
    connect(requester.qp, responder.qp);
    expect_works();
    ASSERT_TRUE(is_blank(far.bytes));
    ASSERT_TRUE(requester.has_no_completion());
  }
}

}  // namespace
}  // namespace verbline::test
