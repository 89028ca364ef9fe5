#include <algorithm>
#include <array>

#include "qp/side.hpp"

// What is kept and what is refused on UCX, between two workers that both speak it.

namespace verbline::test {
namespace {

class OverUcx : public testing::Test {
 protected:
  OverUcx() {
    auto call = client.start(client.connect(listener.address()));
    to_client = server.await(listener.accept());
    to_server = call.get();
  }

  /// Its memory starts out blank.
  RemoteMemory open(std::size_t size) {
    Region region = server.context().allocate(size);
    exported = region.bytes();
    fill_blank(exported);
    return to_server.import(server.export_to_ucx(std::move(region)));
  }

  Node client;
  Node server;
  Listener listener = server.listen("ucx://127.0.0.1:0");
  Endpoint to_server;
  Endpoint to_client;
  MutableBytes exported;
};

TEST_F(OverUcx, OneMatcherServesBothKindsOfPeer) {
  Node own;
  Ends ends = join(own, server);
  client.await(to_server.tag_send(0x11, pattern(1)));
  server.await(server.tag_probe(0x11));
  own.await(ends.near.tag_send(0x12, pattern(2)));
  Buffer buffer(2);
  EXPECT_EQ(server.await(server.tag_recv(0x10, TagMask{0xf0}, buffer)),
            (TagInfo{0x11, 1, PeerId::none}));
  EXPECT_EQ(server.await(server.tag_recv(0x10, TagMask{0xf0}, buffer)),
            (TagInfo{0x12, 2, ends.far.id()}));
}

TEST_F(OverUcx, LongAndShortMessagesKeepTheirOrder) {
  const std::array sizes{large, std::size_t{1}, 100 * kib, std::size_t{0}, small};
  const Buffer data = pattern(large);
  std::vector<Pending<void>> sends;
  sends.reserve(sizes.size());
  for (const std::size_t size : sizes) {
    sends.push_back(client.start(to_server.tag_send(1, Bytes(data).first(size))));
  }
  Buffer buffer(large);
  for (const std::size_t size : sizes) {
    EXPECT_EQ(server.await(server.tag_recv(1, buffer)).length, size);
  }
  for (Pending<void>& send : sends) {
    EXPECT_EQ(send.outcome(), success);
  }
}

TEST_F(OverUcx, SynchronousSendWaitsForItsMatchAndATruncatedOneIsConsumed) {
  for (const std::size_t size : {small, large}) {
    const Buffer data = pattern(size);
    auto send = client.start(to_server.tag_send_sync(1, data));
    server.await(server.tag_probe(1));
    EXPECT_TRUE(send.waits());
    Buffer buffer = blank(size - 1);
    EXPECT_EQ(server.outcome(server.tag_recv(1, buffer)), Errc::truncated);
    EXPECT_TRUE(is_blank(buffer));
    EXPECT_EQ(send.outcome(), success);
  }
  EXPECT_TRUE(delivers(client, to_server, server));
}

TEST_F(OverUcx, CancelledSendLetsGoOfItsBufferAndArrivesWholeOrNotAtAll) {
  const Buffer original = pattern(large);
  for (const int moment : moments) {
    Buffer data = original;
    auto send = client.start(to_server.tag_send(1, data));
    step(moment);
    send.cancel();
    ASSERT_EQ(send.outcome(), Errc::cancelled);
    fill_blank(data);
    client.await(to_server.tag_send(1, Bytes()));
    Buffer buffer(large);
    if (server.await(server.tag_recv(1, buffer)).length != 0) {
      EXPECT_TRUE(same(buffer, original)) << moment;
      EXPECT_EQ(server.await(server.tag_recv(1, buffer)).length, 0U);
    }
  }
}

TEST_F(OverUcx, CancelledReceiveOrReadLetsGoOfItsBuffer) {
  const Buffer data = pattern(large);
  const RemoteMemory memory = open(large);
  std::ranges::copy(data, exported.begin());
  for (const int moment : moments) {
    auto send = client.start(to_server.tag_send(1, data));
    server.await(server.tag_probe(1));
    Buffer received(large);
    Buffer read(large);
    auto receive = server.start(server.tag_recv(1, received));
    auto reading = client.start(to_server.read(memory, 0, read));
    step(moment);
    const bool was_received = receive.done();
    receive.destroy();
    reading.destroy();
    fill_blank(received);
    fill_blank(read);
    if (!was_received) {
      Buffer again(large);
      server.await(server.tag_recv(1, again));
      EXPECT_TRUE(same(again, data)) << moment;
    }
    EXPECT_EQ(send.outcome(), success);
    client.await(to_server.read(memory, 0, MutableBytes()));
    EXPECT_TRUE(is_blank(received)) << moment;
    EXPECT_TRUE(is_blank(read)) << moment;
  }
}

TEST_F(OverUcx, CancelledReceiveLosesNoShortMessage) {
  client.await(to_server.tag_send(1, pattern(8)));
  server.await(server.tag_probe(1));
  Buffer buffer(8);
  auto receive = server.start(server.tag_recv(1, buffer));
  receive.cancel();
  EXPECT_EQ(receive.outcome(), Errc::cancelled);
  server.await(server.tag_recv(1, buffer));
  EXPECT_TRUE(same(buffer, pattern(8)));
}

TEST_F(OverUcx, MessageOfEverySizeMayWaitForItsReceive) {
  for (std::size_t size = 1; size <= mib; size *= 2) {
    const Buffer data = pattern(size);
    auto send = client.start(to_server.tag_send(1, data));
    server.await(server.tag_probe(1));
    settle();
    Buffer buffer(size);
    ASSERT_EQ(server.outcome(server.tag_recv(1, buffer)), success) << size;
    EXPECT_TRUE(same(buffer, data));
    EXPECT_EQ(send.outcome(), success);
  }
}

TEST_F(OverUcx, WorkerDoesNotArmWhileUcxHoldsMessages) {
  constexpr Tag count = 1000;
  server.paused = true;
  for (Tag tag = 1; tag <= count; ++tag) {
    client.await(to_server.tag_send(tag, Bytes()));
  }
  settle();
  for (Tag turn = 0; turn < 10 * count && !server.arm(); ++turn) {
    server.progress();
  }
  EXPECT_TRUE(server.try_tag_probe(count));
}

TEST_F(OverUcx, CancelledSendHoldsUpNoClose) {
  const Buffer data = pattern(large);
  auto send = client.start(to_server.tag_send(1, data));
  server.await(server.tag_probe(1));
  send.cancel();
  EXPECT_EQ(client.outcome(to_server.flush()), success);
  EXPECT_EQ(client.outcome(to_server.close()), success);
}

TEST_F(OverUcx, BrokenStreamEndsTheConnection) {
  const Buffer data = pattern(32 * mib);
  server.paused = true;
  auto send = client.start(to_server.stream_send(data));
  ASSERT_TRUE(send.waits());
  send.cancel();
  server.paused = false;
  EXPECT_TRUE(says(client.outcome(to_server.flush()), Errc::closed, "part-way"));
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
}

TEST_F(OverUcx, BatchesAreCheckedOnThisSideAndThenMoved) {
  const RemoteMemory memory = open(kib);
  const Buffer data = pattern(20);
  std::array<Piece, 2> pieces{{{500, Bytes(data).first(10)}, {kib - 9, Bytes(data).last(10)}}};
  EXPECT_EQ(client.outcome(to_server.write(memory, pieces)), Errc::access_denied);
  EXPECT_TRUE(is_blank(exported));
  pieces[1].offset = 0;
  client.await(to_server.write(memory, pieces));
  Buffer back(20);
  const std::array<MutablePiece, 2> targets{
      {{500, MutableBytes(back).first(10)}, {0, MutableBytes(back).last(10)}}};
  client.await(to_server.read(memory, targets));
  EXPECT_TRUE(same(back, data));
}

TEST_F(OverUcx, PayloadMayBeDeclinedAndAnyIdArrivesBeforeItIsAwaited) {
  const Buffer data = pattern(large);
  auto send = client.start(to_server.am_send(UINT16_MAX, Bytes(data).first(9), data));
  EXPECT_TRUE(send.waits());
  ActiveMessage message = server.await(server.am_recv(UINT16_MAX));
  EXPECT_TRUE(same(message.header(), Bytes(data).first(9)));
  EXPECT_FALSE(message.payload());
  message.decline();
  EXPECT_EQ(send.outcome(), success);
}

TEST_F(OverUcx, SenderThatThisSideHasNotConnectedToHasNoName) {
  Node stranger;
  Endpoint way = stranger.await(stranger.connect(server.ucx_address()));
  stranger.await(way.am_send(1, pattern(4)));
  const ActiveMessage message = server.await(server.am_recv(1));
  EXPECT_EQ(message.sender(), PeerId::none);
  EXPECT_TRUE(says(stranger.outcome(way.am_recv(1)), Errc::unsupported, "ask the worker"));
  EXPECT_TRUE(says(server.outcome(message.reply(1, {})), Errc::unsupported, "UCX"));
}

TEST_F(OverUcx, WhatUcxCannotDoIsRefused) {
  Buffer buffer(8);
  const auto is_refused = [](const Outcome& outcome) {
    return says(outcome, Errc::unsupported, "UCX");
  };
  EXPECT_TRUE(is_refused(client.outcome(to_server.tag_recv(1, buffer))));
  EXPECT_TRUE(is_refused(client.outcome(to_server.tag_probe(1))));
  EXPECT_TRUE(is_refused(client.outcome(to_server.stream_shutdown())));
  EXPECT_TRUE(is_refused(client.outcome(to_server.write(open(8), 0, buffer, {.notify = 1}))));
  EXPECT_TRUE(is_refused(OUTCOME(server.listen("ucx://127.0.0.1:0", {.key = "secret"}))));
  EXPECT_TRUE(is_refused(OUTCOME(client.connect(listener.address(), {.key = "secret"}))));
  EXPECT_TRUE(is_refused(OUTCOME(server.listen("ucx://0.0.0.0:0"))));
  EXPECT_TRUE(is_refused(client.outcome(to_server.call(1, {}))));
  EXPECT_TRUE(is_refused(OUTCOME(to_server.tag_discard(1))));
  Exposed lent(client, Route(), small);
  EXPECT_TRUE(is_refused(OUTCOME(lent.grant.lease(to_server, ByteRange(), Access::read))));
  const Exposed granted(server, Route(), small);
  EXPECT_TRUE(says(OUTCOME(to_server.import(granted.grant.descriptor())), Errc::invalid_argument,
                   "UcxKey"));
  EXPECT_TRUE(says(OUTCOME(server.export_to_ucx(server.context().register_read_only(buffer))),
                   Errc::invalid_argument, "read-only"));
  ProtectionDomain domain(client);
  EXPECT_TRUE(says(OUTCOME(QueuePair(domain).connect(listener.address())), Errc::invalid_argument,
                   "no queue pairs"));
  EXPECT_TRUE(delivers(client, to_server, server));
}

TEST_F(OverUcx, FailedCallsSayWhy) {
  auto call = client.start(client.connect(listener.address()));
  ConnectionRequest request = server.await(listener.next_request());
  EXPECT_EQ(request.remote_address().host(), "127.0.0.1");
  request.reject();
  EXPECT_EQ(call.outcome(), Errc::rejected);

  const SocketAddress address = listener.address();
  EXPECT_EQ(OUTCOME(client.listen(address)), std::errc::address_in_use);
  auto late = client.start(client.connect(address));
  request = server.await(listener.next_request());
  listener = Listener();
  EXPECT_EQ(server.outcome(request.accept()), Errc::closed);
  EXPECT_TRUE(is_one_of(late.outcome(), {Errc::rejected, Errc::unreachable}));
  EXPECT_TRUE(says(client.outcome(client.connect(address)), Errc::unreachable, "ucx://"));
}

TEST_F(OverUcx, CloseDeliversWhatWasSentAndThePeerIsToldOfIt) {
  const Buffer data = pattern(small);
  client.await(to_server.tag_send(1, data));
  server.await(server.tag_probe(1));
  EXPECT_EQ(client.outcome(to_server.close()), success);
  EXPECT_TRUE(says(server.outcome(to_client.until_closed()), Errc::peer_lost, "closed or died"));
  Buffer buffer(small);
  server.await(server.tag_recv(1, buffer));
  EXPECT_TRUE(same(buffer, data));
}

TEST_F(OverUcx, StoppedWorkerFailsItsOperationsAndCanSpeakAgain) {
  const Buffer data = pattern(large);
  const RemoteMemory memory = open(large);
  auto send = client.start(to_server.tag_send(1, data));
  auto active = client.start(to_server.am_send(1, {}, data));
  server.await(server.tag_probe(1));
  auto write = client.start(to_server.write(memory, 0, data));
  client.stop();
  EXPECT_EQ(send.outcome(), Errc::closed);
  EXPECT_EQ(active.outcome(), Errc::closed);
  EXPECT_EQ(write.outcome(), Errc::closed);
  EXPECT_EQ(OUTCOME(client.ucx_address()), Errc::closed);
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
  client.await(client.until_state(WorkerState::idle));
  client.Worker::start();
  auto call = client.start(client.connect(listener.address()));
  to_client = server.await(listener.accept());
  to_server = call.get();
  EXPECT_TRUE(delivers(client, to_server, server, large));
}

TEST(UcxExports, AreServedWhileTheirOwnerDoesNotPoll) {
  Node client;
  Node server(ContextOptions(), {}, Helped::by_agent);
  Region region = server.context().allocate(large);
  const Bytes bytes = region.bytes();
  const UcxKey key = server.export_to_ucx(std::move(region));
  const UcxAddress address = server.ucx_address();
  server.paused = true;
  Endpoint owner = client.await(client.connect(address));
  const Buffer data = pattern(large);
  client.await(owner.write(owner.import(key), 0, data));
  server.paused = false;
  settle();
  EXPECT_TRUE(same(bytes, data));
}

}  // namespace
}  // namespace verbline::test
