#include <vector>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

using Tags = PairTest;
ON_ROUTES(Tags, routes());

TEST_P(Tags, ReceiveGivesTagLengthAndSender) {
  const Buffer sent = pattern(10);
  Buffer received = blank(4 * kib);
  auto receive = server.start(server.tag_recv(7, received));
  client.await(to_server.tag_send(7, sent));
  EXPECT_EQ(receive.get(), (TagInfo{7, 10, to_client.id()}));
  EXPECT_TRUE(same(Bytes(received).first(10), sent));
  EXPECT_TRUE(is_blank(Bytes(received).subspan(10)));
}

TEST_P(Tags, EverySizeArrivesWhenItsReceiveIsPostedFirst) {
  for (const std::size_t size : telling_sizes(client.context())) {
    ASSERT_TRUE(delivers(client, to_server, server, size));
    ASSERT_TRUE(delivers(server, to_client, client, size));
  }
}

TEST_P(Tags, EverySizeArrivesWhenItsReceiveIsPostedLast) {
  for (const std::size_t size : telling_sizes(client.context())) {
    const Buffer sent = pattern(size, size);
    Buffer received = blank(size + 8);
    auto send = client.start(to_server.tag_send(1, sent));
    ASSERT_EQ(server.await(server.tag_probe(1)).length, size);
    ASSERT_EQ(server.await(server.tag_recv(1, received)).length, size);
    ASSERT_EQ(send.outcome(), success);
    ASSERT_TRUE(same(Bytes(received).first(size), sent));
    ASSERT_TRUE(is_blank(Bytes(received).subspan(size)));
  }
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Tags, EveryShortLengthArrives) {
  for (std::size_t size = 0; size < 300; ++size) {
    ASSERT_TRUE(delivers(client, to_server, server, size));
  }
}

TEST_P(Tags, AllocatedMemoryServesAsEitherBuffer) {
  const Region source = client.context().allocate(large + 3);
  const Region target = server.context().allocate(large + 5);
  fill_pattern(source.bytes());
  auto send = client.start(to_server.tag_send(1, source.bytes().subspan(3)));
  server.await(server.tag_recv(1, target.bytes().subspan(5)));
  EXPECT_EQ(send.outcome(), success);
  EXPECT_TRUE(same(target.bytes().subspan(5), source.bytes().subspan(3)));
}

TEST_P(Tags, EachOfTheSixtyFourBitsTellsTagsApart) {
  auto zero = server.start(server.tag_recv(0, MutableBytes()));
  for (Tag tag = 1; tag != 0; tag <<= 1U) {
    client.await(to_server.tag_send(tag, Bytes()));
  }
  for (Tag tag = Tag{1} << 63U; tag != 0; tag >>= 1U) {
    EXPECT_EQ(server.await(server.tag_recv(tag, MutableBytes())).tag, tag);
  }
  EXPECT_TRUE(zero.waits());
}

TEST_P(Tags, MaskedReceiveTakesTheOldestThatFitsAndGivesItsWholeTag) {
  for (const Tag tag : {0x1201U, 0x3402U, 0x3403U}) {
    client.await(to_server.tag_send(tag, Bytes()));
  }
  client.await(to_server.flush());
  EXPECT_EQ(server.await(server.tag_recv(0x34ff, TagMask{0xff00}, MutableBytes())).tag, 0x3402U);
  EXPECT_EQ(server.await(server.tag_recv(99, TagMask::any, MutableBytes())).tag, 0x1201U);
  EXPECT_EQ(server.await(server.tag_recv(99, TagMask::any, MutableBytes())).tag, 0x3403U);
}

TEST_P(Tags, TheReceiveThatStartedFirstWinsWhateverItsMask) {
  Buffer buffer(8);
  std::vector<Pending<TagInfo>> receives;
  receives.push_back(server.start(server.tag_recv(5, TagMask{0xf}, buffer)));
  receives.push_back(server.start(server.tag_recv(5, buffer)));
  receives.push_back(server.start(to_client.tag_recv(5, buffer)));
  receives.push_back(server.start(server.tag_recv(0, TagMask::any, buffer)));
  receives.push_back(server.start(server.tag_recv(5, buffer)));
  for (std::size_t index = 0; index < receives.size(); ++index) {
    client.await(to_server.tag_send(5, Bytes(pattern(index))));
    EXPECT_EQ(receives[index].get().length, index);
  }
}

TEST_P(Tags, MessagesOfMixedSizesAreMatchedInTheOrderOfTheirSends) {
  const Buffer data = pattern(large);
  const std::vector<std::size_t> sizes{large, 1, 200 * kib, 0, 20 * kib, large - 1, 5000, 8};
  std::vector<Pending<void>> sends;
  sends.reserve(sizes.size());
  for (const std::size_t size : sizes) {
    sends.push_back(client.start(to_server.tag_send(1, Bytes(data).first(size))));
  }
  Buffer received(large);
  for (const std::size_t size : sizes) {
    EXPECT_EQ(server.await(server.tag_recv(1, received)).length, size);
  }
  for (auto& send : sends) {
    EXPECT_EQ(send.outcome(), success);
  }
}

