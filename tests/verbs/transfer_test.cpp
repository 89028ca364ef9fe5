// What happens to a transfer while the card has it, and what a link does before its first poll.

#include <cstdlib>

#include "qp/side.hpp"
#include "support/data.hpp"
#include "verbs/fixture.hpp"

namespace verbline::test {
namespace {

class CardTransfers : public SpiedPair {
 protected:
  /// Silences the target when the next read is posted, and waits for that.
  void await_unanswered_read() {
    bool is_posted = false;
    on_send = [&](const ibv_send_wr& request) {
      if (request.opcode == IBV_WR_RDMA_READ) {
        silence_target();
        is_posted = true;
      }
    };
    drive_until([&] { return is_posted; });
    on_send = nullptr;
  }

  /// Cancels a receive part-way. The library then reads the message into a buffer of its own.
  void await_unanswered_staging() {
    client.await(to_server.tag_probe(1));
    auto receive = client.start(to_server.tag_recv(1, received));
    await_unanswered_read();
    receive.cancel();
    await_unanswered_read();
  }

  /// A worker that waits for the card polls it without a pause.
  void expect_no_wait(const std::function<void()>& action) {
    const std::size_t before = polls;
    action();
    step(20);
    EXPECT_LT(polls - before, 5000U);
  }

  Buffer data = pattern(mib);
  Buffer received = blank(mib);
};

TEST_F(CardTransfers, CancelledReadEndsLaterWithoutHoldingUpItsWorker) {
  const Exposed target(server, verbs_route(), mib);
  const RemoteMemory memory = import(target);
  auto read = client.start(to_server.read(memory, 0, received));
  await_unanswered_read();
  expect_no_wait([&] { read.cancel(); });
  EXPECT_EQ(read.outcome(), Errc::cancelled);
  EXPECT_TRUE(works());
}

TEST_F(CardTransfers, CancelledReceiveEndsLaterAndLeavesItsMessageWhole) {
  auto send = server.start(to_client.tag_send(1, data));
  client.await(to_server.tag_probe(1));
  auto receive = client.start(to_server.tag_recv(1, received));
  await_unanswered_read();
  expect_no_wait([&] { receive.cancel(); });
  EXPECT_EQ(receive.outcome(), Errc::cancelled);
  Buffer again = blank(mib);
  client.await(to_server.tag_recv(1, again));
  EXPECT_TRUE(same(again, data));
  EXPECT_TRUE(is_blank(received));
  EXPECT_EQ(send.outcome(), success);
}

TEST_F(CardTransfers, CancelledSendDoesNotHoldUpTheWorkerThatIsReadingIt) {
  auto send = server.start(to_client.tag_send(1, data));
  client.await(to_server.tag_probe(1));
  auto receive = client.start(to_server.tag_recv(1, received));
  await_unanswered_read();
  expect_no_wait([&] {
    send.cancel();
    server.await(to_client.flush());
  });
  EXPECT_EQ(receive.outcome(), Errc::aborted);
  EXPECT_TRUE(works());
}

TEST_F(CardTransfers, CancelledSendThatIsStillBeingReadMatchesNoReceive) {
  auto send = server.start(to_client.tag_send(1, data));
  await_unanswered_staging();
  send.cancel();
  ASSERT_EQ(send.outcome(), Errc::cancelled);
  for (const std::size_t size : {10U, 20U}) {
    server.await(to_client.tag_send(1, Bytes(data).first(size)));
  }
  server.await(to_client.flush());
  Buffer other = blank(mib);
  auto first = client.start(to_server.tag_recv(1, received));
  auto second = client.start(to_server.tag_recv(1, other));
  EXPECT_EQ(first.get().length, 10U);
  EXPECT_EQ(second.get().length, 20U);
}

TEST_F(CardTransfers, CloseDoesNotHoldUpTheWorkerThatIsStagingAMessage) {
  auto send = server.start(to_client.tag_send(1, data));
  await_unanswered_staging();
  std::optional<Pending<void>> close;
  expect_no_wait([&] { close.emplace(client, to_server.close()); });
  EXPECT_EQ(close->outcome(), success);
  EXPECT_EQ(send.outcome(), Errc::closed);
}

TEST_F(CardTransfers, DestroyedReadHasLetGoOfItsBuffer) {
  const Exposed target(server, verbs_route(), mib);
  const RemoteMemory memory = import(target);
  auto read = client.start(to_server.read(memory, 0, received));
  await_unanswered_read();
  read.cancel();
  read.destroy();
  received = Buffer();
  EXPECT_TRUE(works());
}

TEST_F(CardTransfers, SurviveTheRegionOfTheirLocalBuffer) {
  const Exposed target(server, verbs_route(), mib);
  const RemoteMemory memory = import(target);
  Region local;
  on_send = [&](const ibv_send_wr& request) {
    if (request.opcode == IBV_WR_RDMA_WRITE || request.opcode == IBV_WR_RDMA_READ) {
      local = Region();
    }
  };
  local = client.context().register_memory(data);
  EXPECT_EQ(client.outcome(to_server.write(memory, 0, data)), success);
  local = client.context().register_memory(received);
  EXPECT_EQ(client.outcome(to_server.read(memory, 0, received)), success);
  on_send = nullptr;
  EXPECT_TRUE(same(received, data));
}

TEST_F(CardTransfers, FailedPollEndsTheConnectionThatMayHaveLostAFrame) {
  settle();
  server.paused = true;
  auto end = client.start(to_server.until_closed());
  fails_a_poll = true;
  auto send = client.start(to_server.tag_send(1, Bytes()));
  EXPECT_TRUE(says(end.outcome(), Errc::peer_lost, "polling the device failed"));
}

TEST(CardPolls, ThatFailPutTheirQueuePairsIntoError) {
  Spy spy;
  Side side(verbs_route());
  side.qp = side.make();
  side.qp.connect(side.qp.parameters());
  spy.fails_a_poll = true;
  side.qp.post(WorkRequest::write({}, RemoteAddress(), {.id = 1, .signalled = true}));
  EXPECT_TRUE(side.reports(AsyncEvent::Kind::queue_pair_fatal));
  EXPECT_TRUE(mentions(side.qp.error_reason(), "completions may be lost"));
  EXPECT_NE(side.next_send().id, 0U) << "the request never completed";
}

TEST(CardOrdering, IsRelaxedByDefaultExceptForWhatAPeerMayWrite) {
  for (const bool is_relaxed : {true, false}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment.
    ::setenv("VERBLINE_VERBS_RELAXED_ORDERING", is_relaxed ? "" : "off", 1);
    const Spy spy;
    Pair pair(verbs_route());
    const Exposed target(pair.server, verbs_route(), mib);
    const RemoteMemory memory = pair.to_server.import(target.grant.descriptor());
    pair.client.await(pair.to_server.write(memory, 0, pattern(mib)));
    ASSERT_TRUE(delivers(pair.client, pair.to_server, pair.server, mib));
    ASSERT_EQ(spy.exposures().size(), 2U);
    for (const Spy::Registration& each : spy.registrations) {
      EXPECT_EQ((each.access & IBV_ACCESS_RELAXED_ORDERING) != 0,
                is_relaxed && (each.access & IBV_ACCESS_REMOTE_WRITE) == 0);
    }
  }
  ::unsetenv("VERBLINE_VERBS_RELAXED_ORDERING");  // NOLINT(concurrency-mt-unsafe)
}

TEST(CardSends, FirstOneNeedsNoPollOfAPeerThatHasJustConnectedOrAccepted) {
  Node client(on_card());
  Node server(on_card());
  const Buffer data = pattern(small);
  for (int round = 0; round < 10; ++round) {
    auto connected = client.start(client.connect(server.address()));
    auto accepted = server.start(server.accept());
    // The side that is ready first stops polling at once.
    drive_until([&] { return connected.done() || accepted.done(); });
    const bool is_client_first = connected.done();
    Node& first = is_client_first ? client : server;
    first.paused = true;
    Endpoint endpoint = (is_client_first ? accepted : connected).get();
    EXPECT_EQ((is_client_first ? server : client).outcome(endpoint.tag_send(1, data)), success);
    first.paused = false;
    Buffer received(data.size());
    first.await(first.tag_recv(1, received));
  }
}

}  // namespace
}  // namespace verbline::test
