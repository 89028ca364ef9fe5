#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "connect/handshake_socket.hpp"
#include "support/fixture.hpp"
#include "support/raw_socket.hpp"
#include "support/scripted_peer.hpp"

// Handshakes that no Verbline of this version makes, from a caller and from an answerer.

namespace verbline::test {
namespace {

using detail::Preamble;

constexpr std::uint16_t newer = detail::wire_version + 1;

template <class Message>
std::vector<Buffer> malformed(const Message& good) {
  Buffer unknown_essential_record = wire(good);
  unknown_essential_record[sizeof(Preamble)] = std::byte{0xff};
  Buffer no_worker_id = wire(good);
  std::ranges::fill(std::span(no_worker_id).subspan(sizeof(Preamble) + 4, 8), std::byte{0});
  return {wire(good, -1), wire(good, 1), unknown_essential_record, no_worker_id, pattern(small),
          joined(raw(Preamble{.size = 0}), {}),
          // No body follows, so these must be refused by their size alone.
          joined(raw(Preamble{.size = detail::max_body + 1}), {}),
          joined(raw(Preamble{.size = UINT16_MAX}), {})};
}

/// Every test ends by checking that the listener's next peer is a true one, and is served.
class BadHandshakes : public testing::Test {
 protected:
  void TearDown() override {
    auto accepted = server.start(listener.accept());
    Endpoint to_server = client.await(client.connect(listener.address(), {.key = "key"}));
    Endpoint to_client = accepted.get();
    EXPECT_TRUE(delivers(client, to_server, server));
    EXPECT_TRUE(delivers(server, to_client, client));
  }

  /// All that the listener says to a caller, up to where it hangs up.
  Buffer reply_to(Bytes request) {
    RawSocket socket = RawSocket::connected_to(listener.address().port());
    socket.send(request);
    Buffer reply;
    for (Buffer more = socket.receive(); !more.empty() && reply.size() < mib;
         more = socket.receive()) {
      reply = joined(reply, more);
    }
    return reply;
  }

  Outcome connect_to_one_that_says(Bytes reply) {
    RawSocket socket_of_server = RawSocket::bound();
    socket_of_server.listen();
    auto call = client.start(client.connect(socket_of_server.address()));
    RawSocket socket = socket_of_server.accept();
    EXPECT_FALSE(socket.receive().empty());
    socket.send(reply);
    return call.outcome();
  }

  static ScriptedPeer scripted(const RawSocket& socket) {
    return ScriptedPeer(detail::Fd(::dup(socket.fd())));
  }

  /// The same, but the server first proves that it has the key.
  Outcome connect_to_one_that_securely_says(Bytes reply, bool in_clear = false) {
    RawSocket socket_of_server = RawSocket::bound();
    socket_of_server.listen();
    auto call = client.start(client.connect(socket_of_server.address()));
    ScriptedPeer peer = scripted(socket_of_server.accept());
    EXPECT_TRUE(peer.accept(detail::listener_psk_now("")));
    EXPECT_TRUE(peer.recv<detail::Hello>());
    in_clear ? peer.send_in_clear(reply) : peer.send(reply);
    return call.outcome();
  }

  Node client;
  // Only a guard, never the timeout, may end a handshake.
  Node server{ContextOptions{.log_level = LogLevel::warning}, {.handshake_timeout = 1h}};
  Listener listener = server.listen("127.0.0.1:0", {.key = "key"});
  detail::PeerInfo self{.transports = Transport::tcp, .worker_id = 1};
  detail::Hello hello{.client = self};
  detail::AuthReply auth_reply{.server = self};
  std::string both_versions =
      fmt::format("wire version {}, and this side {}", newer, detail::wire_version);
};

TEST_F(BadHandshakes, NewerCallerIsToldThisVersionAndIsLogged) {
  testing::internal::CaptureStderr();
  const Buffer reply = reply_to(wire(hello, 8, newer));
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), both_versions));
  EXPECT_TRUE(same(reply, raw(Preamble{.version = detail::wire_version, .size = 0})));
}

TEST_F(BadHandshakes, NewerAnswererFailsTheCallWithBothVersions) {
  EXPECT_TRUE(says(connect_to_one_that_says(raw(Preamble{.version = newer})),
                   Errc::version_mismatch, both_versions));
}