TEST_P(Tags, UnwantedLargeMessageDoesNotHoldUpThoseBehindIt) {
  const Buffer data = pattern(large);
  Buffer received(small);
  auto first = client.start(to_server.tag_send(1, Bytes(data).first(1)));
  auto unwanted = client.start(to_server.tag_send(2, data));
  auto second = client.start(to_server.tag_send(1, Bytes(data).first(2)));
  EXPECT_EQ(server.await(server.tag_recv(1, received)).length, 1U);
  EXPECT_EQ(server.await(server.tag_recv(1, received)).length, 2U);
  EXPECT_TRUE(unwanted.waits());
}

TEST_P(Tags, LargeMessagesMayBeReceivedTogetherAndInAnyOrder) {
  constexpr std::size_t count = 8;
  std::vector<Buffer> sent;
  std::vector<Buffer> received(count, blank(large));
  std::vector<TagSend> sends;
  std::vector<TagReceive> receives;
  for (Tag tag = 0; tag < count; ++tag) {
    sends.push_back(to_server.tag_send(tag, sent.emplace_back(pattern(large, tag))));
    receives.push_back(server.tag_recv(count - 1 - tag, received[count - 1 - tag]));
  }
  auto sending = client.start(when_all(std::move(sends)));
  server.await(server.tag_probe(count - 1));
  server.await(when_all(std::move(receives)));
  EXPECT_EQ(sending.outcome(), success);
  for (std::size_t index = 0; index < count; ++index) {
    EXPECT_TRUE(same(received[index], sent[index]));
  }
}

TEST_P(Tags, VectoredBuffersMayBeCutDifferentlyOnEachSide) {
  for (const std::size_t size : telling_sizes(client.context())) {
    const Buffer sent = pattern(size, size);
    Buffer received = blank(size + 8);
    const auto sources = split(sent, (size / 7) + 1);
    const auto targets = split_mutable(received, (size / 11) + 1);
    auto send = client.start(to_server.tag_send(1, sources));
    if (size % 2 == 0) {
      server.await(server.tag_probe(1));
    }
    ASSERT_EQ(server.await(server.tag_recv(1, targets)).length, size);
    ASSERT_EQ(send.outcome(), success);
    ASSERT_TRUE(same(Bytes(received).first(size), sent));
    ASSERT_TRUE(is_blank(Bytes(received).subspan(size)));
  }
}

TEST_P(Tags, ListsMayHoldMoreBuffersThanOneSystemCallTakes) {
  const Buffer sent = pattern(large);
  for (const auto& [source_part, target_part] :
       {std::pair{small, large}, std::pair{large, small}, std::pair{small, small + 9}}) {
    Buffer received = blank(large);
    const auto sources = split(sent, source_part);
    const auto targets = split_mutable(received, target_part);
    auto send = client.start(to_server.tag_send(1, sources));
    server.await(server.tag_recv(1, targets));
    EXPECT_EQ(send.outcome(), success);
    EXPECT_TRUE(same(received, sent));
  }
}

TEST_P(Tags, EmptyListIsAnEmptyMessage) {
  client.await(to_server.tag_send(1, std::span<const Bytes>()));
  client.await(to_server.flush());
  EXPECT_EQ(server.await(server.tag_recv(1, std::span<const MutableBytes>())).length, 0U);
  EXPECT_FALSE(server.try_tag_probe(0, TagMask::any));
}

TEST_P(Tags, ShortSendNeedsNoMoreProgressFromItsSender) {
  Buffer buffer = pattern(small);
  server.paused = true;
  client.await(to_server.tag_send(1, buffer));
  fill_blank(buffer);
  client.paused = true;
  server.paused = false;
  server.await(server.tag_recv(1, buffer));
  EXPECT_TRUE(same(buffer, pattern(small)));
}

TEST_P(Tags, SyncSendEndsOnlyOnceAReceiveHasMatched) {
  for (const std::size_t size : {std::size_t{0}, small, 20 * kib, large}) {
    const Buffer sent = pattern(size);
    const auto parts = split(sent, 1000);
    Buffer received(size);
    auto send = client.start(size == small ? to_server.tag_send_sync(1, sent)
                                           : to_server.tag_send_sync(1, parts));
    server.await(server.tag_probe(1));
    EXPECT_TRUE(send.waits());
    server.await(server.tag_recv(1, received));
    EXPECT_EQ(send.outcome(), success);
    EXPECT_TRUE(same(received, sent));
  }
}

TEST_P(Tags, SyncSendFindsAReceiveThatIsAlreadyPosted) {
  auto receive = server.start(server.tag_recv(1, MutableBytes()));
  EXPECT_EQ(client.outcome(to_server.tag_send_sync(1, Bytes())), success);
  EXPECT_EQ(receive.outcome(), success);
}

