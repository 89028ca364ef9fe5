#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "qp/fixture.hpp"
#include "support/peer.hpp"

// Requests that are cut short: cancelled, or left without their memory, queue pair or peer.

namespace verbline::test {
namespace {

constexpr std::array long_opcodes{Opcode::send, Opcode::write, Opcode::read};

class Interruptions : public Conformance {
 protected:
  using Cut = std::function<void(Memory& memory, Pending<Completion>& transfer)>;

  /// Calls `cut` at each moment of a long transfer. From then on, no byte of `side`'s memory may be
  /// written, and none that is put there may reach the other side.
  void expect_cuts_off(Side& side, const Cut& cut,
                       const std::function<bool(const Outcome&)>& may_fail) {
    for (const int moment : {0, 1, 2, 3, 4, 6, 9, 200}) {
      SCOPED_TRACE(moment);
      const auto check = [&](Opcode opcode) {
        Memory near(requester.domain, large);
        Memory far(responder.domain, large);
        Memory& own = &side == &requester ? near : far;
        const Memory& other = &side == &requester ? far : near;
        const bool is_source = (opcode == Opcode::read) == (&own == &far);
        // The first request of a connection may take longer to get going.
        ASSERT_EQ(requester.run(WorkRequest::write({}, far.remote())), success);
        responder.post_receive(far.local(), 1);
        auto transfer = requester.start(make_request(opcode, near.local(), far.remote()));
        step(moment);
        cut(own, transfer);
        std::ranges::copy(later_, own.bytes.begin());
        const Outcome outcome = transfer.outcome();
        EXPECT_TRUE(outcome == success || may_fail(outcome)) << testing::PrintToString(outcome);
        settle();
        EXPECT_TRUE(same(own.bytes, later_));
        EXPECT_TRUE(!is_source || is_blank(other.bytes));
      };
      // On a card this is also all the time that a healthy peer has to answer.
      for_each(long_opcodes, check, {.retry_timeout = route().on_card() ? 400ms : 1ms});
    }
  }

