#include <fmt/core.h>

#include <vector>

#include "connect/handshake_socket.hpp"
#include "support/fixture.hpp"
#include "support/raw_socket.hpp"
#include "wire.hpp"

// Handshakes that no Verbline of this version makes, from a caller and from an answerer.

namespace verbline::test {
namespace {

using detail::Preamble;

constexpr std::uint16_t newer = detail::wire_version + 1;

template <class Message>
std::vector<Buffer> malformed(const Message& good) {
  Buffer unknown_transports = established_link(good);
  unknown_transports[sizeof(Preamble)] = std::byte{0xff};
  Buffer no_worker_id = established_link(good);
  std::ranges::fill(std::span(no_worker_id).subspan(sizeof(Preamble) + 1, 8), std::byte{0});
  return {established_link(good, -1), established_link(good, 1), unknown_transports, no_worker_id,
          pattern(small), joined(raw(Preamble{.size = 0}), {}),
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
    RawSocket acceptor = RawSocket::bound();
    acceptor.listen();
    auto call = client.start(client.connect(acceptor.address()));
    RawSocket socket = acceptor.accept();
    EXPECT_FALSE(socket.receive().empty());
    socket.send(reply);
    return call.outcome();
  }

  Node client;
  // Only a guard, never the timeout, may end a handshake.
  Node server{ContextOptions{.log_level = LogLevel::warning}, {.handshake_timeout = 1h}};
  Listener listener = server.listen("127.0.0.1:0", {.key = "key"});
  detail::PeerInfo self{.transports = Transport::tcp, .worker_id = 1, .place = {}};
  detail::Hello hello{.caller = self};
  detail::Challenge challenge{.answerer = self};
  std::string both_versions =
      fmt::format("wire version {}, and this side {}", newer, detail::wire_version);
};

TEST_F(BadHandshakes, NewerCallerIsToldThisVersionAndIsLogged) {
  testing::internal::CaptureStderr();
  const Buffer reply = reply_to(established_link(hello, 8, newer));
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), both_versions));
  EXPECT_TRUE(same(reply, raw(Preamble{.version = detail::wire_version, .size = 0})));
}

TEST_F(BadHandshakes, NewerAnswererFailsTheCallWithBothVersions) {
  EXPECT_TRUE(says(connect_to_one_that_says(raw(Preamble{.version = newer})),
                   Errc::version_mismatch, both_versions));
}

TEST_F(BadHandshakes, OlderPeerIsRefusedInEitherRole) {
  testing::internal::CaptureStderr();
  const Buffer reply = reply_to(established_link(hello, 0, 1));
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "wire version 1, and this side 2"));
  EXPECT_TRUE(same(reply, raw(Preamble{.version = 2, .size = 0})));
  EXPECT_TRUE(says(connect_to_one_that_says(raw(Preamble{.version = 1})), Errc::version_mismatch,
                   "wire version 1, and this side 2"));
}

TEST_F(BadHandshakes, MalformedOrOversizedMessageOfACallerGetsNoAnswer) {
  for (const Buffer& request : malformed(hello)) {
    EXPECT_EQ(reply_to(request).size(), 0U);
  }
  EXPECT_EQ(reply_to(joined(established_link(hello), established_link(detail::Proof{}, -1))).size(),
            established_link(challenge).size());
}

TEST_F(BadHandshakes, MalformedOrOversizedMessageOfAnAnswererFailsTheCall) {
  for (const Buffer& reply : malformed(challenge)) {
    EXPECT_EQ(connect_to_one_that_says(reply), Errc::protocol_error);
  }
  const Buffer auth_reply = established_link(detail::AuthReply{.refusal = Errc::truncated});
  EXPECT_EQ(connect_to_one_that_says(joined(established_link(challenge), auth_reply)),
            Errc::protocol_error);
}

TEST_F(BadHandshakes, CallerWithAWrongProofIsDeniedAndGetsNoProof) {
  const Buffer reply = reply_to(joined(established_link(hello), established_link(detail::Proof{})));
  detail::Decoder in(reply);
  in.bytes(established_link(challenge).size() + sizeof(Preamble));
  detail::AuthReply auth_reply;
  decode(in, auth_reply);
  EXPECT_TRUE(in.ok() && in.rest().empty());
  EXPECT_EQ(auth_reply.refusal, Errc::access_denied);
  EXPECT_EQ(auth_reply.proof, detail::Digest{});
}

TEST_F(BadHandshakes, AnswererWithAWrongProofFailsTheCall) {
  const Buffer reply =
      joined(established_link(challenge), established_link(detail::AuthReply{.may_send = true}));
  EXPECT_TRUE(says(connect_to_one_that_says(reply), Errc::access_denied, "cannot prove"));
}

}  // namespace
}  // namespace verbline::test