TEST_P(Tags, ProbeDescribesAMessageWithoutConsumingIt) {
  EXPECT_FALSE(server.try_tag_probe(0, TagMask::any));
  auto probe = server.start(server.tag_probe(0x10, TagMask{0xf0}));
  auto tied = server.start(to_client.tag_probe(0x12));
  client.await(to_server.tag_send(0x22, Bytes()));
  EXPECT_TRUE(probe.waits());

  Buffer buffer = pattern(small);
  client.await(to_server.tag_send(0x12, buffer));
  const TagInfo expected{0x12, small, to_client.id()};
  EXPECT_EQ(probe.get(), expected);
  EXPECT_EQ(tied.get(), expected);
  EXPECT_EQ(server.try_tag_probe(0x12), expected);
  EXPECT_EQ(server.await(server.endpoint(expected.sender).tag_recv(0x12, buffer)), expected);
  EXPECT_FALSE(server.try_tag_probe(0x12));
}

TEST_P(Tags, ProbeDoesNotSeeAMessageThatAPostedReceiveTakes) {
  auto probe = server.start(server.tag_probe(1));
  auto receive = server.start(server.tag_recv(1, MutableBytes()));
  client.await(to_server.tag_send(1, Bytes()));
  EXPECT_EQ(receive.outcome(), success);
  EXPECT_TRUE(probe.waits());
}

TEST_P(Tags, TruncationGivesTheRealLengthConsumesTheMessageAndSparesTheBuffer) {
  for (const std::size_t size : telling_sizes(client.context())) {
    for (const bool posted_first : {true, false}) {
      const Buffer sent = pattern(size + 1);
      Buffer buffer = blank(size + 16);
      auto send = client.start(to_server.tag_send(1, sent));
      if (!posted_first) {
        server.await(server.tag_probe(1));
      }
      const Outcome outcome =
          server.outcome(server.tag_recv(1, MutableBytes(buffer).subspan(8, size)));
      ASSERT_TRUE(says(outcome, Errc::truncated, std::to_string(size + 1)));
      EXPECT_EQ(outcome.error->length(), size + 1);
      EXPECT_EQ(outcome.error->peer(), to_client.id());
      ASSERT_EQ(send.outcome(), success);
      ASSERT_TRUE(is_blank(buffer));
      ASSERT_FALSE(server.try_tag_probe(1));
    }
  }
  EXPECT_TRUE(works());
}

TEST_P(Tags, TruncationAtAnyMomentLeavesTheNextMessageIntact) {
  const Buffer sent = pattern(mib);
  for (const int moment : moments) {
    Buffer buffer = blank(100);
    auto send = client.start(to_server.tag_send(1, sent));
    auto next = client.start(to_server.tag_send(1, Bytes(sent).last(100)));
    step(moment);
    ASSERT_EQ(server.outcome(server.tag_recv(1, buffer)), Errc::truncated);
    server.await(server.tag_recv(1, buffer));
    ASSERT_TRUE(same(buffer, Bytes(sent).last(100)));
    ASSERT_EQ(send.outcome(), success);
    ASSERT_EQ(next.outcome(), success);
  }
}

TEST_P(Tags, TiedReceivePassesOverOtherPeers) {
  Node other(options());
  Ends ends = join(other, server);
  auto posted = server.start(to_client.tag_recv(1, MutableBytes()));
  other.await(ends.near.tag_send(1, Bytes()));
  other.await(ends.near.flush());
  EXPECT_TRUE(posted.waits());

  client.await(to_server.tag_send(1, Bytes()));
  client.await(to_server.tag_send(1, Bytes()));
  EXPECT_EQ(posted.get().sender, to_client.id());
  EXPECT_EQ(server.await(to_client.tag_probe(1)).sender, to_client.id());
  EXPECT_EQ(server.await(to_client.tag_recv(0, TagMask::any, MutableBytes())).sender,
            to_client.id());
  EXPECT_EQ(server.await(server.tag_recv(1, MutableBytes())).sender, ends.far.id());
}

TEST_P(Tags, AHundredThousandMaskedReceivesMayBePosted) {
  const std::uint64_t count = 100'000;
  std::vector<TagReceive> receives;
  std::vector<TagSend> sends;
  receives.reserve(count);
  sends.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    receives.push_back(server.tag_recv(index << 8U, TagMask{~Tag{0xff}}, MutableBytes()));
    sends.push_back(to_server.tag_send(((count - 1 - index) << 8U) | 1U, Bytes()));
  }
  auto receiving = server.start(when_all(std::move(receives)));
  client.await(when_all(std::move(sends)));
  const std::vector<TagInfo> infos = receiving.get();
  for (std::uint64_t index = 0; index < count; ++index) {
    ASSERT_EQ(infos[index].tag, (index << 8U) | 1U);
  }
}

}  // namespace
}  // namespace verbline::test
