#include <sstream>
#include <stdexcept>

#include "support/echo.hpp"
#include "support/log.hpp"
#include "support/raw_socket.hpp"
#include "support/traffic.hpp"

// What a user can see of a worker: its counters and its log.

namespace verbline::test {
namespace {

std::uint64_t bytes_on(AccessPath path, const EndpointCounters& counters) {
  switch (path) {
    case AccessPath::mapped:
      return counters.mapped_bytes;
    case AccessPath::kernel:
      return counters.kernel_bytes;
    case AccessPath::device:
      return counters.device_bytes;
    default:
      return counters.framed_bytes;
  }
}

class Counters : public PairTest {
 protected:
  /// A link on a card has no room until its peer's first word, so it may stall as it opens.
  static std::string shown(WorkerCounters counters) {
    if (route().on_card()) {
      counters.endpoints.link_stalls = 0;
    }
    return to_string(counters);
  }
};
ON_ROUTES(Counters, routes());

TEST_P(Counters, StartAtZero) {
  EXPECT_EQ(shown({.endpoints = to_server.counters()}), "");
  EXPECT_EQ(shown(server.counters()), "connections_made=1");
  EXPECT_EQ(OUTCOME(Endpoint().counters()), Errc::invalid_argument);
}

TEST_P(Counters, BothSidesAgreeOnMessagesAndBytesOfEveryKind) {
  ASSERT_TRUE(delivers(client, to_server, server, small));
  ASSERT_TRUE(delivers(client, to_server, server, large));
  const Buffer data = pattern(large);
  Buffer copy(large);
  for (const std::size_t size : {small, large}) {
    auto send = client.start(to_server.am_send(1, Bytes(data).first(8), Bytes(data).first(size)));
    server.await(server.await(server.am_recv(1)).fetch(copy));
    send.get();
  }
  auto stream = client.start(to_server.stream_send(data));
  server.await(to_client.stream_recv_exactly(copy));
  stream.get();

  const EndpointCounters sender = to_server.counters();
  const EndpointCounters receiver = to_client.counters();
  EXPECT_EQ(sender.messages_sent, 4U);
  EXPECT_EQ(receiver.messages_received, 4U);
  EXPECT_EQ(sender.bytes_sent, (2 * (8 + small)) + (3 * large));
  EXPECT_EQ(receiver.bytes_received, sender.bytes_sent);
  EXPECT_EQ(sender.announced_messages, 2U);
  EXPECT_EQ(sender.messages_received + sender.bytes_received + receiver.bytes_sent, 0U);
  Route registered = route();
  registered.backing = Backing::registered;
  EXPECT_EQ(bytes_on(registered.path(), receiver), 2 * large);
}

TEST_P(Counters, BurstThatIsTakenStraightFromTheLinkCounts) {
  auto taking = server.start(take_stream_messages(server, 1));
  client.await(stream_messages(to_server, 1, rounds(50)));
  ASSERT_EQ(taking.get(), 50U);
  EXPECT_EQ(to_client.counters().messages_received, 51U);
  EXPECT_EQ(to_client.counters().bytes_received, to_server.counters().bytes_sent);
}

TEST_P(Counters, MessageThatCameBeforeItsReceiveShowsUntilItIsTaken) {
  client.await(to_server.tag_send(1, pattern(small)));
  client.await(to_server.close());
  EXPECT_EQ(to_client.counters().unexpected_messages, 1U);
  EXPECT_GE(to_client.counters().unmatched_bytes, small);
  EXPECT_EQ(server.counters().endpoints, to_client.counters());
  EXPECT_EQ(server.counters().endpoints.unmatched_bytes, server.unmatched_bytes());
  Buffer buffer(small);
  server.await(server.tag_recv(1, buffer));
  EXPECT_EQ(server.counters().endpoints.unmatched_bytes, 0U);
}

TEST_P(Counters, StallsSayWhatASenderWaitsFor) {
  const Buffer data(32 * mib);
  auto stream = client.start(to_server.stream_send(data));
  drive_until([&] { return to_server.counters().stream_stalls != 0; });
  EXPECT_GT(to_server.counters().credit_stalls, 0U);

  reconnect();
  const Exposed target(server, {.name = "", .backing = Backing::strict}, data.size());
  const RemoteMemory memory = to_server.import(target.grant.descriptor());
  client.await(to_server.write(memory, 0, Bytes()));
  const std::uint64_t before = to_server.counters().link_stalls;
  server.paused = true;
  auto write = client.start(to_server.write(memory, 0, data));
  ASSERT_TRUE(write.waits());
  EXPECT_GT(to_server.counters().link_stalls, before);
  EXPECT_EQ(to_server.counters().credit_stalls + to_server.counters().stream_stalls, 0U);
}

TEST_P(Counters, WorkerAddsUpConnectionsThatHaveEndedAndOutlastsAStop) {
  ASSERT_TRUE(delivers(client, to_server, server, small));
  client.await(to_server.close());
  reconnect();
  ASSERT_TRUE(delivers(client, to_server, server, small));
  to_server.abort();
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
  reconnect();
  ASSERT_TRUE(delivers(client, to_server, server, small));
  std::ostringstream info;
  server.print_info(info);
  EXPECT_TRUE(mentions(info.str(), "messages_received=3 bytes_received=192"));
  server.stop();
  EXPECT_EQ(shown(server.counters()),
            "messages_received=3 bytes_received=192 connections_made=3 connections_lost=1");
  EXPECT_EQ(to_client.counters().messages_received, 1U);
}

using AccessCounters = PairTest;
ON_ROUTES(AccessCounters, memory_routes());

TEST_P(AccessCounters, NameThePathAndTheRefusals) {
  Exposed target(server, route(), large, every_right);
  const RemoteMemory memory = to_server.import(target.grant.descriptor());
  Buffer data(large);
  for (const std::size_t size : {large, small}) {
    client.await(to_server.write(memory, 0, Bytes(data).first(size)));
    client.await(to_server.read(memory, 0, MutableBytes(data).first(size)));
    client.await(to_server.fetch_add(memory, 0, 1));
  }
  EXPECT_EQ(client.outcome(to_server.write(memory, 1, data)), Errc::access_denied);
  server.await(target.grant.revoke());
  EXPECT_EQ(client.outcome(to_server.read(to_server.import(target.grant.descriptor()), 0, data)),
            Errc::access_denied);

  const EndpointCounters counted = to_server.counters();
  EXPECT_TRUE(mentions(to_string(counted), "writes=2 reads=2 atomics=2"));
  EXPECT_EQ(bytes_on(route().path(), counted), 2 * (large + small)) << to_string(counted);
  EXPECT_EQ(counted.accesses_denied, 2U);
  EXPECT_EQ(to_client.counters().peer_accesses_denied, 1U);
}

TEST(LogHooks, GetTheLinesOfTheirLevelInPlaceOfStandardError) {
  const LogBook log;
  testing::internal::CaptureStderr();
  Node node(log.context({}, LogLevel::info));
  const Ends ends = join(node, node);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(log.count("info: connected to peer"), 2U) << log.text();
  EXPECT_EQ(log.count("debug"), 0U);
}

TEST(LogHooks, HearFromTheAgentToo) {
  const LogBook log;
  Node owner(log.context({}, LogLevel::info), {}, Helped::by_agent);
  const Exposed target(owner, {}, small);
  owner.paused = true;
  Node writer;
  Endpoint peer = writer.await(writer.connect(target.grant.descriptor()));
  writer.await(peer.write(peer.import(target.grant.descriptor()), 0, pattern(small)));
  EXPECT_EQ(log.count("connected to peer 1"), 1U);
}

TEST(LogHooks, OneThatThrowsLosesNoLine) {
  const auto hook = [](LogLevel /*level*/, std::string_view /*line*/) {
    throw std::runtime_error("the disk is full");
  };
  testing::internal::CaptureStderr();
  Node node(Context({.log_level = LogLevel::info}, hook));
  const Ends ends = join(node, node);
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "verbline info: connected to"));
}

Task<> fail_with(const char* text) {
  co_await yield();
  throw std::runtime_error(text);
}

TEST(LogHooks, GetNoControlCharacterFromAPeerOrFromElsewhere) {
  const LogBook log;
  Node node(log.context({}, LogLevel::debug));
  const Listener listener = node.listen("127.0.0.1:0");
  RawSocket stranger = RawSocket::connected_to(listener.address().port());
  stranger.send(bytes_of(std::string_view("\x1b\r\n\x07\xff")));
  stranger.await_hang_up();
  {
    Scope scope(node);
    scope.spawn(fail_with("one\ntwo"));
    settle();
  }
  EXPECT_EQ(log.count(R"(\x1b\x0d\x0a\x07\xff)"), 1U) << log.text();
  EXPECT_EQ(log.count(R"(one\x0atwo)"), 1U) << log.text();
  EXPECT_EQ(node.counters().callers_refused, 1U);
}

}  // namespace
}  // namespace verbline::test
