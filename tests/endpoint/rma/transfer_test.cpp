#include <algorithm>
#include <limits>
#include <vector>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

/// The client has imported a grant of the server's.
class Transfers : public PairTest {
 protected:
  static constexpr std::size_t size = 8 * mib;

  Exposed target{server, route(), size};
  RemoteMemory memory = to_server.import(target.grant.descriptor());
};
ON_ROUTES(Transfers, memory_routes());

/// `count` pieces of `length` bytes, which lie in a row in `local` and shuffled in the grant, each
/// followed by a gap of one byte.
template <class P>
std::vector<P> scatter(Buffer& local, std::size_t count, std::size_t length) {
  constexpr std::size_t prime = 7919;
  std::vector<P> pieces(count);
  for (std::size_t index = 0; index < count; ++index) {
    pieces[index] = {(index * prime % count) * (length + 1), {&local[index * length], length}};
  }
  return pieces;
}

TEST_P(Transfers, TakeTheFastestPathThatTheMemoryAllows) {
  EXPECT_EQ(memory.size(), size);
  EXPECT_EQ(memory.access(), Access::read | Access::write);
  client.await(to_server.write(memory, 0, pattern(1)));
  EXPECT_EQ(memory.path(), route().path());
}

TEST_P(Transfers, WriteOfEverySizeIsInPlaceWhenItEnds) {
  for (const std::size_t length : telling_sizes(client.context())) {
    const Buffer data = pattern(length, length);
    client.await(to_server.write(memory, 3, data));
    ASSERT_TRUE(same(target.bytes.subspan(3, length), data));
    ASSERT_TRUE(is_blank(target.bytes.first(3)));
    ASSERT_TRUE(is_blank(target.bytes.subspan(3 + length, 4 * kib)));
  }
}

TEST_P(Transfers, ReadOfEverySizeFillsExactlyItsBuffer) {
  fill_pattern(target.bytes);
  for (const std::size_t length : telling_sizes(client.context())) {
    Buffer buffer = blank(length + 8);
    client.await(to_server.read(memory, size - length, MutableBytes(buffer).first(length)));
    ASSERT_TRUE(same(Bytes(buffer).first(length), target.bytes.last(length)));
    ASSERT_TRUE(is_blank(Bytes(buffer).last(8)));
  }
}

