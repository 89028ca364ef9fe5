#include <span>
#include <vector>

#include "qp/fixture.hpp"
#include "support/system.hpp"

// The notifications of completion queues, and the worker's events.

namespace verbline::test {
namespace {

class Notifications : public Conformance {
 protected:
  /// Delivers a message, and tells whether that notified the responder.
  bool notifies(Opcode opcode, bool solicited) {
    expect_message(opcode);
    EXPECT_EQ(requester.run(request(opcode, {.solicited = solicited})), success);
    EXPECT_TRUE(responder.received(receive_id));
    settle();
    return responder.receive_cq.take_notification();
  }
};
ON_ROUTES(Notifications, back_ends());

TEST_P(Notifications, ComeOnceForEachRequest) {
  EXPECT_FALSE(notifies(Opcode::send, true));
  for (const Opcode opcode : messages) {
    responder.receive_cq.request_notification();
    EXPECT_FALSE(responder.receive_cq.take_notification());
    EXPECT_TRUE(notifies(opcode, false));
    EXPECT_FALSE(notifies(opcode, true));
  }
}

TEST_P(Notifications, CompletionsThatAreThereAlreadyDoNotCount) {
  requester.qp.post(request(Opcode::write, {.signalled = true}));
  ASSERT_EQ(requester.run(request(Opcode::read)), success);
  requester.send_cq.request_notification();
  settle();
  EXPECT_FALSE(requester.send_cq.take_notification());
  requester.qp.post(request(Opcode::write, {.signalled = true}));
  drive_until([&] { return requester.send_cq.take_notification(); });
  EXPECT_EQ(drain(requester.send_cq).size(), 2U);
}

TEST_P(Notifications, SolicitedOnesPassOverOtherMessages) {
  for (const Opcode opcode : messages) {
    SCOPED_TRACE(opcode);
    responder.receive_cq.request_notification(NotifyOn::solicited);
    EXPECT_FALSE(notifies(opcode, false));
    EXPECT_TRUE(notifies(opcode, true));
  }
}

TEST_P(Notifications, SolicitedOnesPassOverSendCompletionsButNotFailures) {
  requester.send_cq.request_notification(NotifyOn::solicited);
  expect_message(Opcode::send);
  requester.qp.post(request(Opcode::send, {.id = 1, .signalled = true, .solicited = true}));
  EXPECT_TRUE(requester.sent(1));
  EXPECT_FALSE(requester.send_cq.take_notification());
  expect_fails(WorkRequest::send(source.local(1, page)), Status::local_protection_error);
  EXPECT_TRUE(requester.send_cq.take_notification());
}

TEST_P(Notifications, WakeASleeperOnTheEventFdOrInWait) {
  Side sleeper(route(), Helped::by_agent);
  sleeper.qp = sleeper.make();
  renew_unconnected();
  connect(requester.qp, sleeper.qp);
  for (std::uint64_t id = 0; id < 10; ++id) {
    sleeper.post_receive({}, id);
    sleeper.receive_cq.request_notification();
    sleeper.node.paused = false;
    settle();
    sleeper.node.paused = true;
    if (id % 2 == 0) {
      sleeper.node.progress();  // Unarmed, so the agent takes the message in.
      ASSERT_EQ(requester.run(WorkRequest::send({})), success);
      ASSERT_TRUE(sleeper.node.wait(patience()));
    } else {
      requester.qp.post(WorkRequest::send({}));
      drive_until([&] { return is_readable(sleeper.node.event_fd()); }, sleeper.node.event_fd());
    }
    sleeper.node.paused = false;
    drive_until([&] { return sleeper.receive_cq.take_notification(); });
    EXPECT_TRUE(sleeper.received(id));
  }
}

TEST_P(Notifications, MakeTheEventFdReadableWithoutAnyTraffic) {
  responder.post_receive({}, 1);
  responder.receive_cq.request_notification();
  settle();
  responder.qp.set_error();
  EXPECT_TRUE(is_readable(responder.node.event_fd(), patience()));
  EXPECT_TRUE(responder.receive_cq.take_notification());
  EXPECT_FALSE(responder.receive_cq.take_notification());
}

using Events = Conformance;
ON_ROUTES(Events, back_ends());

TEST_P(Events, CancelledWaitConsumesNone) {
  auto cancelled = responder.node.start(responder.node.next_event());
  EXPECT_TRUE(cancelled.waits());
  cancelled.cancel();
  expect_access_refused(Opcode::write, source.local(), target.remote(1));
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
}

TEST_P(Events, AllAreKeptOldestFirst) {
  SharedReceiveQueue shared(responder.domain);
  std::vector<QueuePair> pairs;
  for (int count = 0; count < 1100; ++count) {
    pairs.push_back(
        responder.make({.shared_receives = &shared, .send_capacity = 1, .receive_capacity = 1}));
    pairs.back().set_error();
  }
  for (const QueuePair& each : pairs) {
    ASSERT_EQ(responder.next_event(),
              (AsyncEvent{AsyncEvent::Kind::last_receive_reached, each.number()}));
  }
  EXPECT_TRUE(responder.is_quiet());
}

TEST_P(Events, UnreadOnesOfDestroyedQueuePairsDoNotPileUpOrDisplaceOthers) {
  SharedReceiveQueue shared(responder.domain);
  const QueuePairOptions tiny{
      .shared_receives = &shared, .send_capacity = 1, .receive_capacity = 1};
  QueuePair kept = responder.make(tiny);
  kept.set_error();
  for (int count = 0; count < 1100; ++count) {
    responder.make(tiny).set_error();
  }
  EXPECT_EQ(responder.next_event(),
            (AsyncEvent{AsyncEvent::Kind::last_receive_reached, kept.number()}));
  std::size_t others = 0;
  while (responder.node.try_next_event()) {
    ++others;
  }
  EXPECT_LT(others, 1024U);
}

}  // namespace
}  // namespace verbline::test
