#include <algorithm>
#include <string>
#include <vector>

#include "support/fixture.hpp"
#include "support/queue_end.hpp"
#include "support/relay.hpp"
#include "support/system.hpp"

// Which connections are encrypted, and what someone on their path can do. A connection through a
// relay counts as one that leaves the host.

namespace verbline::test {
namespace {

using enum Encryption;
using Damage = Relay::Damage;

ContextOptions tcp_with(Encryption encryption) {
  return {.transports = Transport::tcp, .encryption = encryption};
}

Ends join_at(Node& client, const SocketAddress& address, Node& server, Listener& listener) {
  auto accepting = server.start(listener.accept());
  Endpoint near = client.await(client.connect(address));
  return {std::move(near), accepting.get()};
}

TEST(TcpEncryption, FollowsBothSettingsAndWhetherTheConnectionLeavesTheHost) {
  for (const Encryption near : {automatic, required, off}) {
    for (const Encryption far : {automatic, required, off}) {
      SCOPED_TRACE(std::string(to_string(near)) + " to " + std::string(to_string(far)));
      Node client(tcp_with(near));
      Node server(tcp_with(far));
      Listener listener = server.listen("127.0.0.1:0");
      const Ends direct = join_at(client, listener.address(), server, listener);
      EXPECT_EQ(direct.near.is_encrypted(), near == required || far == required);
      EXPECT_EQ(direct.far.is_encrypted(), direct.near.is_encrypted());

      Relay relay;
      relay.start(listener.address().port());
      Ends relayed = join_at(client, relay.address(), server, listener);
      const bool is_encrypted = near != off || far != off;
      EXPECT_EQ(relayed.near.is_encrypted(), is_encrypted);
      EXPECT_EQ(relayed.far.is_encrypted(), is_encrypted);
      EXPECT_EQ(mentions(relayed.near.transport_reason(), "TLS 1.3"), is_encrypted);
      EXPECT_TRUE(delivers(client, relayed.near, server, 100));
      EXPECT_EQ(shows(relay.capture(), pattern(100, 100)), !is_encrypted);
    }
  }
}

TEST(TcpEncryption, HidesKeysAndPrivateDataEvenWhenItIsOff) {
  const std::string key = "a key that must not be seen";
  const Buffer question = pattern(64, 1);
  const Buffer answer = pattern(64, 2);
  Node client(tcp_with(off));
  Node server(tcp_with(off));
  Listener listener = server.listen("127.0.0.1:0", {.key = key});
  Relay relay;
  relay.start(listener.address().port());
  auto connecting =
      client.start(client.connect(relay.address(), {.key = key, .private_data = question}));
  const Endpoint far = server.await(server.await(listener.next_request()).accept(answer));
  EXPECT_TRUE(same(connecting.get().private_data(), answer));
  for (const Bytes secret : {bytes_of(key), Bytes(question), Bytes(answer)}) {
    EXPECT_FALSE(shows(relay.capture(), secret.first(8)));
  }
}

TEST(TcpEncryption, RequiredLeavesShmAsItIsAndRefusesWhatCannotEncrypt) {
  Node node({.encryption = required});
  const Ends ends = join(node, node);
  EXPECT_EQ(ends.near.transport(), Transport::shm);
  EXPECT_FALSE(ends.near.is_encrypted());
  EXPECT_FALSE(node.context().transports().contains(Transport::verbs));
  const auto is_refusal = [](const Outcome& outcome) {
    return says(outcome, Errc::unsupported, "encryption is required");
  };
  EXPECT_TRUE(
      is_refusal(OUTCOME(Context({.transports = Transport::verbs, .encryption = required}))));
  EXPECT_TRUE(is_refusal(OUTCOME(RdmaCmListener(node, "127.0.0.1:0"))));
  EXPECT_TRUE(is_refusal(OUTCOME(node.ucx_address())));
  EXPECT_TRUE(is_refusal(OUTCOME(node.listen("ucx://127.0.0.1:0"))));
  EXPECT_TRUE(is_refusal(node.outcome(node.connect("ucx://127.0.0.1:1"))));
}

TEST(TcpEncryption, ComesFromTheEnvironmentUnlessTheOptionIsSet) {
  const auto is_encrypted = [](std::optional<Encryption> option) {
    Node node({.transports = Transport::tcp, .encryption = option});
    return join(node, node).near.is_encrypted();
  };
  EXPECT_FALSE(is_encrypted({}));
  const ScopedVariable variable("VERBLINE_ENCRYPTION", "required");
  EXPECT_TRUE(is_encrypted({}));
  EXPECT_FALSE(is_encrypted(automatic));
  const ScopedVariable wrong("VERBLINE_ENCRYPTION", "on");
  EXPECT_TRUE(says(OUTCOME(Context()), Errc::invalid_argument, "VERBLINE_ENCRYPTION"));
}

TEST(TcpEncryption, SealsManySmallMessagesInOneRecord) {
  constexpr std::size_t count = 1000;
  constexpr std::size_t frame_size = 16 + 8;
  Node client(tcp_with(automatic));
  Node server(tcp_with(automatic));
  Listener listener = server.listen("127.0.0.1:0");
  Relay relay;
  relay.start(listener.address().port());
  Ends ends = join_at(client, relay.address(), server, listener);
  client.await(ends.near.flush());
  const std::size_t before = relay.capture().size();
  const Buffer message = pattern(8);
  std::vector<TagSend> sends;
  while (sends.size() < count) {
    sends.push_back(ends.near.tag_send(1, message));
  }
  client.await(when_all(std::move(sends)));
  client.await(ends.near.flush());
  // A record for each message would add 22 bytes to each.
  EXPECT_LT(relay.capture().size() - before, count * (frame_size + 2));
}

/// A client and a server with default settings, and a relay between them that does damage.
class Tampering : public testing::TestWithParam<Damage::Kind> {
 protected:
  static constexpr std::size_t piece = 20'000;
  static constexpr std::size_t pieces = 8;

