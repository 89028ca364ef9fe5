#include <deque>

#include "support/fixture.hpp"

// `Endpoint::call`, and `tag_discard`.

namespace verbline::test {
namespace {

constexpr AmId method = 4;

class Calls : public PairTest {
 protected:
  ActiveMessage next_request() { return server.await(server.am_recv(method)); }

  static Buffer payload_of(Node& node, ActiveMessage& message) {
    Buffer payload(message.payload_size());
    node.await(message.fetch(payload));
    return payload;
  }
};
ON_ROUTES(Calls, routes());

TEST_P(Calls, CarryHeadersAndPayloadsOfAnySize) {
  for (const std::size_t header_size : {std::size_t{0}, std::size_t{248}, max_am_header}) {
    for (const std::size_t size : {std::size_t{0}, small, (4 * kib) - 7, 8 * kib, large}) {
      const Buffer header = pattern(header_size, 1);
      const Buffer payload = pattern(size, 2);
      auto call = client.start(to_server.call(method, header, payload));
      ActiveMessage request = next_request();
      EXPECT_TRUE(request.is_call());
      EXPECT_TRUE(same(request.header(), header));
      EXPECT_TRUE(same(payload_of(server, request), payload));
      auto sent = server.start(request.respond(header, payload));
      ActiveMessage response = call.get();
      EXPECT_FALSE(response.is_call());
      EXPECT_EQ(response.id(), method);
      EXPECT_TRUE(same(response.header(), header));
      EXPECT_TRUE(same(payload_of(client, response), payload));
      EXPECT_EQ(sent.outcome(), success);
    }
  }
  const Buffer too_long(max_am_header + 1);
  EXPECT_EQ(client.outcome(to_server.call(method, too_long)), Errc::invalid_argument);
}

TEST_P(Calls, GetTheirOwnResponsesInAnyOrder) {
  std::deque<std::uint64_t> numbers;
  std::deque<Pending<ActiveMessage>> calls;
  std::deque<ActiveMessage> requests;
  auto bystander = client.start(client.am_recv());
  for (std::uint64_t number = 0; number < 500; ++number) {
    calls.push_back(client.start(to_server.call(method, bytes_of(numbers.emplace_back(number)))));
  }
  while (requests.size() != calls.size()) {
    requests.push_front(next_request());
  }
  for (const ActiveMessage& request : requests) {
    server.await(request.respond(request.header()));
  }
  for (const std::uint64_t number : numbers) {
    const ActiveMessage response = calls[number].get();
    EXPECT_EQ(value_of<std::uint64_t>(response.header()), number);
  }
  EXPECT_TRUE(bystander.waits());
}

TEST_P(Calls, DropAndFreeALateResponse) {
  std::uint64_t late = 0;
  for (const std::size_t size : {small, large}) {
    auto given_up = client.start(to_server.call(method, {}, {}, {.timeout = 200ms}));
    const ActiveMessage first = next_request();
    EXPECT_TRUE(says(given_up.outcome(), Errc::timed_out, "call to peer"));
    auto call = client.start(to_server.call(method, {}));
    const ActiveMessage second = next_request();
    const Buffer payload = pattern(size);
    EXPECT_EQ(server.outcome(first.respond({}, payload)), success);
    EXPECT_TRUE(call.waits());
    server.await(second.respond(bytes_of("second")));
    // A second response to one call is late too.
    server.await(second.respond(bytes_of("again")));
    const ActiveMessage response = call.get();
    EXPECT_TRUE(same(response.header(), bytes_of("second")));
    late += 2;
    drive_until([&] { return to_server.counters().late_responses == late; });
    EXPECT_EQ(client.unmatched_bytes(), 0U);
  }
}

TEST_P(Calls, EndWithAResponseThatComesBeforeThePayloadIsFetched) {
  const Buffer payload = pattern(large);
  auto call = client.start(to_server.call(method, {}, payload));
  ActiveMessage request = next_request();
  auto sent = server.start(request.respond({}, payload));
  ActiveMessage response = call.get();
  EXPECT_TRUE(same(payload_of(client, response), payload));
  Buffer buffer(large);
  EXPECT_EQ(server.outcome(request.fetch(buffer)), Errc::aborted);
  EXPECT_EQ(client.outcome(to_server.flush()), success);
}

TEST_P(Calls, MayBeCancelledOrDestroyedAtAnyMoment) {
  const Buffer payload = pattern(large);
  Scope serving(server);
  serving.spawn([](Worker& worker, Bytes answer) -> Task<> {
    for (;;) {
      const ActiveMessage request = co_await worker.am_recv(method);
      static_cast<void>(co_await as_result(request.respond(request.header(), answer)));
    }
  }(server, payload));
  for (const int moment : moments) {
    auto call = client.start(to_server.call(method, {}, moment % 3 == 0 ? payload : Bytes()));
    step(moment);
    if (moment % 2 == 0) {
      call.cancel();
      EXPECT_TRUE(is_one_of(call.outcome(), {success, Errc::cancelled}));
    }
    call.destroy();
    const ActiveMessage response = client.await(to_server.call(method, bytes_of(moment)));
    EXPECT_EQ(value_of<int>(response.header()), moment);
  }
}

TEST_P(Calls, FailWhenTheConnectionEnds) {
  auto call = client.start(to_server.call(method, {}));
  const ActiveMessage request = next_request();
  to_client.abort();
  EXPECT_EQ(call.outcome(), Errc::peer_lost);
  EXPECT_EQ(client.outcome(to_server.call(method, {})), Errc::peer_lost);
  EXPECT_EQ(server.outcome(request.respond({})), Errc::closed);
  EXPECT_EQ(client.outcome(Endpoint().call(method, {})), Errc::invalid_argument);
}

TEST_P(Calls, CannotAnswerAPlainMessage) {
  client.await(to_server.am_send(method, {}));
  const ActiveMessage message = next_request();
  EXPECT_FALSE(message.is_call());
  EXPECT_EQ(OUTCOME(message.respond({})), Errc::invalid_argument);
}

TEST_P(Calls, KeepTheirIdsThroughAFullBudgetAndACancelledReceive) {
  Pair pair(route(), {.unmatched_budget = 64 * kib});
  const Buffer payload = pattern(2 * kib);
  std::deque<std::uint64_t> numbers;
  std::deque<Pending<ActiveMessage>> calls;
  for (std::uint64_t number = 0; number < 100; ++number) {
    calls.push_back(pair.client.start(
        pair.to_server.call(method, bytes_of(numbers.emplace_back(number)), payload)));
  }
  settle();
  for (const std::uint64_t number : numbers) {
    // This receive succeeds, and has to put its message back.
    EXPECT_EQ(pair.server.outcome(when_all(pair.server.am_recv(method), Endpoint().flush())),
              Errc::invalid_argument);
    ActiveMessage request = pair.server.await(pair.server.am_recv(method));
    EXPECT_TRUE(same(payload_of(pair.server, request), payload));
    pair.server.await(request.respond(request.header()));
    const ActiveMessage response = calls[number].get();
    EXPECT_EQ(value_of<std::uint64_t>(response.header()), number);
  }
}

TEST_P(Calls, AreAnsweredWhileTheCallerIsBusy) {
  Node caller(options(), {}, Helped::by_agent);
  const Exposed starts_the_thread(caller, route(), small);
  Ends ends = join(caller, server);
  const Buffer payload = pattern(large);
  auto given_up = caller.start(ends.near.call(method, {}));
  auto call = caller.start(ends.near.call(method, {}));
  const ActiveMessage first = next_request();
  const ActiveMessage second = next_request();
  given_up.destroy();
  caller.paused = true;
  server.await(second.respond(bytes_of("answer")));
  EXPECT_EQ(server.outcome(first.respond({}, payload)), success);
  caller.paused = false;
  const ActiveMessage response = call.get();
  EXPECT_TRUE(same(response.header(), bytes_of("answer")));
}

using Discarding = PairTest;
ON_ROUTES(Discarding, routes());

TEST_P(Discarding, DropsTheUnreadMessagesOfATagAndCompletesTheirSends) {
  const Buffer short_message = pattern(small);
  const Buffer long_message = pattern(large);
  client.await(to_server.tag_send(0x10, short_message));
  auto long_send = client.start(to_server.tag_send(0x11, long_message));
  client.await(to_server.tag_send(0x20, short_message));
  server.await(server.tag_probe(0x20));

  EXPECT_EQ(server.tag_discard(0x12), 0U);
  EXPECT_EQ(server.tag_discard(0x10, TagMask{0xf0}), 2U);
  EXPECT_EQ(long_send.outcome(), success);
  Buffer buffer(small);
  EXPECT_EQ(server.await(server.tag_recv(0, TagMask::any, buffer)).tag, 0x20U);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
  client.await(to_server.tag_send(0x10, short_message));
  EXPECT_EQ(server.await(server.tag_recv(0x10, buffer)).length, small);
}

TEST_P(Discarding, OnAnEndpointSparesOtherPeersAndFreesAPeerThatHasLeft) {
  Ends other = join(client, server);
  for (Endpoint* each : {&to_server, &other.near}) {
    client.await(each->tag_send(1, bytes_of("unread")));
    client.await(each->close());
  }
  settle();
  EXPECT_EQ(to_client.tag_discard(1), 1U);
  EXPECT_EQ(server.try_tag_probe(1).value_or(TagInfo()).sender, other.far.id());
  EXPECT_EQ(server.tag_discard(1), 1U);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

}  // namespace
}  // namespace verbline::test
