#include "support/mock_peer.hpp"

// A peer that begins to close, and then says no more.

namespace verbline::test {
namespace {

Task<> send_many(Endpoint& peer, Bytes message, int count) {
  for (; count > 0; --count) {
    co_await peer.tag_send(1, message);
  }
}

class HalfClosed : public RouteTest {
 protected:
  /// It counts none of what it was sent, and so owes a receipt.
  void begin_to_close() {
    mock.send(detail::FrameType::fin, 0, {}, detail::flag::graceful);
    mock.flush();
    drive_until([this] { return !to_mock.is_open(); });
  }

  Node server{options(), {.keep_alive = 2s}};
  MockPeer mock{options(), server.address()};
  Endpoint to_mock = server.await(server.accept());
};
ON_ROUTES(HalfClosed, routes());

TEST_P(HalfClosed, AbortEndsTheWaitForItsReceipt) {
  mock.give_credit(mib);
  mock.exchange();
  server.await(to_mock.tag_send(1, Bytes()));
  auto flushing = server.start(to_mock.flush());
  begin_to_close();
  ASSERT_TRUE(flushing.waits());
  to_mock.abort();
  ASSERT_FALSE(flushing.waits());
  EXPECT_EQ(flushing.outcome(), Errc::closed);
  EXPECT_EQ(mock.take(detail::FrameType::fin).flags, detail::flag::graceful);
  mock.await_hang_up();
}

TEST_P(HalfClosed, AbortGivesUpALastFrameThatIsNeverRead) {
  mock.give_credit(1024 * mib);
  mock.exchange();
  const Buffer message = pattern(32 * kib);
  auto sending = server.start(send_many(to_mock, message, 10'000));
  drive_until([this] { return to_mock.counters().link_stalls != 0; });
  begin_to_close();
  EXPECT_EQ(sending.outcome(), Errc::closed);
  to_mock.abort();
  // Once the connection has ended, this waits for its link to go.
  EXPECT_EQ(server.outcome(to_mock.until_closed()), success);
}

}  // namespace
}  // namespace verbline::test
