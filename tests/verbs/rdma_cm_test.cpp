#include <string>
#include <string_view>

#include "support/queue_end.hpp"
#include "verbs/fixture.hpp"

namespace verbline::test {
namespace {

using namespace std::string_view_literals;

class RdmaCm : public testing::Test {
 protected:
  Pending<Buffer> knock(const RdmaCmOptions& options = {}) {
    return client.start(rdma_cm_connect(near.pair, listener.address(), options));
  }
  RdmaCmRequest next_request() { return server.await(listener.next_request()); }

  /// Connects the two QPs, which must be in the state `init`.
  void expect_connects() {
    auto connecting = knock();
    ASSERT_EQ(server.outcome(next_request().accept(far.pair)), success);
    ASSERT_EQ(connecting.outcome(), success);
    expect_works();
  }

  void expect_works() {
    fill_pattern(far.bytes, ++seed);
    client.await(near.pair.execute(WorkRequest::read(near.region.local(), far.region.remote())));
    EXPECT_TRUE(same(near.bytes, far.bytes));
    fill_pattern(near.bytes, ++seed);
    server.await(far.pair.execute(WorkRequest::read(far.region.local(), near.region.remote())));
    EXPECT_TRUE(same(far.bytes, near.bytes));
  }

  Node client{on_card()};
  Node server{on_card()};
  QueueEnd near{client, 64 * kib};
  QueueEnd far{server, 64 * kib};
  RdmaCmListener listener{server, SocketAddress(card_address(), 0)};
  std::uint64_t seed = 0;
};

TEST_F(RdmaCm, CarriesPrivateDataBothWaysAndKeepsTheReceivesThatWerePosted) {
  const Buffer question = pattern(56);
  const Buffer answer = pattern(196, 2);
  far.pair.post(ReceiveWorkRequest({}, 5));
  auto connecting = knock({.private_data = question});
  RdmaCmRequest request = next_request();
  EXPECT_EQ(request.remote_address().host(), card_address());
  EXPECT_TRUE(same(request.private_data(), question));
  EXPECT_TRUE(connecting.waits());
  EXPECT_EQ(server.outcome(request.accept(far.pair, answer)), success);
  EXPECT_EQ(OUTCOME(request.private_data()), Errc::invalid_argument);
  EXPECT_TRUE(same(connecting.get(), answer));
  listener = RdmaCmListener();
  client.await(near.pair.execute(WorkRequest::send_with_immediate({}, 7)));
  EXPECT_EQ(server.await(far.completions.next()).immediate, 7U);
  expect_works();
}

TEST_F(RdmaCm, PrivateDataThatDoesNotFitIsRefused) {
  const Buffer data(197);
  EXPECT_TRUE(says(knock({.private_data = Bytes(data).first(57)}).outcome(), Errc::invalid_argument,
                   "the most is 56"));
  auto connecting = knock();
  RdmaCmRequest request = next_request();
  EXPECT_TRUE(says(OUTCOME(request.reject(data)), Errc::invalid_argument, "the most is 148"));
  EXPECT_TRUE(says(server.outcome(request.accept(far.pair, data)), Errc::invalid_argument,
                   "the most is 196"));
  EXPECT_EQ(connecting.outcome(), Errc::rejected);
  expect_connects();
}

TEST_F(RdmaCm, RejectionGivesItsReasonAndLeavesTheQueuePairFree) {
  Buffer reason;
  auto refused = knock({.rejection = &reason});
  next_request().reject(bytes_of("no room"sv));
  EXPECT_TRUE(says(refused.outcome(), Errc::rejected, "no room"));
  EXPECT_TRUE(text_of(reason).starts_with("no room\0"sv));
  auto dropped = knock();
  next_request();
  EXPECT_EQ(dropped.outcome(), Errc::rejected);
  expect_connects();
}

TEST_F(RdmaCm, PortOnWhichNobodyListensIsUnreachableAndOneInUseIsNamed) {
  const SocketAddress address = listener.address();
  const Outcome taken = OUTCOME(RdmaCmListener(server, address));
  EXPECT_TRUE(mentions(taken.message(), to_string(address)));
  auto waiting = server.start(listener.next_request());
  EXPECT_TRUE(waiting.waits());
  listener = RdmaCmListener();
  EXPECT_EQ(waiting.outcome(), Errc::closed);
  EXPECT_TRUE(says(client.outcome(rdma_cm_connect(near.pair, address)), Errc::unreachable,
                   to_string(address)));
}

TEST_F(RdmaCm, ResetOrDestructionIsAnEventAtThePeerAndBothMayConnectAgain) {
  for (const bool destroy : {false, true}) {
    expect_connects();
    EXPECT_EQ(knock().outcome(), Errc::invalid_argument);
    auto receiving = server.start(far.pair.receive(far.region.local()));
    destroy ? static_cast<void>(near.pair = QueuePair(near.domain)) : near.pair.reset();
    EXPECT_EQ(server.await(server.next_event()),
              (AsyncEvent{AsyncEvent::Kind::disconnected, far.pair.number()}));
    EXPECT_TRUE(failed_as(receiving.outcome(), Status::flushed));
    far.pair.reset();
  }
  expect_connects();
}

TEST_F(RdmaCm, CancellingLeavesTheCallerFreeAndConsumesNoRequest) {
  auto waiting = server.start(listener.next_request());
  EXPECT_TRUE(waiting.waits());
  waiting.cancel();
  EXPECT_EQ(waiting.outcome(), Errc::cancelled);
  auto connecting = knock();
  RdmaCmRequest request = next_request();
  connecting.cancel();
  EXPECT_EQ(connecting.outcome(), Errc::cancelled);
  EXPECT_NE(server.outcome(request.accept(far.pair)), success);
  far.pair.reset();
  expect_connects();
}

TEST_F(RdmaCm, DestroyingTheQueuePairOrStoppingItsWorkerFailsTheWaits) {
  auto destroyed = knock();
  const RdmaCmRequest unanswered = next_request();
  near.pair = QueuePair(near.domain);
  EXPECT_EQ(destroyed.outcome(), Errc::closed);
  auto stopped = knock();
  RdmaCmRequest held = next_request();
  auto waiting = server.start(listener.next_request());
  client.stop();
  server.stop();
  EXPECT_EQ(stopped.outcome(), Errc::closed);
  EXPECT_EQ(waiting.outcome(), Errc::closed);
  EXPECT_EQ(server.outcome(held.accept(far.pair)), Errc::closed);
}

TEST_F(RdmaCm, AgentTakesRequestsInWhileTheProgramIsAway) {
  Node away(on_card(), {}, Helped::by_agent);
  const Exposed starts_agent(away, verbs_route(), 8);
  QueueEnd end(away, 8);
  listener = RdmaCmListener(away, SocketAddress(card_address(), 0));
  auto requesting = away.start(listener.next_request());
  away.paused = true;
  auto connecting = knock();
  client.await(sleep_for(100ms));
  away.paused = false;
  EXPECT_EQ(away.outcome(requesting.get().accept(end.pair)), success);
  EXPECT_EQ(connecting.outcome(), success);
}

}  // namespace
}  // namespace verbline::test