TEST_P(Transfers, BatchesOfEveryShapeLandPieceByPiece) {
  for (const auto& [count, length] : std::vector<std::pair<std::size_t, std::size_t>>{
           {1, 1}, {100'000, 24}, {1025, 4096}, {200, 32 * kib}, {3, large + 1}}) {
    fill_blank(target.bytes);
    Buffer data = pattern(count * length);
    const auto pieces = scatter<Piece>(data, count, length);
    client.await(to_server.write(memory, pieces, {.notify = count}));
    EXPECT_EQ(server.await(target.grant.next_notice()),
              (Notice{to_client.id(), count, data.size()}));
    Buffer expected = blank(size);
    for (const Piece& piece : pieces) {
      std::copy_n(piece.data.data(), length, &expected[piece.offset]);
    }
    ASSERT_TRUE(same(target.bytes, expected));

    Buffer copy = blank(data.size());
    const auto wanted = scatter<MutablePiece>(copy, count, length);
    client.await(to_server.read(memory, wanted));
    ASSERT_TRUE(same(copy, data));
  }
}

TEST_P(Transfers, EmptyPiecesInABatchArePassedOver) {
  const Buffer data = pattern(8);
  Buffer copy = blank(8);
  const std::vector<Piece> sources{{0, {}}, {16, data}, {size, {}}};
  const std::vector<MutablePiece> targets{{size, {}}, {16, copy}, {0, {}}};
  client.await(to_server.write(memory, sources));
  client.await(to_server.read(memory, targets));
  EXPECT_TRUE(same(copy, data));
}

TEST_P(Transfers, EmptyOnesCompleteAndEachNotifiesOnce) {
  client.await(to_server.write(memory, size, Bytes(), {.notify = 0}));
  client.await(to_server.read(memory, 0, MutableBytes(), {.notify = 1}));
  client.await(to_server.write(memory, std::span<const Piece>(), {.notify = 2}));
  client.await(to_server.read(memory, std::span<const MutablePiece>(), {.notify = 3}));
  client.await(to_server.write(memory, 0, Bytes()));
  client.await(to_server.flush());
  for (std::uint64_t value = 0; value < 4; ++value) {
    EXPECT_EQ(target.grant.try_next_notice(), (Notice{to_client.id(), value, 0}));
  }
  EXPECT_FALSE(target.grant.try_next_notice());
}

Task<> write_then_send(Endpoint& peer, RemoteMemory memory, Bytes data) {
  co_await peer.write(memory, 0, data);
  co_await peer.tag_send(1, Bytes());
}

TEST_P(Transfers, NoticeNeverOvertakesItsBytes) {
  for (const std::size_t length : telling_sizes(client.context())) {
    const Buffer data = pattern(length, length);
    auto write = client.start(to_server.write(memory, 0, data, {.notify = ~length}));
    ASSERT_EQ(server.await(target.grant.next_notice()), (Notice{to_client.id(), ~length, length}));
    ASSERT_TRUE(same(target.bytes.first(length), data));
    ASSERT_EQ(write.outcome(), success);
  }
}

TEST_P(Transfers, MessageAfterAWriteFindsItsBytesInPlace) {
  for (const std::size_t length : telling_sizes(client.context())) {
    const Buffer data = pattern(length, length);
    auto both = client.start(write_then_send(to_server, memory, data));
    server.await(server.tag_recv(1, MutableBytes()));
    ASSERT_TRUE(same(target.bytes.first(length), data));
    ASSERT_EQ(both.outcome(), success);
  }
}

TEST_P(Transfers, OwnerMayOverwriteTheBytesOnceAReadsNoticeHasCome) {
  for (const std::size_t length : {small, large, size}) {
    fill_pattern(target.bytes);
    Buffer copy = blank(length);
    auto read = client.start(to_server.read(memory, 0, copy, {.notify = 1}));
    EXPECT_EQ(server.await(target.grant.next_notice()).length, length);
    fill_blank(target.bytes);
    EXPECT_EQ(read.outcome(), success);
    EXPECT_TRUE(same(copy, pattern(length)));
  }
}

TEST_P(Transfers, NoticesGoToTheirOwnGrantAndToWaitersInOrder) {
  Exposed other(server, route(), small);
  auto elsewhere = server.start(other.grant.next_notice());
  auto cancelled = server.start(target.grant.next_notice());
  auto first = server.start(target.grant.next_notice());
  auto second = server.start(target.grant.next_notice());
  cancelled.cancel();
  client.await(to_server.write(memory, 0, Bytes(), {.notify = 1}));
  client.await(to_server.write(memory, 0, Bytes(), {.notify = 2}));
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
  EXPECT_EQ(first.get().value, 1U);
  EXPECT_EQ(second.get().value, 2U);
  EXPECT_TRUE(elsewhere.waits());
}

TEST_P(Transfers, RangeOutsideTheGrantIsRefusedAndChangesNothing) {
  constexpr auto last = std::numeric_limits<std::uint64_t>::max();
  const Buffer data = pattern(size + 1);
  Buffer buffer = pattern(size + 1);
  for (const auto& [offset, length] :
       std::vector<std::pair<std::uint64_t, std::size_t>>{{size, 1},
                                                          {size - 1, 2},
                                                          {0, size + 1},
                                                          {1, size},
                                                          {size + 1, 0},
                                                          {last, 1},
                                                          {last - 7, 16},
                                                          {std::uint64_t{1} << 32U, 1}}) {
    SCOPED_TRACE(offset);
    EXPECT_TRUE(says(
        client.outcome(to_server.write(memory, offset, Bytes(data).first(length), {.notify = 1})),
        Errc::access_denied, to_server.name()));
    EXPECT_EQ(client.outcome(to_server.read(memory, offset, MutableBytes(buffer).first(length))),
              Errc::access_denied);
  }
  client.await(to_server.flush());
  EXPECT_TRUE(is_blank(target.bytes));
  EXPECT_TRUE(same(buffer, data));
  EXPECT_FALSE(target.grant.try_next_notice());
  EXPECT_EQ(client.outcome(to_server.write(memory, size - 1, Bytes(data).first(1))), success);
}

TEST_P(Transfers, OneBadPieceRefusesTheWholeBatch) {
  constexpr std::size_t count = 100'000;
  Buffer data = pattern(count * 16);
  auto sources = scatter<Piece>(data, count, 16);
  auto targets = scatter<MutablePiece>(data, count, 16);
  sources.back().offset = targets.back().offset = size - 15;
  EXPECT_EQ(client.outcome(to_server.write(memory, sources)), Errc::access_denied);
  EXPECT_EQ(client.outcome(to_server.read(memory, targets)), Errc::access_denied);
  client.await(to_server.flush());
  EXPECT_TRUE(is_blank(target.bytes));
  EXPECT_TRUE(same(data, pattern(data.size())));
}

TEST_P(Transfers, ThousandsMayBeInFlightAndARefusalFailsOnlyItsOwn) {
  constexpr std::size_t count = 4000;
  constexpr std::size_t length = kib;
  const Buffer data = pattern(count * length);
  Buffer copy = blank(data.size());
  fill_pattern(target.bytes.last(data.size()));
  std::vector<Pending<void>> transfers;
  for (std::size_t at = 0; at < data.size(); at += length) {
    transfers.push_back(client.start(to_server.write(memory, at, Bytes(data).subspan(at, length))));
    transfers.push_back(client.start(to_server.write(memory, size, Bytes(data).first(1))));
    transfers.push_back(client.start(
        to_server.read(memory, size - data.size() + at, MutableBytes(copy).subspan(at, length))));
  }
  for (std::size_t index = 0; index < transfers.size(); ++index) {
    ASSERT_EQ(transfers[index].outcome(), index % 3 == 1 ? Errc::access_denied : success);
  }
  EXPECT_TRUE(same(target.bytes.first(data.size()), data));
  EXPECT_TRUE(same(copy, data));
}

TEST_P(Transfers, BothSidesMayReadAndWriteAtOnce) {
  Exposed back(client, route(), size);
  const RemoteMemory theirs = to_client.import(back.grant.descriptor());
  constexpr std::size_t half = size / 2;
  const Buffer data = pattern(half);
  Buffer from_server = data;
  Buffer from_client = data;
  std::vector<Pending<void>> transfers;
  transfers.push_back(client.start(to_server.read(memory, half, from_server)));
  transfers.push_back(server.start(to_client.read(theirs, half, from_client)));
  transfers.push_back(client.start(to_server.write(memory, 0, data)));
  transfers.push_back(server.start(to_client.write(theirs, 0, data)));
  for (auto& transfer : transfers) {
    EXPECT_EQ(transfer.outcome(), success);
  }
  EXPECT_TRUE(same(target.bytes.first(half), data));
  EXPECT_TRUE(same(back.bytes.first(half), data));
  EXPECT_TRUE(is_blank(from_server));
  EXPECT_TRUE(is_blank(from_client));
}

TEST_P(Transfers, FlushWaitsForThoseThatStartedEarlier) {
  const Buffer data = pattern(size);
  auto write = client.start(to_server.write(memory, 0, data, {.notify = 1}));
  client.await(to_server.flush());
  EXPECT_TRUE(write.done());
  EXPECT_TRUE(same(target.bytes, data));
  EXPECT_TRUE(target.grant.try_next_notice());
}

TEST_P(Transfers, AbandonedWriteNeverReadsItsBufferAgain) {
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    // The target is blank too, so any other byte there was read after the end.
    Buffer data = blank(size);
    auto write = client.start(to_server.write(memory, 0, data));
    step(moment);
    write.destroy();
    fill_pattern(data);
    client.await(to_server.flush());
    ASSERT_TRUE(delivers(client, to_server, server));
    ASSERT_TRUE(is_blank(target.bytes));
  }
}

TEST_P(Transfers, CancelledReadNeverWritesItsBufferAgain) {
  fill_pattern(target.bytes);
  Buffer buffer(size);
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    auto read = client.start(to_server.read(memory, 0, buffer));
    step(moment);
    server.paused = true;
    read.cancel();
    ASSERT_TRUE(is_one_of(read.outcome(), {success, Errc::cancelled}));
    server.paused = false;
    fill_blank(buffer);
    Buffer next(small);
    client.await(to_server.read(memory, 5, next));
    settle();
    ASSERT_TRUE(same(next, target.bytes.subspan(5, small)));
    ASSERT_TRUE(is_blank(buffer));
  }
}

}  // namespace
}  // namespace verbline::test
