#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>
#include <vector>

#include "qp/fixture.hpp"

namespace verbline::test {
namespace {

using Kind = AsyncEvent::Kind;

/// Polls until there is a completion, and makes no other call.
Completion spin_on(CompletionQueue& queue, CompletionQueue* other = nullptr) {
  const auto deadline = std::chrono::steady_clock::now() + patience();
  std::array<Completion, 1> found{};
  while (queue.poll(found) == 0) {
    if (std::chrono::steady_clock::now() > deadline ||
        (other != nullptr && other->poll(found) != 0)) {
      throw std::runtime_error("polling gave no completion, or gave it on the wrong queue");
    }
  }
  return found.front();
}

using Completions = Conformance;
ON_ROUTES(Completions, back_ends());

TEST_P(Completions, UnsignalledWriteThatHasBeenAcknowledgedIsNotFlushed) {
  if (route().transport != Transport::shm) {
    GTEST_SKIP() << "only on shm is an ACK there as soon as it has been sent";
  }
  ASSERT_EQ(requester.run(request(Opcode::write)), success);
  for (int count = 0; count < 3; ++count) {
    step(1);
    requester.qp.post(request(Opcode::write));
    step(3);
  }
  requester.qp.set_error();
  EXPECT_TRUE(requester.has_no_completion());
}

TEST_P(Completions, PollTakesTheOldestAndNoMoreThanFit) {
  for (std::uint64_t id = 0; id < 5; ++id) {
    requester.qp.post(request(Opcode::write, {.id = id, .signalled = true}));
  }
  ASSERT_EQ(requester.run(request(Opcode::read)), success);
  std::array<Completion, 3> batch{};
  EXPECT_EQ(requester.send_cq.poll({}), 0U);
  ASSERT_EQ(requester.send_cq.poll(batch), 3U);
  EXPECT_EQ(batch[0].id, 0U);
  EXPECT_EQ(batch[2].id, 2U);
  ASSERT_EQ(requester.send_cq.poll(batch), 2U);
  EXPECT_EQ(batch[1].id, 4U);
  EXPECT_EQ(requester.send_cq.poll(batch), 0U);
}

TEST_P(Completions, LoopOfPollAloneMovesData) {
  Memory near(requester.domain, large);
  const Memory far(responder.domain, large);
  requester.node.progress();  // These leave them unarmed.
  responder.node.progress();
  for (std::uint64_t id = 0; id < 20; ++id) {
    const std::size_t size = id % 4 == 0 ? large : small;
    fill_pattern(near.bytes, id);
    requester.qp.post(WorkRequest::send(near.local(0, size), {.id = id, .signalled = true}));
    responder.post_receive(far.local(), id);
    EXPECT_EQ(spin_on(requester.send_cq, &responder.send_cq).id, id);
    EXPECT_EQ(spin_on(responder.receive_cq).length, size);
    ASSERT_TRUE(same(far.part(0, size), near.part(0, size)));
  }
}

TEST_P(Completions, LoopOfPollAloneSeesRetriesRunOut) {
  renew({.rnr_retries = 2});
  requester.node.progress();
  responder.node.progress();
  requester.qp.post(WorkRequest::send({}));
  EXPECT_EQ(spin_on(requester.send_cq, &responder.send_cq).status, Status::rnr_retries_exceeded);
}

TEST_P(Completions, PollMovesDataAfterAWaitThatWasWoken) {
  responder.post_receive({}, 1);
  settle();
  requester.node.progress();
  requester.qp.post(WorkRequest::send({}));
  ASSERT_TRUE(responder.node.wait(patience()));
  EXPECT_EQ(spin_on(responder.receive_cq, &requester.send_cq).id, 1U);
}

TEST_P(Completions, WithAgentsEvenConnectingNeedsNoProgress) {
  Side near(route(), Helped::by_agent);
  Side far(route(), Helped::by_agent);
  near.qp = near.make();
  far.qp = far.make();
  far.post_receive({}, 1);
  near.qp.connect(far.qp.descriptor());
  far.qp.connect(near.qp.descriptor());
  near.qp.post(WorkRequest::send_with_immediate({}, 42, {.signalled = true}));
  EXPECT_EQ(spin_on(near.send_cq).status, Status::success);
  EXPECT_EQ(spin_on(far.receive_cq).immediate, 42U);
}

TEST_P(Completions, OneQueueServesBothSidesOfSeveralQueuePairs) {
  const QueuePairOptions both{.receive_completions = &requester.send_cq, .signal_all = true};
  QueuePair one = requester.make(both);
  QueuePair other = requester.make(both);
  connect(one, other);
  other.post(ReceiveWorkRequest({}, 1));
  one.post(WorkRequest::send({}, {.id = 2}));
  for (const Completion& each : {requester.next_send(), requester.next_send()}) {
    EXPECT_EQ(each.opcode, each.id == 1 ? Opcode::receive : Opcode::send);
    EXPECT_EQ(each.queue_pair, (each.id == 1 ? other : one).number());
  }
  EXPECT_TRUE(requester.is_quiet());
}

TEST_P(Completions, NumbersAreUniqueAmongAWorkersQueues) {
  const SharedReceiveQueue shared(requester.domain);
  const QueuePair second = requester.make();
  const std::set numbers{requester.send_cq.number(), requester.receive_cq.number(), shared.number(),
                         requester.qp.number(), second.number()};
  EXPECT_EQ(numbers.size(), 5U);
}

TEST_P(Completions, CancelledWaitConsumesNoneAndHarmsNothing) {
  auto cancelled = requester.node.start(requester.send_cq.next());
  auto kept = requester.node.start(requester.send_cq.next());
  EXPECT_TRUE(cancelled.waits());
  cancelled.cancel();
  requester.qp.post(request(Opcode::write, {.id = 1, .signalled = true}));
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  EXPECT_EQ(kept.get().id, 1U);
  expect_works();
}

TEST_P(Completions, DestroyedQueueFailsItsWaitAndItsQueuePairGoesOn) {
  auto waiting = requester.node.start(requester.send_cq.next());
  EXPECT_TRUE(waiting.waits());
  requester.send_cq = CompletionQueue();
  EXPECT_EQ(waiting.outcome(), Errc::closed);
  requester.qp.post(request(Opcode::write, {.signalled = true}));
  expect_works();
  EXPECT_TRUE(target.holds_only(source.part(0, 8)));
}

TEST_P(Completions, FullQueueIsNoOverrun) {
  CompletionQueue tiny(requester.node, 3);
  renew({.send_completions = &tiny, .signal_all = true});
  for (int round = 0; round < 3; ++round) {
    requester.qp.post(std::vector(3, request(Opcode::write)));
    ASSERT_EQ(requester.run(request(Opcode::read)), success);
    EXPECT_EQ(drain(tiny).size(), 3U);
  }
  EXPECT_TRUE(requester.is_quiet());
}

TEST_P(Completions, OverrunLosesCompletionsAndFailsEveryQueuePairOfTheQueue) {
  CompletionQueue tiny(requester.node, 3);
  renew({.send_completions = &tiny, .signal_all = true});
  const QueuePair bystander = requester.make({.receive_completions = &tiny});
  const QueuePair unrelated = requester.make();
  for (std::uint64_t id = 0; id < 4; ++id) {
    requester.qp.post(request(Opcode::write, {.id = id}));
  }
  const std::array events{requester.next_event(), requester.next_event(), requester.next_event()};
  for (const AsyncEvent& expected : {AsyncEvent{Kind::completion_overrun, tiny.number()},
                                     AsyncEvent{Kind::queue_pair_fatal, requester.qp.number()},
                                     AsyncEvent{Kind::queue_pair_fatal, bystander.number()}}) {
    EXPECT_EQ(std::ranges::count(events, expected), 1) << testing::PrintToString(events);
  }
  EXPECT_EQ(requester.qp.state(), QueuePairState::error);
  EXPECT_EQ(bystander.state(), QueuePairState::error);
  EXPECT_EQ(unrelated.state(), QueuePairState::init);
  const auto kept = drain(tiny);
  ASSERT_EQ(kept.size(), 3U);
  EXPECT_EQ(kept.back().id, 2U);
  requester.qp.post(request(Opcode::write));
  EXPECT_TRUE(requester.is_quiet());
  EXPECT_TRUE(drain(tiny).empty());
  EXPECT_TRUE(says(requester.node.outcome(tiny.next()), Errc::queue_full, "overrun"));
}

}  // namespace
}  // namespace verbline::test
