#include <string>
#include <vector>

#include "support/fixture.hpp"
#include "support/raw_socket.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

constexpr std::string_view any_port = "127.0.0.1:0";

class Listeners : public RouteTest {
 protected:
  /// Connects to `address`, where `listener` is, and sends a message each way.
  void expect_serves(const std::string& address, const ConnectOptions& how = {}) {
    auto accepting = server.start(listener.accept());
    Endpoint near = client.await(client.connect(address, how));
    Endpoint far = accepting.get();
    EXPECT_EQ(near.transport(), route().transport);
    EXPECT_EQ(far.transport(), route().transport);
    EXPECT_TRUE(delivers(client, near, server));
    EXPECT_TRUE(delivers(server, far, client));
  }
  void expect_serves() { expect_serves(to_string(listener.address())); }

  Pending<Endpoint> knock(const ConnectOptions& how = {}) {
    return client.start(client.connect(listener.address(), how));
  }
  ConnectionRequest next_request() { return server.await(listener.next_request()); }

  Node client{options()};
  Node server{options()};
  Listener listener = server.listen(any_port);
};
ON_ROUTES(Listeners, routes());

TEST_P(Listeners, PortZeroPicksAFreePort) {
  EXPECT_EQ(listener.address().host(), "127.0.0.1");
  EXPECT_NE(listener.address().port(), 0);
  expect_serves();
}

TEST_P(Listeners, Ipv6AddressCanBePrintedParsedAndReached) {
  if (!mentions(read_file("/proc/net/if_inet6"), " lo")) {
    GTEST_SKIP() << "the loopback interface has no IPv6 address";
  }
  listener = server.listen("[::1]:0");
  EXPECT_EQ(listener.address().host(), "::1");
  expect_serves();
}

TEST_P(Listeners, HostNamesAreResolvedOnBothSides) {
  expect_serves("localhost:" + std::to_string(listener.address().port()));
  listener = server.listen("localhost:0");
  expect_serves("localhost:" + std::to_string(listener.address().port()));
}

TEST_P(Listeners, SamePortCanBeUsedAgainAtOnce) {
  const SocketAddress address = listener.address();
  for (int round = 0; round < effort(25, 100); ++round) {
    expect_serves();
    listener = Listener();
    listener = server.listen(address);
  }
}

TEST_P(Listeners, PortInUseIsAnErrorThatNamesIt) {
  const Outcome outcome = OUTCOME(client.listen(listener.address()));
  EXPECT_EQ(outcome, std::errc::address_in_use);
  EXPECT_TRUE(mentions(outcome.message(), to_string(listener.address())));
}

TEST_P(Listeners, PortOnWhichNobodyListensIsUnreachable) {
  const RawSocket holder = RawSocket::bound();
  EXPECT_TRUE(says(client.outcome(client.connect(holder.address())), Errc::unreachable,
                   to_string(holder.address())));
}

TEST_P(Listeners, ConnectWaitsUntilItsRequestIsAccepted) {
  auto connecting = knock();
  ConnectionRequest request = next_request();
  EXPECT_EQ(request.remote_address().host(), "127.0.0.1");
  EXPECT_TRUE(connecting.waits());
  Task<Endpoint> accepting = ConnectionRequest(std::move(request)).accept();
  Endpoint far = server.await(std::move(accepting));
  const Endpoint near = connecting.get();
  EXPECT_TRUE(delivers(server, far, client, large));
  EXPECT_TRUE(server.start(server.accept()).waits()) << "it did not come by descriptor";
}

TEST_P(Listeners, RejectionReachesThePeerWithItsReason) {
  auto refused = knock();
  ConnectionRequest request = next_request();
  request.reject("the house is full\nsorry");
  EXPECT_TRUE(says(refused.outcome(), Errc::rejected, "the house is full"));
  EXPECT_EQ(OUTCOME(server.await(request.accept())), Errc::invalid_argument);

  auto ignored = knock();
  next_request();
  EXPECT_EQ(ignored.outcome(), Errc::rejected);
  expect_serves();
}

TEST_P(Listeners, RequestsComeOldestFirstAndCancellingConsumesNone) {
  auto cancelled = server.start(listener.next_request());
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  auto first = knock();
  ConnectionRequest request = next_request();
  auto second = knock();
  next_request().reject("second");
  request.reject("first");
  EXPECT_TRUE(says(first.outcome(), Errc::rejected, "first"));
  EXPECT_TRUE(says(second.outcome(), Errc::rejected, "second"));
}

TEST_P(Listeners, AcceptingAPeerThatHasLeftFails) {
  auto connecting = knock();
  ConnectionRequest request = next_request();
  connecting.destroy();
  settle();
  EXPECT_EQ(server.outcome(request.accept()), Errc::peer_lost);
}

TEST_P(Listeners, AcceptPassesOverPeersThatLeaveAtAnyMoment) {
  for (const int moment : moments) {
    const auto leaving = knock();
    step(moment);
  }
  expect_serves();
}

TEST_P(Listeners, OnlyPeersThatKnowTheKeyGetIn) {
  listener = server.listen(any_port, {.key = std::string("a key too long to be stored inline")});
  auto request = server.start(listener.next_request());
  for (const std::string_view wrong : {"", "a key", "a key too long to be stored inline "}) {
    EXPECT_TRUE(says(knock({.key = wrong}).outcome(), Errc::access_denied, "key"));
  }
  EXPECT_TRUE(request.waits());
  request.destroy();
  expect_serves(to_string(listener.address()), {.key = "a key too long to be stored inline"});
}

