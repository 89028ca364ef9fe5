#include "qp/fixture.hpp"
#include "support/system.hpp"

// Connecting by descriptor and by raw parameters.

namespace verbline::test {
namespace {

class Connecting : public Conformance {
 protected:
  Connecting() { renew_unconnected({.retry_timeout = 1h}, {.retry_timeout = 1h}); }
};
ON_ROUTES(Connecting, back_ends());

TEST_P(Connecting, DescriptorsTravelThroughFiles) {
  EXPECT_EQ(requester.qp.state(), QueuePairState::init);
  EXPECT_FALSE(requester.qp.transport());
  const ScratchFolder folder;
  requester.qp.descriptor().save(folder.path() / "near");
  responder.qp.descriptor().save(folder.path() / "far");
  const Descriptor far = Descriptor::load(folder.path() / "far");
  EXPECT_EQ(far.kind(), Descriptor::Kind::queue_pair);
  EXPECT_EQ(far, responder.qp.descriptor());
  requester.qp.connect(far);
  EXPECT_EQ(requester.qp.state(), QueuePairState::ready_to_send);
  responder.qp.connect(Descriptor::load(folder.path() / "near"));
  expect_works();
}

TEST_P(Connecting, RequestWaitsForAPeerThatConnectsLater) {
  for (const Opcode opcode : accesses) {
    SCOPED_TRACE(opcode);
    renew_unconnected({.retry_timeout = never(Departure::lost_packets_wait)});
    expect_message(opcode);
    requester.qp.connect(responder.qp.descriptor());
    auto early = requester.start(request(opcode));
    drive_until([&] { return requester.qp.transport().has_value(); });
    EXPECT_TRUE(early.waits());
    EXPECT_EQ(responder.qp.state(), QueuePairState::init);
    expect_untouched();
    responder.qp.connect(requester.qp.descriptor());
    EXPECT_EQ(early.outcome(), success);
  }
}

TEST_P(Connecting, ResponderMayConnectFirst) {
  responder.qp.connect(requester.qp.descriptor());
  drive_until([&] { return responder.qp.transport().has_value(); });
  requester.qp.connect(responder.qp.descriptor());
  expect_works();
}

TEST_P(Connecting, PeerThatNeverConnectsFailsTheFirstRequest) {
  renew_unconnected({.retry_timeout = soon});
  requester.qp.connect(responder.qp.descriptor());
  requester.node.await(sleep_for(2 * soon));
  EXPECT_EQ(requester.qp.state(), QueuePairState::ready_to_send);
  expect_fails(request(Opcode::write), Status::retries_exceeded);
  EXPECT_EQ(responder.qp.state(), QueuePairState::init);
  responder.qp.connect(requester.qp.descriptor());
  expect_responder_unaware();
}

TEST_P(Connecting, PeerThatIsGoneFailsTheFirstRequestAtOnce) {
  const Descriptor destroyed = responder.make().descriptor();
  const Descriptor ended = Side(route()).make().descriptor();
  for (const Descriptor& gone : {destroyed, ended}) {
    renew_unconnected({.retry_timeout = never(Departure::no_word_of_a_lost_peer)});
    requester.qp.connect(gone);
    EXPECT_EQ(requester.run(request(Opcode::write)), Status::retries_exceeded);
    EXPECT_EQ(requester.qp.state(), QueuePairState::error);
  }
}

TEST_P(Connecting, RawParametersWillDo) {
  const QueuePairParameters far = responder.qp.parameters();
  EXPECT_EQ(far, responder.qp.parameters());
  EXPECT_NE(far, responder.make().parameters());
  EXPECT_LT(far.number, 1U << 24U);
  EXPECT_LT(far.psn, 1U << 24U);
  requester.qp.connect(far);
  responder.qp.connect(requester.qp.parameters());
  expect_works();
}

TEST_P(Connecting, OneSideMayUseParametersAndTheOtherADescriptor) {
  requester.qp.connect(responder.qp.parameters());
  responder.qp.connect(requester.qp.descriptor());
  expect_works();
}

TEST_P(Connecting, WrongNumberOrSequenceNumberGetsNowhere) {
  for (const auto field : {&QueuePairParameters::number, &QueuePairParameters::psn}) {
    renew_unconnected({.retry_timeout = 5 * soon});
    QueuePairParameters wrong = responder.qp.parameters();
    wrong.*field ^= 0x400U;
    responder.qp.connect(requester.qp.parameters());
    requester.qp.connect(wrong);
    if (field == &QueuePairParameters::psn && departs(Departure::psn_is_no_secret)) {
      // Whether it seems old or early, it is not carried out.
      static_cast<void>(responder.node.outcome(within(
          10 * soon, responder.qp.execute(WorkRequest::write(target.local(), source.remote())))));
      EXPECT_TRUE(same(source.bytes, pattern(page)));
      continue;
    }
    EXPECT_EQ(requester.run(request(Opcode::write)), Status::retries_exceeded);
    expect_untouched();
  }
}

TEST_P(Connecting, ThirdQueuePairGetsNothingAndDisturbsNothing) {
  connect(requester.qp, responder.qp);
  Side stranger(route());
  responder.post_receive(inbox.local(), 1);
  for (Side* side : {&requester, &stranger}) {
    const Memory memory(side->domain, 8);
    fill_pattern(target.bytes);
    for (const Opcode opcode : {Opcode::send, Opcode::write, Opcode::read, Opcode::fetch_add}) {
      SCOPED_TRACE(opcode);
      QueuePair third = side->make({.retry_timeout = 2 * soon});
      third.connect(responder.qp.descriptor());
      EXPECT_EQ(
          side->node.outcome(third.execute(make_request(opcode, memory.local(), target.remote()))),
          Status::retries_exceeded);
    }
    EXPECT_TRUE(is_blank(memory.bytes));
    EXPECT_TRUE(same(target.bytes, pattern(page)));
  }
  EXPECT_TRUE(responder.is_quiet());
  EXPECT_EQ(requester.run(request(Opcode::send)), success);
  EXPECT_TRUE(responder.received(1));
}

TEST_P(Connecting, ThirdQueuePairThatCameFirstDoesNotTakeThePeersPlace) {
  QueuePair third = requester.make({.retry_timeout = 1h});
  third.connect(responder.qp.descriptor());
  third.post(request(Opcode::write));
  drive_until([&] { return third.transport().has_value(); });
  connect(requester.qp, responder.qp);
  expect_works();
  expect_responder_unaware();
}

TEST_P(Connecting, QueuePairMayBeItsOwnPeer) {
  requester.qp.connect(requester.qp.descriptor());
  requester.post_receive(source.local(8, 8), 1);
  EXPECT_EQ(requester.run(request(Opcode::send)), success);
  EXPECT_TRUE(requester.received(1));
  EXPECT_EQ(word_at(source.bytes, 8), word_at(source.bytes));
}

TEST_P(Connecting, TakesTheStateInitAndADescriptorOfAQueuePair) {
  EXPECT_EQ(OUTCOME(requester.qp.connect(responder.node.address())), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(requester.node.await(requester.node.connect(responder.qp.descriptor()))),
            Errc::invalid_argument);
  connect(requester.qp, responder.qp);
  EXPECT_EQ(OUTCOME(requester.qp.connect(responder.qp.descriptor())), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(requester.qp.connect(responder.qp.parameters())), Errc::invalid_argument);
  expect_works();
}

TEST_P(Connecting, PeersOfQueuePairsAreNoEndpoints) {
  auto accepting = responder.node.start(responder.node.accept());
  connect(requester.qp, responder.qp);
  expect_works();
  EXPECT_TRUE(accepting.waits());
}

}  // namespace
}  // namespace verbline::test
