#include <array>
#include <vector>

#include "qp/fixture.hpp"

// What `post` turns down, and what becomes of requests in the state `error`.

namespace verbline::test {
namespace {

class Posting : public Conformance {
 protected:
  WorkRequest write(RequestOptions options = {}) { return request(Opcode::write, options); }
  Outcome post(const WorkRequest& work, std::size_t copies = 1) {
    return OUTCOME(requester.qp.post(std::vector(copies, work)));
  }
  Outcome post_receives(std::size_t count, std::uint64_t id) {
    return OUTCOME(responder.qp.post(std::vector(count, ReceiveWorkRequest({}, id))));
  }
};
ON_ROUTES(Posting, back_ends());

TEST_P(Posting, ListThatDoesNotFitIsNotPostedAtAll) {
  renew({.send_capacity = 4, .signal_all = true});
  EXPECT_EQ(post(write(), 5), Errc::queue_full);
  EXPECT_EQ(post(WorkRequest::write({}, target.remote(), {.id = 1}), 3), success);
  EXPECT_EQ(post(write(), 2), Errc::queue_full);
  EXPECT_EQ(post(write(), 0), success);
  for (int count = 0; count < 3; ++count) {
    EXPECT_TRUE(requester.sent(1));
  }
  EXPECT_TRUE(requester.is_quiet());
  expect_responder_unaware();
  EXPECT_EQ(post(write(), 4), success);
}

TEST_P(Posting, RequestKeepsItsPlaceUntilItsCompletionOrALaterOneIsPolled) {
  renew({.send_capacity = 4});
  ASSERT_EQ(post(write(), 2), success);
  ASSERT_EQ(post(write({.id = 1, .signalled = true}), 2), success);
  settle();
  EXPECT_EQ(post(write()), Errc::queue_full);
  EXPECT_TRUE(requester.sent(1));
  EXPECT_EQ(post(write(), 4), Errc::queue_full);
  EXPECT_EQ(post(write(), 3), success);
  EXPECT_TRUE(requester.sent(1));
  EXPECT_EQ(post(write()), success);
  EXPECT_TRUE(requester.is_quiet());
  EXPECT_EQ(post(write()), Errc::queue_full);
}

TEST_P(Posting, ReceiveQueueHoldsItsCapacity) {
  renew({}, {.receive_capacity = 3});
  EXPECT_EQ(post_receives(4, 1), Errc::queue_full);
  EXPECT_EQ(post_receives(2, 2), success);
  EXPECT_EQ(post_receives(2, 3), Errc::queue_full);
  EXPECT_EQ(post_receives(1, 4), success);
  EXPECT_EQ(post_receives(1, 5), Errc::queue_full);
  ASSERT_EQ(post(WorkRequest::send({}), 3), success);
  for (const std::uint64_t id : {2U, 2U, 4U}) {
    EXPECT_TRUE(responder.received(id));
  }
  EXPECT_EQ(post_receives(3, 6), success);
}

TEST_P(Posting, AwaitedRequestsNeverFindTheQueueFull) {
  renew({.send_capacity = 1}, {.receive_capacity = 1});
  std::vector<Pending<Completion>> pending;
  pending.reserve(600);
  ASSERT_EQ(post(WorkRequest::send({})), success);
  for (int count = 0; count < 300; ++count) {
    pending.push_back(requester.start(WorkRequest::send({})));
  }
  settle();
  ASSERT_EQ(post_receives(1, 1), success);
  for (int count = 0; count < 300; ++count) {
    pending.push_back(responder.start_receive({}));
  }
  for (auto& each : pending) {
    ASSERT_EQ(each.outcome(), success);
  }
}

TEST_P(Posting, RequestThatExceedsTheOptionsTakesItsListWithIt) {
  renew({.max_buffers = 2, .max_inline = 16, .signal_all = true}, {.max_buffers = 2});
  const std::vector three(3, source.local(0, 8));
  for (const WorkRequest& wrong :
       {WorkRequest::send(three), WorkRequest::read(three, target.remote()),
        request(Opcode::read, {.inline_data = true}),
        WorkRequest::write(source.local(0, 17), target.remote(), {.inline_data = true})}) {
    EXPECT_EQ(OUTCOME(requester.qp.post(std::array{write(), wrong})), Errc::invalid_argument);
    EXPECT_EQ(requester.run(wrong), Errc::invalid_argument);
  }
  const std::array receives{ReceiveWorkRequest(inbox.local()), ReceiveWorkRequest(three)};
  EXPECT_EQ(OUTCOME(responder.qp.post(receives)), Errc::invalid_argument);
  EXPECT_EQ(responder.start_receive(three).outcome(), Errc::invalid_argument);
  EXPECT_TRUE(requester.is_quiet());
  expect_responder_unaware();
  expect_works();
  EXPECT_EQ(post(WorkRequest::write(std::span(three).first(2), target.remote(),
                                    {.id = 1, .inline_data = true})),
            success);
  EXPECT_TRUE(requester.sent(1));
}

TEST_P(Posting, OptionsHaveLimits) {
  EXPECT_EQ(OUTCOME(requester.make({.max_buffers = 32, .max_inline = 1024})), success);
  EXPECT_EQ(OUTCOME(requester.make({.max_buffers = 33})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(requester.make({.max_inline = 1025})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(requester.make({.rnr_retries = 8})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(requester.make({.retry_timeout = -1ms})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(CompletionQueue(requester.node, 0)), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(SharedReceiveQueue(requester.domain, 0)), Errc::invalid_argument);
}

TEST_P(Posting, QueuesMustBeRealAndOfTheSameWorker) {
  CompletionQueue empty;
  SharedReceiveQueue foreign(responder.domain);
  for (const QueuePairOptions& wrong :
       {QueuePairOptions{.send_completions = &responder.send_cq},
        QueuePairOptions{.receive_completions = &responder.receive_cq},
        QueuePairOptions{.send_completions = &empty},
        QueuePairOptions{.shared_receives = &foreign}}) {
    EXPECT_EQ(OUTCOME(requester.make(wrong)), Errc::invalid_argument);
  }
}

TEST_P(Posting, NeedsACompletionQueue) {
  requester.qp = QueuePair(requester.domain, {.receive_completions = &requester.receive_cq});
  responder.qp = QueuePair(responder.domain, {.send_completions = &responder.send_cq});
  connect(requester.qp, responder.qp);
  EXPECT_EQ(post(write()), Errc::invalid_argument);
  EXPECT_EQ(post_receives(1, 1), Errc::invalid_argument);
  expect_responder_unaware();
}

TEST_P(Posting, BeforeConnectingOnlyReceivesAreTaken) {
  renew_unconnected();
  EXPECT_EQ(post(write()), Errc::invalid_argument);
  EXPECT_EQ(requester.run(write()), Errc::invalid_argument);
  EXPECT_EQ(requester.qp.state(), QueuePairState::init);
  EXPECT_EQ(post_receives(1, 1), success);
  connect(requester.qp, responder.qp);
  EXPECT_EQ(post(WorkRequest::send({})), success);
  EXPECT_TRUE(responder.received(1));
  expect_responder_unaware();
}

using Flushing = Conformance;
ON_ROUTES(Flushing, back_ends());

TEST_P(Flushing, ErrorFlushesEverythingOutstandingInOrderSignalledOrNot) {
  requester.qp.post(WorkRequest::send({}, {.id = 0}));
  for (std::uint64_t id = 1; id < 20; ++id) {
    requester.qp.post(
        request(accesses[id % accesses.size()], {.id = id, .signalled = id % 2 == 0}));
    requester.post_receive(source.local(), id);
  }
  auto sending = requester.start(request(Opcode::write));
  auto receiving = requester.start_receive(source.local());
  EXPECT_TRUE(requester.is_quiet());
  requester.qp.set_error();
  requester.qp.set_error();
  EXPECT_EQ(requester.qp.state(), QueuePairState::error);
  EXPECT_TRUE(requester.sent(0, Status::flushed));
  for (std::uint64_t id = 1; id < 20; ++id) {
    EXPECT_TRUE(requester.sent(id, Status::flushed));
    EXPECT_TRUE(requester.received(id, Status::flushed));
  }
  EXPECT_EQ(sending.outcome(), Status::flushed);
  EXPECT_EQ(receiving.outcome(), Status::flushed);
  EXPECT_TRUE(requester.is_quiet());
  responder.post_receive(inbox.local(), 1);
  expect_responder_unaware();
  EXPECT_TRUE(same(source.bytes, pattern(page)));
}

TEST_P(Flushing, NewRequestsAreFlushedAndHaveNoEffect) {
  for_each(all_opcodes, [&](Opcode opcode) {
    const WorkRequest late = request(opcode, {.id = 1});
    expect_message(opcode);
    requester.qp.set_error();
    expect_fails(late, Status::flushed);
    EXPECT_EQ(requester.run(late), Status::flushed);
    expect_responder_unaware();
    if (opcode >= Opcode::bind_window) {
      EXPECT_EQ(window.is_bound(), opcode == Opcode::local_invalidate);
    }
  });
  requester.post_receive(source.local(), 2);
  EXPECT_TRUE(requester.received(2, Status::flushed));
  EXPECT_EQ(requester.start_receive(source.local()).outcome(), Status::flushed);
}

TEST_P(Flushing, EarlierCompletionsKeepTheirStatus) {
  requester.qp.post(request(Opcode::write, {.id = 1, .signalled = true}));
  requester.qp.post(request(Opcode::write, {.id = 2}));
  ASSERT_EQ(requester.run(request(Opcode::read)), success);
  requester.qp.set_error();
  EXPECT_TRUE(requester.sent(1));
  EXPECT_TRUE(requester.is_quiet());
}

TEST_P(Flushing, FailedSendFlushesTheReceiveQueueToo) {
  requester.post_receive(source.local(), 1);
  EXPECT_EQ(requester.run(WorkRequest::send(source.local(1, page))),
            Status::local_protection_error);
  EXPECT_TRUE(requester.received(1, Status::flushed));
}

TEST_P(Flushing, ReasonNamesTheFirstFailureUntilAReset) {
  EXPECT_EQ(requester.qp.error_reason(), "");
  expect_access_refused(Opcode::read, source.local(), target.remote(1));
  for (Side* side : {&requester, &responder}) {
    side->qp.set_error();
    const bool is_told = side == &requester || !departs(Departure::no_access_event);
    EXPECT_TRUE(mentions(side->qp.error_reason(), is_told ? "remote_access_error" : "refuses"));
    EXPECT_TRUE(mentions(side->run(WorkRequest::send({})).message(), side->qp.error_reason()));
    side->qp.reset();
    EXPECT_EQ(side->qp.error_reason(), "");
  }
}

TEST_P(Flushing, WorksBeforeConnecting) {
  renew_unconnected();
  requester.post_receive(source.local(), 1);
  requester.qp.set_error();
  EXPECT_TRUE(requester.received(1, Status::flushed));
  EXPECT_EQ(OUTCOME(requester.qp.connect(responder.qp.descriptor())), Errc::invalid_argument);
}

TEST_P(Flushing, ErrorLeavesAnotherQueuePairOfTheSameWorkersAlone) {
  QueuePair near(requester.domain);
  QueuePair far(responder.domain);
  connect(near, far);
  EXPECT_EQ(
      requester.node.outcome(near.execute(WorkRequest::write(source.local(), target.remote(1)))),
      Status::remote_access_error);
  if (!departs(Departure::no_access_event)) {
    EXPECT_EQ(responder.next_event(), (AsyncEvent{AsyncEvent::Kind::access_error, far.number()}));
  }
  expect_works();
}

}  // namespace
}  // namespace verbline::test