TEST_P(Listeners, PeerWithAKeyRefusesAListenerThatCannotProveIt) {
  auto accepting = server.start(listener.accept());
  EXPECT_EQ(knock({.key = "secret"}).outcome(), Errc::access_denied);
}

TEST_P(Listeners, ArgumentsOfConnectNeedNotOutliveTheCall) {
  const std::string key(100, 'k');
  listener = server.listen(any_port, {.key = key});
  auto accepting = server.start(listener.accept());
  Task<Endpoint> by_name = client.connect(to_string(listener.address()), {.key = std::string(key)});
  Task<Endpoint> by_descriptor = client.connect(Descriptor::parse(server.address().token()));
  EXPECT_EQ(client.outcome(std::move(by_name)), success);
  EXPECT_EQ(client.outcome(std::move(by_descriptor)), success);
}

TEST_P(Listeners, DestroyingOneFailsItsWaitsAndKeepsItsEndpoints) {
  auto connecting = knock();
  Endpoint far = server.await(listener.accept());
  Endpoint near = connecting.get();
  auto accepting = server.start(listener.accept());
  auto request = server.start(listener.next_request());
  listener = Listener();
  EXPECT_EQ(accepting.outcome(), Errc::closed);
  EXPECT_EQ(request.outcome(), Errc::closed);
  EXPECT_TRUE(delivers(client, near, server));
}

TEST_P(Listeners, DestroyingOneRejectsTheRequestsThatItHolds) {
  auto held = knock();
  // The handshake of a later peer takes no fewer turns, so by its end the first is being held.
  Listener other = server.listen(any_port);
  auto later = client.start(client.connect(other.address()));
  const ConnectionRequest request = server.await(other.next_request());
  ASSERT_TRUE(held.waits());
  listener = Listener();
  EXPECT_EQ(held.outcome(), Errc::rejected);
}

TEST_P(Listeners, StrangersAreTurnedAwayAndServiceGoesOn) {
  const std::string_view http = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
  const Buffer noise = pattern(16 * kib);
  const Buffer zeros(16 * kib);
  for (const Bytes words : {bytes_of(http), Bytes(noise), Bytes(zeros)}) {
    RawSocket stranger = RawSocket::connected_to(listener.address().port());
    stranger.send(words);
    stranger.await_hang_up();
  }
  expect_serves();
}

TEST_P(Listeners, SilentPeersHoldNobodyUp) {
  std::vector<RawSocket> silent;
  silent.reserve(20);
  for (int index = 0; index < 20; ++index) {
    silent.push_back(RawSocket::connected_to(listener.address().port()));
  }
  expect_serves();
}

TEST_P(Listeners, SilentPeerIsDroppedAfterTheHandshakeTimeout) {
  Node impatient(options(), {.handshake_timeout = 20ms});
  const Listener door = impatient.listen(any_port);
  const auto began = std::chrono::steady_clock::now();
  RawSocket::connected_to(door.address().port()).await_hang_up();
  EXPECT_GE(std::chrono::steady_clock::now() - began, 20ms);
}

TEST_P(Listeners, ClientThatStallsAtAnyStepOfTheHandshakeCallsAgain) {
  constexpr auto timeout = 100ms;
  Node impatient(options(), {.handshake_timeout = timeout});
  Listener door = impatient.listen(any_port);
  const auto run_server_for = [&](std::chrono::milliseconds time) {
    impatient.run([](auto length) -> Task<> { co_await sleep_for(length); }(time));
  };
  for (int turns = 1; turns <= 8; ++turns) {
    auto accepting = impatient.start(door.accept());
    auto connecting = client.start(client.connect(door.address()));
    for (int turn = 0; turn < turns; ++turn) {
      client.progress();
      run_server_for(5ms);
    }
    run_server_for(timeout + 20ms);
    ASSERT_EQ(connecting.outcome(), success) << turns;
    ASSERT_EQ(accepting.outcome(), success) << turns;
  }
}

TEST_P(Listeners, ServerThatIsNotVerblineIsAProtocolError) {
  RawSocket foreign = RawSocket::bound();
  foreign.listen();
  auto connecting = client.start(client.connect(foreign.address()));
  RawSocket session = foreign.accept();
  session.send(bytes_of("SSH-2.0-Other\r\n"));
  EXPECT_EQ(connecting.outcome(), Errc::protocol_error);
}

TEST(SocketAddresses, PrintAsTheyParse) {
  for (const char* text : {"127.0.0.1:0", "[::1]:65535", "localhost:7000"}) {
    EXPECT_EQ(to_string(SocketAddress::parse(text)), text);
  }
  EXPECT_EQ(SocketAddress::parse("[::1]:80"), SocketAddress("::1", 80));
}

TEST(SocketAddresses, AnythingElseIsRefusedWithTheRightForm) {
  for (const char* text : {"", ":", "localhost", "localhost:", ":80", "::1:80", "[::1]", "[::1:80",
                           "[]:80", "localhost:65536", "localhost:-1", "localhost:80x",
                           "local host:80", "localhost:80\n", "tcp://localhost:80"}) {
    EXPECT_TRUE(says(OUTCOME(SocketAddress::parse(text)), Errc::invalid_argument, "HOST:PORT"))
        << text;
  }
}

}  // namespace
}  // namespace verbline::test
