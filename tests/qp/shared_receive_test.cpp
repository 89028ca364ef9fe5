#include <array>
#include <set>
#include <vector>

#include "qp/fixture.hpp"

namespace verbline::test {
namespace {

using Kind = AsyncEvent::Kind;

/// The responder has two queue pairs on one shared queue.
class SharedReceives : public Conformance {
 protected:
  SharedReceives() {
    renew({}, {.shared_receives = &shared});
    connect(second_near, second_far);
  }

  /// Receive `id` goes into word `id` of `inbox`.
  void post_receives(std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t id = first; id < first + count; ++id) {
      shared.post(ReceiveWorkRequest(inbox.local(8 * id, 8), id));
    }
  }
  Pending<Completion> send_on_second(LocalBuffer data) {
    return requester.node.start(second_near.execute(WorkRequest::send(data)));
  }

  SharedReceiveQueue shared{responder.domain, 8};
  QueuePair second_near = requester.make();
  QueuePair second_far =
      responder.make({.receive_completions = &responder.send_cq, .shared_receives = &shared});
};
ON_ROUTES(SharedReceives, back_ends());

TEST_P(SharedReceives, AreConsumedInOrderAndCompleteWhereTheMessageCameIn) {
  post_receives(0, 8);
  std::uint64_t id = 0;
  for (const Opcode opcode : messages) {
    const WorkRequest message = request(opcode, source.local(8 * id, 8));
    ASSERT_EQ(requester.run(message), success);
    EXPECT_EQ(responder.next_receive(), arrival_of(message, id++, responder.qp.number()));
    ASSERT_EQ(send_on_second(source.local(8 * id, 8)).outcome(), success);
    EXPECT_EQ(responder.next_send(), arrival_of(request(Opcode::send), id++, second_far.number()));
  }
  EXPECT_TRUE(same(inbox.part(0, 48), source.part(0, 48)));
  EXPECT_TRUE(responder.is_quiet());
}

TEST_P(SharedReceives, LongMessagesThatArriveTogetherGetOneEach) {
  Memory near(requester.domain, 2 * large);
  const Memory far(responder.domain, 2 * large);
  fill_pattern(near.bytes);
  shared.post(std::array{ReceiveWorkRequest(far.local(0, large), 0),
                         ReceiveWorkRequest(far.local(large, large), 1)});
  requester.qp.post(WorkRequest::send(near.local(0, large)));
  second_near.post(WorkRequest::send(near.local(large, large)));
  const std::uint64_t first = responder.next_receive().id;
  ASSERT_EQ(first + responder.next_send().id, 1U);
  EXPECT_TRUE(same(far.part(first * large, large), near.part(0, large)));
  EXPECT_TRUE(same(far.part((1 - first) * large, large), near.part(large, large)));
}

TEST_P(SharedReceives, SendersThatFoundNoneGoOnAsReceivesArePosted) {
  auto first = requester.start(request(Opcode::send));
  auto second = send_on_second(source.local(0, 8));
  EXPECT_TRUE(first.waits() && second.waits());
  post_receives(0, 1);
  drive_until([&] { return first.done() || second.done(); });
  EXPECT_TRUE(first.waits() || second.waits());
  post_receives(1, 1);
  EXPECT_EQ(first.outcome(), success);
  EXPECT_EQ(second.outcome(), success);
}

TEST_P(SharedReceives, ListIsPostedWholeOrNotAtAll) {
  post_receives(0, 7);
  EXPECT_EQ(OUTCOME(shared.post(std::vector(2, ReceiveWorkRequest({})))), Errc::queue_full);
  post_receives(7, 1);
  EXPECT_EQ(OUTCOME(post_receives(8, 1)), Errc::queue_full);
}

TEST_P(SharedReceives, TakeThePlaceOfTheQueuePairsOwnAndNeedACompletionQueue) {
  EXPECT_EQ(OUTCOME(responder.post_receive(inbox.local(), 1)), Errc::invalid_argument);
  EXPECT_EQ(responder.start_receive(inbox.local()).outcome(), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(QueuePair(responder.domain, {.shared_receives = &shared})),
            Errc::invalid_argument);
}

TEST_P(SharedReceives, LimitGivesOneEventWhenFewerAreLeft) {
  post_receives(0, 6);
  shared.set_limit(4);
  for (int left = 5; left >= 0; --left) {
    SCOPED_TRACE(left);
    ASSERT_EQ(requester.run(request(Opcode::send)), success);
    responder.next_receive();
    if (left == 3 || left == 0) {
      EXPECT_EQ(responder.next_event(), (AsyncEvent{Kind::receive_limit_reached, shared.number()}));
      shared.set_limit(left == 3 ? 1 : 0);
    }
    EXPECT_TRUE(responder.is_quiet());
  }
}

TEST_P(SharedReceives, ErrorOfOneQueuePairFlushesNoneAndSaysThatItTakesNoMore) {
  post_receives(0, 2);
  responder.qp.set_error();
  EXPECT_TRUE(responder.reports(Kind::last_receive_reached));
  EXPECT_TRUE(responder.is_quiet());
  responder.qp = QueuePair();
  EXPECT_EQ(send_on_second(source.local(0, 8)).outcome(), success);
  EXPECT_EQ(responder.next_send().id, 0U);
}

TEST_P(SharedReceives, OneThatIsTooSmallFailsOnlyTheQueuePairThatTookIt) {
  post_receives(0, 2);
  expect_fails(WorkRequest::send(source.local(0, 9)), of_sender(Status::remote_invalid_request));
  EXPECT_TRUE(responder.received(0, of_receive(Status::local_length_error)));
  EXPECT_TRUE(responder.reports(Kind::last_receive_reached));
  EXPECT_EQ(send_on_second(source.local(0, 8)).outcome(), success);
  EXPECT_EQ(responder.next_send().id, 1U);
}

TEST_P(SharedReceives, OneThatWasPartlyFilledWhenItsQueuePairWentIsUsedAgainAndNoneTwice) {
  const Memory near(requester.domain, 16 * page);
  const Memory far(responder.domain, 3 * near.bytes.size());
  for (std::uint64_t id = 0; id < 3; ++id) {
    shared.post(ReceiveWorkRequest(far.local(id * near.bytes.size(), near.bytes.size()), id));
  }
  // A card sends the first entry before it looks at the second.
  const std::array list{near.local(0, 8 * page), requester.miskeyed(source).front().local};
  EXPECT_EQ(requester.run(WorkRequest::send(list)), bad_key_status(Opcode::send));
  settle();
  responder.qp = QueuePair();
  std::set<std::uint64_t> used;
  for (int count = 0; count < 3; ++count) {
    ASSERT_EQ(send_on_second(source.local(0, 8)).outcome(), success);
    used.insert(responder.next_send().id);
  }
  EXPECT_EQ(used.size(), 3U);
  EXPECT_TRUE(send_on_second(source.local(0, 8)).waits());
}

TEST_P(SharedReceives, KeysAreCheckedAgainstTheQueuesOwnDomain) {
  ProtectionDomain other(responder.node);
  SharedReceiveQueue apart(other);
  const Memory memory(other, 8);
  renew({}, {.shared_receives = &apart});
  const bool own_counts = !departs(Departure::shared_queue_domain);
  const Memory twin(responder.domain, 8);
  const Memory refused(other, 8);
  const Memory& good = own_counts ? memory : twin;
  apart.post(std::array{ReceiveWorkRequest(good.local(), 1),
                        ReceiveWorkRequest(own_counts ? inbox.local() : refused.local(), 2)});
  EXPECT_EQ(requester.run(request(Opcode::send)), success);
  EXPECT_TRUE(responder.received(1));
  EXPECT_TRUE(good.holds_only(source.part(0, 8)));
  expect_fails(request(Opcode::send), Status::remote_operation_error);
  EXPECT_TRUE(responder.received(2, of_receive(Status::local_protection_error)));
  expect_untouched();
}

TEST_P(SharedReceives, DestroyingTheQueueDropsThemAndFailsItsQueuePairs) {
  renew({.retry_timeout = soon}, {.shared_receives = &shared});
  post_receives(0, 2);
  shared = SharedReceiveQueue();
  EXPECT_EQ(responder.qp.state(), QueuePairState::error);
  EXPECT_EQ(second_far.state(), QueuePairState::error);
  expect_fails(request(Opcode::send), Status::retries_exceeded);
  EXPECT_TRUE(responder.has_no_completion());
  expect_untouched();
}

}  // namespace
}  // namespace verbline::test
