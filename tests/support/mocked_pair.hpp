#pragma once

#include <optional>
#include <string_view>

#include "support/mock_peer.hpp"

namespace verbline::test {

/// A pair whose server also has a connection from a mock. Every test ends by checking the pair.
class MockedPair : public RouteTest, protected Pair {
 protected:
  MockedPair() : Pair(route()) {}

  void SetUp() override { connect(); }
  void TearDown() override { EXPECT_TRUE(works()); }

  virtual void connect() {
    mock.emplace(options(), server.address());
    to_mock = server.await(server.accept());
  }

  [[nodiscard]] bool has_shared_keys() const { return route().direct && !route().on_card(); }

  /// Checks why the connection ends, and makes a new one.
  testing::AssertionResult is_dropped(std::string_view why) {
    mock->await_hang_up();
    const Outcome outcome = server.outcome(to_mock.until_closed());
    connect();
    return says(outcome, Errc::protocol_error, why);
  }

  /// Returns once the worker has handled every earlier frame.
  void await_handled() {
    mock->send(detail::FrameType::ping);
    mock->take(detail::FrameType::pong);
  }

  std::optional<MockPeer> mock;
  Endpoint to_mock;
};

}  // namespace verbline::test
