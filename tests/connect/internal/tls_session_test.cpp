#include "net/tls_session.hpp"

#include <gtest/gtest.h>

#include "net/unix_socket.hpp"
#include "support/data.hpp"
#include "transport/tcp/record_reader.hpp"

namespace verbline::test {
namespace {

using detail::TlsSession;

/// Two sessions that have made their handshake with each other.
class TlsSessions : public testing::Test {
 protected:
  void SetUp() override {
    Buffer flight = step(client, {}, TlsSession::Step::needs_input);
    step(server, flight, TlsSession::Step::needs_key);
    ASSERT_EQ(server.identity(), "name");
    server.set_key({});
    flight = step(server, {}, TlsSession::Step::needs_input);
    flight = step(client, flight, TlsSession::Step::done);
    ASSERT_TRUE(step(server, flight, TlsSession::Step::done).empty()) << "it sent a ticket";
  }

  static Buffer step(TlsSession& session, Bytes input, TlsSession::Step expected) {
    Buffer output(8 * kib);
    MutableBytes space = output;
    EXPECT_EQ(session.handshake(input, space), expected);
    output.resize(output.size() - space.size());
    return output;
  }

  Buffer sealed(Bytes plain) {
    Buffer output(plain.size() + kib);
    MutableBytes space = output;
    EXPECT_TRUE(client.write(plain, space));
    output.resize(output.size() - space.size());
    return output;
  }

  Buffer opened(Bytes input) {
    Buffer plain(64 * kib);
    plain.resize(server.read(input, plain));
    return plain;
  }

  TlsSession client{"name", {}};
  TlsSession server;
};

TEST_F(TlsSessions, ExportEqualSecretsThatDifferByLabel) {
  EXPECT_EQ(client.export_secret("one"), server.export_secret("one"));
  EXPECT_NE(client.export_secret("one"), client.export_secret("two"));
}

TEST_F(TlsSessions, ReplaceTheirKeyAfterEnoughRecords) {
  constexpr std::size_t overhead = 22;
  client.set_records_per_key(3);
  std::size_t updates = 0;
  for (std::uint64_t round = 0; round < 20; ++round) {
    const Buffer record = sealed(pattern(100, round));
    updates += record.size() > 100 + overhead ? 1U : 0U;
    EXPECT_TRUE(same(opened(record), pattern(100, round)));
  }
  EXPECT_EQ(updates, 5U);
}

TEST_F(TlsSessions, TrimmingKeepsARecordThatIsHalfArrivedOrHalfRead) {
  const Buffer record = sealed(pattern(1000));
  EXPECT_TRUE(opened(Bytes(record).first(3)).empty());
  server.trim();
  EXPECT_TRUE(opened(Bytes(record).subspan(3, 2)).empty());
  server.trim();
  Bytes rest = Bytes(record).subspan(5);
  Buffer plain(1000);
  EXPECT_EQ(server.read(rest, MutableBytes(plain).first(10)), 10U);
  server.trim();
  ASSERT_TRUE(server.has_plaintext());
  EXPECT_EQ(server.read(rest, MutableBytes(plain).subspan(10)), 990U);
  EXPECT_TRUE(same(plain, pattern(1000)));
  server.trim();
  EXPECT_TRUE(same(opened(sealed(plain)), plain));
}

TEST_F(TlsSessions, ReaderReturnsNothingOnlyAfterReadingItsSocket) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
  const detail::Fd writer(ends[0]);
  const detail::Fd socket(ends[1]);
  const auto send = [&](Bytes bytes) { detail::send_with_file(writer, bytes, {}); };
  send(sealed(pattern(100, 1)));
  const Buffer second = sealed(pattern(100, 2));
  send(Bytes(second).first(10));
  detail::tcp::RecordReader reader(server);
  Buffer plain(100);
  EXPECT_EQ(reader.read(socket.get(), {}, plain).size, 100U);
  send(Bytes(second).subspan(10));
  EXPECT_EQ(reader.read(socket.get(), {}, plain).size, 100U);
  EXPECT_TRUE(same(plain, pattern(100, 2)));
}

TEST_F(TlsSessions, FailForGoodOnAReplayedRecord) {
  const Buffer record = sealed(pattern(100));
  EXPECT_TRUE(same(opened(record), pattern(100)));
  EXPECT_TRUE(opened(record).empty());
  EXPECT_TRUE(server.has_failed());
  EXPECT_TRUE(opened(sealed(pattern(100))).empty());
}

}  // namespace
}  // namespace verbline::test