  /// Damage in the handshake, in the first frames, and all through the bulk of the data.
  static void for_each_damage(const std::function<void(const Damage&)>& check) {
    const auto stride = static_cast<std::size_t>(effort(97, 7));
    for (const bool towards_server : {true, false}) {
      for (std::size_t offset = 0; offset < (pieces - 1) * piece;
           offset += offset < 1000 ? stride : 311 * stride) {
        SCOPED_TRACE((towards_server ? "towards the server at " : "towards the client at ") +
                     std::to_string(offset));
        check({GetParam(), towards_server, offset, 1 + (offset % 40)});
      }
    }
  }

  static bool is_right_or_blank(Bytes got, Bytes right) {
    const auto end = std::ranges::mismatch(got, right).in1 - got.begin();
    return is_blank(got.subspan(static_cast<std::size_t>(end)));
  }

  static bool is_failure_of_the_connection(const Outcome& outcome) {
    return is_one_of(outcome, {Errc::peer_lost, Errc::protocol_error, Errc::access_denied,
                               Errc::unreachable, Errc::version_mismatch});
  }

  static Task<> echo_pieces(Listener& listener) {
    Endpoint peer = co_await listener.accept();
    Buffer buffer(piece);
    for (std::uint64_t index = 0;; ++index) {
      const TagInfo info = co_await peer.tag_recv(0, TagMask::any, buffer);
      EXPECT_EQ(info.tag, index);
      EXPECT_TRUE(same(Bytes(buffer).first(info.length), pattern(piece, index)));
      co_await peer.tag_send(index, buffer);
    }
  }

