#include <fmt/format.h>

#include <vector>

#include "connect/handshake_socket.hpp"
#include "support/fixture.hpp"
#include "support/raw_socket.hpp"
#include "support/wire.hpp"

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

  Node client;
  // Only a guard, never the timeout, may end a handshake.
  Node server{ContextOptions{.log_level = LogLevel::warning}, {.handshake_timeout = 1h}};
  Listener listener = server.listen("127.0.0.1:0", {.key = "key"});
  detail::PeerInfo self{.transports = Transport::tcp, .worker_id = 1};
  detail::Hello hello{.client = self};
  detail::Challenge challenge{.server = self};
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
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "wire version 1, and this side 3"));
  EXPECT_TRUE(same(reply, raw(Preamble{.version = 3, .size = 0})));
  EXPECT_TRUE(says(connect_to_one_that_says(raw(Preamble{.version = 1})), Errc::version_mismatch,
                   "wire version 1, and this side 3"));
}

TEST_F(BadHandshakes, MalformedOrOversizedMessageOfACallerGetsNoAnswer) {
  for (const Buffer& request : malformed(hello)) {
    EXPECT_EQ(reply_to(request).size(), 0U);
  }
  EXPECT_EQ(reply_to(joined(wire(hello), wire(detail::Proof{}, -1))).size(),
            wire(challenge).size());
}

TEST_F(BadHandshakes, MalformedOrOversizedMessageOfAnAnswererFailsTheCall) {
  for (const Buffer& reply : malformed(challenge)) {
    EXPECT_EQ(connect_to_one_that_says(reply), Errc::protocol_error);
  }
  const Buffer auth_reply = wire(detail::AuthReply{.refusal = Errc::truncated});
  EXPECT_EQ(connect_to_one_that_says(joined(wire(challenge), auth_reply)), Errc::protocol_error);
}

TEST_F(BadHandshakes, CallerWithAWrongProofIsDeniedAndGetsNoProof) {
  const Buffer reply = reply_to(joined(wire(hello), wire(detail::Proof{})));
  detail::Decoder in(reply);
  in.bytes(wire(challenge).size() + sizeof(Preamble));
  detail::AuthReply auth_reply;
  decode(in, auth_reply);
  EXPECT_TRUE(in.ok() && in.rest().empty());
  EXPECT_EQ(auth_reply.refusal, Errc::access_denied);
  EXPECT_EQ(auth_reply.proof, detail::Digest{});
}

TEST_F(BadHandshakes, AnswererWithAWrongProofFailsTheCall) {
  const Buffer reply = joined(wire(challenge), wire(detail::AuthReply{.may_send = true}));
  EXPECT_TRUE(says(connect_to_one_that_says(reply), Errc::access_denied, "cannot prove"));
}

}  // namespace
}  // namespace verbline::test