 private:
  Buffer later_ = pattern(large);
};
ON_ROUTES(Interruptions, back_ends());

bool is_flushed(const Outcome& outcome) { return outcome == Status::flushed; }
bool is_unanswered(const Outcome& outcome) { return outcome == Status::retries_exceeded; }

TEST_P(Interruptions, CancelledRequestLetsGoOfItsBuffer) {
  const auto cancel = [&](Memory& /*memory*/, Pending<Completion>& transfer) {
    responder.node.paused = true;
    transfer.cancel();
    drive_until([&] { return transfer.done(); });
    responder.node.paused = false;
  };
  expect_cuts_off(requester, cancel,
                  [](const Outcome& outcome) { return outcome == Errc::cancelled; });
}

TEST_P(Interruptions, FlushedRequestLetsGoOfItsBuffer) {
  expect_cuts_off(
      requester, [&](Memory&, Pending<Completion>&) { requester.qp.set_error(); }, is_flushed);
}

TEST_P(Interruptions, DestroyedRequesterLetsGoOfItsBuffers) {
  expect_cuts_off(
      requester, [&](Memory&, Pending<Completion>&) { requester.qp = QueuePair(); }, is_flushed);
}

TEST_P(Interruptions, DestroyedResponderLetsGoOfItsMemory) {
  expect_cuts_off(
      responder, [&](Memory&, Pending<Completion>&) { responder.qp = QueuePair(); }, is_unanswered);
}

TEST_P(Interruptions, ResponderInErrorLetsGoOfItsMemory) {
  expect_cuts_off(
      responder, [&](Memory&, Pending<Completion>&) { responder.qp.set_error(); }, is_unanswered);
}

void deregister(Memory& memory, Pending<Completion>& /*transfer*/) { memory.region.deregister(); }

TEST_P(Interruptions, NoByteMovesThroughADeregisteredLocalKey) {
  expect_cuts_off(requester, deregister, [](const Outcome& outcome) {
    return outcome == Status::local_protection_error || outcome == bad_key_status(Opcode::write);
  });
}

TEST_P(Interruptions, NoByteMovesThroughADeregisteredRemoteKey) {
  expect_cuts_off(responder, deregister, [](const Outcome& outcome) {
    return outcome == Status::remote_access_error || outcome == Status::remote_operation_error;
  });
}

TEST_P(Interruptions, RequestThatLosesItsKeyBehindAnotherFailsInItsTurn) {
  renew_for_late_fault();
  expect_works();
  // Pausing does not hold a card up, but the lack of a receive does.
  const bool by_itself = departs(Departure::needs_no_progress);
  Memory from(requester.domain, by_itself ? large : 16 * mib);
  const Memory to(responder.domain, from.bytes.size());
  responder.node.paused = true;
  requester.qp.post(
      request(by_itself ? Opcode::send : Opcode::write, {.id = 1, .signalled = true}));
  requester.qp.post(WorkRequest::write(from.local(), to.remote(), {.id = 2}));
  from.region.deregister();
  settle();
  responder.node.paused = false;
  responder.post_receive(inbox.local(), 1);
  EXPECT_TRUE(requester.sent(1));
  EXPECT_TRUE(requester.sent(2, bad_key_status(Opcode::write)));
}

TEST_P(Interruptions, PeerThatIsMerelyBusyDoesNotUseUpTheRetryTimeout) {
  constexpr auto timeout = 500ms;
  renew_unconnected({.retry_timeout = timeout});
  responder.qp.connect(requester.qp.descriptor());
  requester.qp.connect(responder.qp.descriptor());
  requester.qp.post(request(Opcode::write, {.id = 1, .signalled = true}));
  for (int turn = 0; turn < 1'000'000 && !requester.qp.transport(); ++turn) {
    responder.node.progress();
    requester.node.progress();
  }
  responder.node.paused = true;
  requester.node.await(sleep_for(timeout + 50ms));
  responder.node.paused = false;
  EXPECT_TRUE(requester.sent(1));
}

using Cancelling = Conformance;
ON_ROUTES(Cancelling, back_ends());

TEST_P(Cancelling, RequestPutsTheQueuePairIntoErrorAndFlushesTheRest) {
  requester.qp.post(WorkRequest::send({}, {.id = 1}));
  auto cancelled = requester.start(request(Opcode::write));
  auto behind = requester.start(request(Opcode::write));
  EXPECT_TRUE(cancelled.waits());
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  EXPECT_EQ(behind.outcome(), Status::flushed);
  EXPECT_TRUE(requester.sent(1, Status::flushed));
  EXPECT_EQ(requester.qp.state(), QueuePairState::error);
  responder.post_receive({}, 1);
  expect_responder_unaware();
}

TEST_P(Cancelling, ReceiveByDeadlinePutsTheQueuePairIntoError) {
  responder.post_receive({}, 1);
  EXPECT_EQ(responder.node.outcome(within(1ms, responder.qp.receive(inbox.local()))),
            Errc::timed_out);
  EXPECT_EQ(responder.qp.state(), QueuePairState::error);
  EXPECT_TRUE(responder.received(1, Status::flushed));
}

TEST_P(Cancelling, DestroyingTheTaskDoesTheSame) {
  auto sending = requester.start(request(Opcode::send));
  auto receiving = requester.start_receive(source.local());
  EXPECT_TRUE(sending.waits());
  sending.destroy();
  EXPECT_EQ(requester.qp.state(), QueuePairState::error);
  EXPECT_EQ(receiving.outcome(), Status::flushed);
}

TEST_P(Cancelling, RequestThatNeverStartedHarmsNothing) {
  static_cast<void>(requester.qp.execute(request(Opcode::write)));
  static_cast<void>(responder.qp.receive(inbox.local()));
  expect_works();
  expect_responder_unaware();
}

using Endings = Conformance;
ON_ROUTES(Endings, back_ends());

TEST_P(Endings, DestroyedQueuePairTakesItsOwnCompletionsAndNoOthers) {
  QueuePair other = requester.make();
  other.post(ReceiveWorkRequest({}, 2));
  requester.post_receive({}, 1);
  requester.qp.set_error();
  other.set_error();
  requester.post_receive({}, 3);
  requester.qp = std::move(other);
  EXPECT_TRUE(requester.received(2, Status::flushed));
  EXPECT_TRUE(requester.is_quiet());
}

TEST_P(Endings, HandlesMayGoInAnyOrderWithRequestsInFlight) {
  // Each goes first, second and so on in turn, forwards and backwards.
  for (std::size_t round = 0; round < 14; ++round) {
    SCOPED_TRACE(round);
    std::optional<Node> node(std::in_place, options());
    ProtectionDomain domain(*node);
    CompletionQueue queue(*node);
    SharedReceiveQueue shared(domain);
    Memory memory(domain, large);
    MemoryWindow own = domain.create_window();
    QueuePair pair(
        domain,
        {.send_completions = &queue, .receive_completions = &queue, .shared_receives = &shared});
    renew_unconnected({.retry_timeout = never(Departure::no_word_of_a_lost_peer, soon)});
    connect(requester.qp, pair);
    const Memory data(requester.domain, large);
    shared.post(ReceiveWorkRequest(memory.local()));
    pair.post(std::array{WorkRequest::bind_window(own.key(1), memory.local(), remote_rights),
                         WorkRequest::send(memory.local(), {.signalled = true})});
    requester.qp.post(WorkRequest::send(data.local()));
    auto stuck = requester.start(WorkRequest::send({}));
    step(static_cast<int>(round));
    const std::array<std::function<void()>, 7> endings{
        [&] { node.reset(); },       [&] { domain = {}; }, [&] { queue = {}; },
        [&] { memory.region = {}; }, [&] { shared = {}; }, [&] { own = {}; },
        [&] { pair = {}; }};
    for (std::size_t turn = 0; turn < endings.size(); ++turn) {
      endings[(round + (turn * (round < 7 ? 1 : 6))) % endings.size()]();
      step(3);
    }
    EXPECT_NE(stuck.outcome(), success);
    EXPECT_EQ(requester.qp.state(), QueuePairState::error);
  }
}

TEST_P(Endings, StoppingTheWorkerFlushesAndARestartTakesAReset) {
  renew({.retry_timeout = never(Departure::no_word_of_a_lost_peer)});
  const Descriptor old = responder.qp.descriptor();
  responder.post_receive({}, 1);
  responder.node.stop();
  EXPECT_EQ(responder.qp.state(), QueuePairState::error);
  EXPECT_TRUE(responder.received(1, Status::flushed));
  EXPECT_EQ(responder.node.outcome(responder.receive_cq.next()), Errc::closed);
  EXPECT_EQ(requester.run(request(Opcode::write)), Status::retries_exceeded);
  drive_until([&] { return responder.node.state() == WorkerState::idle; });
  responder.node.Worker::start();
  drive_until([&] { return responder.node.state() == WorkerState::running; });

  responder.qp.reset();
  requester.qp.reset();
  requester.qp.connect(old);
  EXPECT_EQ(requester.run(request(Opcode::write)), Status::retries_exceeded);
  requester.qp.reset();
  connect(requester.qp, responder.qp);
  expect_works();
  expect_untouched();
}

TEST_P(Endings, KilledPeerFailsTheOldestRequestAtOnceAndFlushesTheRest) {
  PeerProcess peer([](Channel& test) {
    Side side(route());
    const Memory memory(side.domain, page);
    side.qp = side.make();
    side.post_receive(memory.local(), 1);
    test.tell(side.qp.descriptor());
    side.qp.connect(test.hear_descriptor());
    EXPECT_TRUE(side.received(1));
    EXPECT_TRUE(same(memory.bytes, pattern(page)));
    test.tell();
    test.hear();
  });
  renew_unconnected({.retry_timeout = never(Departure::no_word_of_a_lost_peer)});
  requester.qp.connect(peer.hear_descriptor());
  peer.tell(requester.qp.descriptor());
  ASSERT_EQ(requester.run(WorkRequest::send(source.local())), success);
  peer.hear();
  requester.post_receive({}, 1);
  requester.qp.post(std::array{WorkRequest::send({}, {.id = 2}), WorkRequest::send({}, {.id = 3})});
  EXPECT_TRUE(requester.is_quiet());

  peer.kill();
  EXPECT_TRUE(requester.sent(2, Status::retries_exceeded));
  EXPECT_TRUE(requester.sent(3, Status::flushed));
  EXPECT_TRUE(requester.received(1, Status::flushed));
  EXPECT_TRUE(departs(Departure::no_word_of_a_lost_peer)
                  ? requester.is_quiet()
                  : requester.reports(AsyncEvent::Kind::disconnected));
}

}  // namespace
}  // namespace verbline::test