  static Task<> exchange_pieces(Worker& client, SocketAddress address, Descriptor grant) {
    Endpoint peer = co_await client.connect(address);
    const RemoteMemory memory = peer.import(grant);
    Buffer copy(piece);
    for (std::uint64_t index = 0; index < pieces; ++index) {
      const Buffer sent = pattern(piece, index);
      co_await peer.tag_send(index, sent);
      co_await peer.write(memory, index * piece, sent);
      co_await peer.tag_recv(index, copy);
      EXPECT_TRUE(same(copy, sent));
      co_await peer.read(memory, index * piece, copy);
      EXPECT_TRUE(same(copy, sent));
    }
  }

  static Task<> write_and_read(QueueEnd& own, SocketAddress address, RemoteAddress memory) {
    co_await own.pair.connect(address);
    EXPECT_TRUE(own.pair.is_encrypted());
    for (std::uint64_t index = 0; index < pieces; ++index) {
      const RemoteAddress target(memory.address + (index * piece), memory.key);
      std::ranges::copy(pattern(piece, index), own.bytes.begin());
      co_await own.pair.execute(WorkRequest::write(own.region.local(0, piece), target));
      co_await own.pair.execute(WorkRequest::read(own.region.local(piece, piece), target));
      EXPECT_TRUE(same(Bytes(own.bytes).subspan(piece, piece), pattern(piece, index)));
    }
  }

  static void expect_nothing_wrong_in(Bytes memory) {
    for (std::uint64_t index = 0; index < pieces; ++index) {
      EXPECT_TRUE(is_right_or_blank(memory.subspan(index * piece, piece), pattern(piece, index)));
    }
  }

  Node client{tcp_with(automatic)};
  Node server{tcp_with(automatic)};
};

std::string name_of(const testing::TestParamInfo<Damage::Kind>& each) {
  constexpr std::array names{"flipping", "dropping",          "repeating",
                             "cutting",  "dropping_a_record", "replaying_a_record"};
  return names.at(each.index);
}

INSTANTIATE_TEST_SUITE_P(By, Tampering,
                         testing::Values(Damage::Kind::flip, Damage::Kind::drop,
                                         Damage::Kind::repeat, Damage::Kind::cut,
                                         Damage::Kind::drop_record, Damage::Kind::repeat_record),
                         name_of);

/// TLS ignores the version in the header of a record that is not encrypted, and a second
/// ChangeCipherSpec or the lack of one. Any later damage must end the connection.
constexpr std::size_t end_of_clear_records = 400;

TEST_P(Tampering, EndsAnEndpointsConnectionAndDeliversNothingWrong) {
  for_each_damage([&](const Damage& damage) {
    Relay relay(damage);
    Listener listener = server.listen("127.0.0.1:0");
    relay.start(listener.address().port());
    const Exposed target(server, {}, pieces * piece);
    const auto serving = server.start(echo_pieces(listener));
    const Outcome outcome =
        client.outcome(exchange_pieces(client, relay.address(), target.grant.descriptor()));
    EXPECT_TRUE(relay.has_damaged());
    EXPECT_TRUE(is_failure_of_the_connection(outcome) ||
                (outcome == success && damage.offset < end_of_clear_records))
        << outcome.message();
    expect_nothing_wrong_in(target.bytes);
  });
}

TEST_P(Tampering, FailsAQueuePairAndDeliversNothingWrong) {
  for_each_damage([&](const Damage& damage) {
    Relay relay(damage);
    Listener listener = server.listen("127.0.0.1:0");
    relay.start(listener.address().port());
    QueueEnd near(client, 2 * piece);
    QueueEnd far(server, pieces * piece);
    fill_blank(far.bytes);
    const auto accepting = server.start(listener.accept(far.pair));
    const Outcome outcome =
        client.outcome(write_and_read(near, relay.address(), far.region.remote()));
    EXPECT_TRUE(relay.has_damaged());
    EXPECT_TRUE(failed_as(outcome, Status::retries_exceeded) ||
                failed_as(outcome, Status::flushed) || is_failure_of_the_connection(outcome) ||
                (outcome == success && damage.offset < end_of_clear_records))
        << outcome.message();
    expect_nothing_wrong_in(far.bytes);
  });
}

}  // namespace
}  // namespace verbline::test