TEST_F(BadHandshakes, OlderPeerIsRefusedInEitherRole) {
  testing::internal::CaptureStderr();
  const Buffer reply = reply_to(wire(hello, 0, 1));
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "wire version 1, and this side 9"));
  EXPECT_TRUE(same(reply, raw(Preamble{.version = 9, .size = 0})));
  EXPECT_TRUE(says(connect_to_one_that_says(raw(Preamble{.version = 1})), Errc::version_mismatch,
                   "wire version 1, and this side 9"));
}

TEST_F(BadHandshakes, ServerThatKnowsNoTlsIsAskedForItsVersion) {
  RawSocket socket_of_server = RawSocket::bound();
  socket_of_server.listen();
  auto call = client.start(client.connect(socket_of_server.address()));
  EXPECT_FALSE(socket_of_server.accept().receive().empty());
  RawSocket second = socket_of_server.accept();
  EXPECT_TRUE(same(second.receive(), raw(Preamble())));
  second.send(raw(Preamble{.version = 3}));
  EXPECT_TRUE(says(call.outcome(), Errc::version_mismatch, "wire version 3, and this side 9"));
}

TEST_F(BadHandshakes, IdentityOfAnotherVersionIsToldThisVersion) {
  testing::internal::CaptureStderr();
  ScriptedPeer peer = scripted(RawSocket::connected_to(listener.address().port()));
  peer.begin(fmt::format("verbline{}:anything", newer), {});
  EXPECT_FALSE(peer.finish());
  EXPECT_TRUE(same(peer.recv_bytes(), raw(Preamble())));
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), both_versions));
}

TEST_F(BadHandshakes, MalformedIdentityGetsNoAnswer) {
  for (const char* identity : {"someone", "verbline9", "verbline9:listener", "verbline9:other:0:0",
                               "verbline9:listener:0:0:0", "verbline9:listener:x:0"}) {
    ScriptedPeer peer = scripted(RawSocket::connected_to(listener.address().port()));
    peer.begin(identity, detail::listener_psk_now("key"));
    EXPECT_FALSE(peer.finish()) << identity;
    EXPECT_TRUE(peer.recv_bytes().empty()) << identity;
  }
}

TEST_F(BadHandshakes, MalformedOrOversizedMessageOfACallerGetsNoAnswer) {
  std::vector<Buffer> requests = malformed(hello);
  requests.push_back(
      wire(detail::Hello{.client = self, .private_data = pattern(max_private_data + 1)}));
  for (const Buffer& request : requests) {
    ScriptedPeer peer = scripted(RawSocket::connected_to(listener.address().port()));
    ASSERT_TRUE(peer.connect({}, detail::listener_psk_now("key")));
    peer.send(request);
    EXPECT_TRUE(peer.recv_bytes().empty());
  }
}

TEST_F(BadHandshakes, OversizedRecordIsRefusedByItsHeaderAlone) {
  EXPECT_TRUE(reply_to(raw(std::array<std::uint8_t, 5>{22, 3, 1, 0x40, 0})).empty());
}

TEST_F(BadHandshakes, MalformedOrOversizedMessageOfAnAnswererFailsTheCall) {
  std::vector<Buffer> replies = malformed(auth_reply);
  replies.push_back(wire(detail::AuthReply{.refusal = Errc::truncated}));
  for (const Buffer& reply : replies) {
    EXPECT_EQ(connect_to_one_that_securely_says(reply), Errc::protocol_error);
  }
}

TEST_F(BadHandshakes, AnswerWithoutTlsIsNotBelieved) {
  EXPECT_TRUE(
      says(connect_to_one_that_says(wire(auth_reply)), Errc::protocol_error, "without TLS"));
  for (const Buffer& reply :
       {wire(auth_reply), wire(detail::AuthReply{.refusal = Errc::rejected})}) {
    EXPECT_TRUE(
        says(connect_to_one_that_securely_says(reply, true), Errc::protocol_error, "without TLS"));
  }
}

TEST_F(BadHandshakes, ClientGivesUpOnAServerThatAlwaysAsksItToTryAgain) {
  RawSocket socket_of_server = RawSocket::bound();
  socket_of_server.listen();
  auto call = client.start(client.connect(socket_of_server.address()));
  for (int tries = 0; tries < 16; ++tries) {
    RawSocket socket = socket_of_server.accept();
    EXPECT_FALSE(socket.receive().empty());
    socket.send(wire(detail::AuthReply{.refusal = Errc::timed_out}));
  }
  EXPECT_TRUE(says(call.outcome(), Errc::peer_lost, "16 tries"));
}

}  // namespace
}  // namespace verbline::test
