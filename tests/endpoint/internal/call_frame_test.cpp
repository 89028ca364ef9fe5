#include <deque>

#include "support/mocked_pair.hpp"
#include "support/system.hpp"
#include "support/wire.hpp"

// Calls and responses that no Verbline sends.

namespace verbline::test {
namespace {

using detail::ActiveWord;
using detail::AmRole;
using detail::FrameType;

/// Every test ends by checking that no message is left, and a peer that was there all along.
class BadCalls : public MockedPair {
 protected:
  static constexpr AmId queue = 1;

  void TearDown() override {
    EXPECT_TRUE(server.start(server.am_recv()).waits());
    EXPECT_EQ(server.unmatched_bytes(), 0U);
    MockedPair::TearDown();
  }

  void connect() override {
    MockedPair::connect();
    mock->give_credit(64 * kib);
  }

  /// Sends an `active` frame, or an `am_rts` that announces a long payload.
  void send(FrameType type, AmRole role, Bytes header) {
    const detail::Rts body{.id = ++last_send_id, .length = large, .source = {}};
    mock->send(type, ActiveWord(queue, header.size(), role).word(),
               joined(type == FrameType::am_rts ? bytes_of(body) : Bytes(), header));
  }

  void respond_to(std::uint64_t call_id, FrameType type = FrameType::active) {
    send(type, AmRole::response, joined(pattern(small, call_id), bytes_of(call_id)));
  }

  std::uint64_t last_send_id = 0;
};
ON_ROUTES(BadCalls, routes());

TEST_P(BadCalls, GoodCallOfTheMockIsReceivedWithoutItsId) {
  send(FrameType::active, AmRole::call, joined(pattern(max_am_header), raw(std::uint64_t{5})));
  mock->flush();
  const ActiveMessage request = server.await(server.am_recv(queue));
  EXPECT_TRUE(request.is_call());
  EXPECT_TRUE(same(request.header(), pattern(max_am_header)));
}

TEST_P(BadCalls, UnknownRoleEndsTheConnection) {
  for (const FrameType type : {FrameType::active, FrameType::am_rts}) {
    for (const int role : {3, 128, 255}) {
      send(type, static_cast<AmRole>(role), pattern(small));
      EXPECT_TRUE(is_dropped("its header")) << role;
    }
  }
}

TEST_P(BadCalls, HeaderTooShortForTheIdOrTooLongEndsTheConnection) {
  for (const FrameType type : {FrameType::active, FrameType::am_rts}) {
    for (const AmRole role : {AmRole::call, AmRole::response}) {
      for (const std::size_t size : {std::size_t{0}, std::size_t{7}, max_am_header + 9}) {
        auto call = server.start(to_mock.call(queue, {}));
        mock->take(FrameType::active);
        send(type, role, pattern(size));
        EXPECT_TRUE(is_dropped("its header")) << size;
        EXPECT_EQ(call.outcome(), Errc::protocol_error);
      }
    }
  }
}

TEST_P(BadCalls, ResponseBeforeAnyCallIsDropped) {
  respond_to(1);
  respond_to(1, FrameType::am_rts);
  EXPECT_EQ(mock->take(FrameType::ats).word, last_send_id);
  EXPECT_EQ(to_mock.counters().late_responses, 2U);
  EXPECT_TRUE(server.start(to_mock.call(queue, {})).waits());
}

TEST_P(BadCalls, CallGetsOnlyTheFirstResponseWithItsOwnId) {
  auto call = server.start(to_mock.call(queue, {}));
  mock->take(FrameType::active);
  for (const std::uint64_t other :
       {std::uint64_t{0}, std::uint64_t{2}, (std::uint64_t{1} << 32U) + 1, UINT64_MAX}) {
    respond_to(other);
  }
  await_handled();
  EXPECT_TRUE(call.waits());
  respond_to(1);
  send(FrameType::active, AmRole::response, raw(std::uint64_t{1}));
  await_handled();
  const ActiveMessage response = call.get();
  EXPECT_TRUE(same(response.header(), pattern(small, 1)));
  EXPECT_EQ(to_mock.counters().late_responses, 5U);
}

TEST_P(BadCalls, ResponseDoesNotReachTheCallOfAnotherConnection) {
  auto call = server.start(to_client.call(queue, {}));
  const ActiveMessage request = client.await(client.am_recv(queue));
  respond_to(1);
  await_handled();
  EXPECT_TRUE(call.waits());
  client.await(request.respond({}));
  const ActiveMessage response = call.get();
  EXPECT_EQ(response.sender(), to_client.id());
}

TEST_P(BadCalls, ResponseToARequestThatIsStillUnsentOrUnfetchedEndsItsSend) {
  const Buffer payload = pattern(large);
  auto announced = server.start(to_mock.call(queue, {}, payload));
  const Buffer header = pattern(max_am_header);
  // The mock's credit does not cover all of these.
  std::deque<Pending<ActiveMessage>> queued;
  for (int count = 0; count < 40; ++count) {
    queued.push_back(server.start(to_mock.call(queue, header)));
  }
  mock->take(FrameType::am_rts);
  mock->take(FrameType::credit_request);
  for (std::uint64_t call_id = queued.size() + 1; call_id != 0; --call_id) {
    respond_to(call_id);
    await_handled();
  }
  EXPECT_EQ(announced.outcome(), success);
  for (Pending<ActiveMessage>& each : queued) {
    EXPECT_EQ(each.outcome(), success);
  }
  mock->take(FrameType::cancel);
}

TEST_P(BadCalls, ResponsesToNoCallTakeNoMemory) {
  const auto flood = [&] {
    for (std::uint64_t call_id = 0; call_id < 2000; ++call_id) {
      respond_to(call_id);
      respond_to(call_id, FrameType::am_rts);
      mock->take(FrameType::ats);
    }
  };
  flood();
  const std::size_t heap = heap_bytes();
  flood();
  // The mock keeps the headers of the `credit` frames that it gets.
  EXPECT_LT(heap_bytes(), heap + (128 * kib));
  EXPECT_EQ(to_mock.counters().late_responses, 8000U);
}

}  // namespace
}  // namespace verbline::test
