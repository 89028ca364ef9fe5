#include <random>
#include <thread>

#include "layers.hpp"

// Grants of many regions, and prepared batches.

namespace verbline::test {
namespace {

using ManyRegions = PairTest;
ON_ROUTES(ManyRegions, memory_routes());

TEST_P(ManyRegions, OneBatchAndOneNoticeSpanHundreds) {
  constexpr std::size_t page = 4 * kib;
  Layers layers(server, route(), std::vector<std::size_t>(300, 4 * page));
  const RemoteMemory memory = to_server.import(layers.grant.descriptor());
  EXPECT_EQ(memory.size(), layers.size);

  const Buffer data = pattern(300 * page);
  Buffer copy = blank(data.size());
  std::vector<ByteRange> ranges;
  std::vector<Piece> sources;
  std::vector<MutablePiece> targets;
  for (std::size_t index = 0; index < 300; ++index) {
    ranges.push_back({((index * 7 % 300 * 4) + (index % 4)) * page, page});
    sources.push_back({ranges.back().offset, Bytes(data).subspan(index * page, page)});
    targets.push_back({ranges.back().offset, MutableBytes(copy).subspan(index * page, page)});
  }
  client.await(to_server.write(memory, sources, {.notify = 5}));
  EXPECT_EQ(memory.path(), route().path());
  EXPECT_EQ(server.await(layers.grant.next_notice()), (Notice{to_client.id(), 5, data.size()}));
  EXPECT_TRUE(same(layers.contents(), scattered(layers.size, ranges, data)));
  client.await(to_server.read(memory, targets));
  EXPECT_TRUE(same(copy, data));
}

TEST_P(ManyRegions, PieceMaySpanRegionsOfAnySize) {
  Layers layers(server, route(), {1, 7, 300 * kib, 1, 4097, mib + 3, 9});
  const RemoteMemory memory = to_server.import(layers.grant.descriptor());
  std::mt19937_64 random(test_seed());
  Buffer model = blank(layers.size);
  for (std::uint64_t round = 0; round < 24; ++round) {
    const std::size_t offset = round < 4 ? round : random() % layers.size;
    const std::size_t size = round < 4 ? layers.size - offset : random() % (layers.size - offset);
    const Buffer data = pattern(size, round);
    client.await(to_server.write(memory, offset, data));
    std::ranges::copy(data, model.data() + offset);
    ASSERT_TRUE(same(layers.contents(), model));
    Buffer copy = blank(size);
    client.await(to_server.read(memory, offset, copy));
    ASSERT_TRUE(same(copy, data));
  }
  EXPECT_EQ(client.outcome(to_server.write(memory, 1, model)), Errc::access_denied);
}

TEST_P(ManyRegions, ReadOfMoreTinyRegionsThanAFrameHasPartsIsWhole) {
  Layers layers(server, route(), std::vector<std::size_t>(600, 3));
  const Buffer data = pattern(layers.size);
  layers.fill(data);
  Buffer copy = blank(layers.size);
  client.await(to_server.read(to_server.import(layers.grant.descriptor()), 0, copy));
  EXPECT_TRUE(same(copy, data));
}

TEST_P(ManyRegions, MayMixAllocatedAndRegisteredMemory) {
  Buffer own = blank(64 * kib);
  std::vector<Region> regions;
  regions.push_back(server.context().allocate(own.size()));
  regions.push_back(server.context().register_memory(own));
  const Grant grant = server.grant(regions, Access::write);
  const RemoteMemory memory = to_server.import(grant.descriptor());
  const Buffer data = pattern(2 * own.size());
  client.await(to_server.write(memory, 0, data));
  EXPECT_TRUE(same(regions[0].bytes(), Bytes(data).first(own.size())));
  EXPECT_TRUE(same(own, Bytes(data).last(own.size())));
  EXPECT_NE(memory.path(), AccessPath::mapped);
}

TEST_P(ManyRegions, AtomicsReachEachRegion) {
  Layers layers(server, route(), {8, 64, 16}, Access::write | Access::atomic);
  layers.fill(Buffer(layers.size));
  const RemoteMemory memory = to_server.import(layers.grant.descriptor());
  std::array<std::uint64_t, 11> expected{};
  for (std::uint64_t word = 0; word < expected.size(); ++word) {
    EXPECT_EQ(client.await(to_server.fetch_add(memory, 8 * word, word + 1)), 0U);
    EXPECT_EQ(client.await(to_server.compare_swap(memory, 8 * word, word + 1, 100 + word)),
              word + 1);
    expected.at(word) = 100 + word;
  }
  EXPECT_TRUE(same(layers.contents(), bytes_of(expected)));
}

TEST_P(ManyRegions, DestroyingOneRegionOnAnotherThreadRevokesTheGrant) {
  Layers layers(server, route(), {kib, kib, kib});
  const RemoteMemory memory = to_server.import(layers.grant.descriptor());
  const Buffer data = pattern(small);
  client.await(to_server.write(memory, 2 * kib, data));
  auto notice = server.start(layers.grant.next_notice());
  std::jthread([&] { layers.regions[1] = Region(); }).join();
  EXPECT_EQ(client.outcome(to_server.write(memory, 0, data)), Errc::access_denied);
  EXPECT_TRUE(is_blank(layers.regions[0].bytes()));
  EXPECT_EQ(notice.outcome(), Errc::revoked);
}

TEST_P(ManyRegions, RevokeDuringTheImportFailsTheTransfer) {
  for (const int moment : {0, 1, 2, 3, 4, 6}) {
    Layers layers(server, route(), std::vector<std::size_t>(200, 64));
    const Buffer data = pattern(layers.size);
    const RemoteMemory memory = to_server.import(layers.grant.descriptor());
    auto write = client.start(to_server.write(memory, 0, data));
    step(moment);
    layers.grant = Grant();
    const Buffer at_revoke = layers.contents();
    EXPECT_TRUE(is_one_of(write.outcome(), {success, Errc::access_denied}));
    EXPECT_TRUE(same(layers.contents(), at_revoke));
  }
  EXPECT_TRUE(works());
}

TEST(RegionList, IsRefusedWithTheCause) {
  Node node;
  const auto refusal = [&](const std::vector<Region>& regions, Access access, GrantOptions how) {
    return OUTCOME(node.grant(regions, access, how));
  };
  std::vector<Region> regions;
  EXPECT_TRUE(says(refusal(regions, Access::read, {}), Errc::invalid_argument, "0 regions"));
  regions.push_back(node.context().allocate(12));
  regions.push_back(node.context().allocate(8));
  EXPECT_TRUE(says(refusal(regions, Access::atomic, {}), Errc::invalid_argument, "one is at 12"));
  EXPECT_TRUE(says(refusal(regions, Access::read, {.offset = 1}), Errc::invalid_argument, "lease"));
  const Buffer constant(8);
  regions.push_back(node.context().register_read_only(constant));
  EXPECT_TRUE(says(refusal(regions, Access::write, {}), Errc::invalid_argument, "read-only"));
  regions.emplace_back();
  EXPECT_TRUE(says(refusal(regions, Access::read, {}), Errc::invalid_argument, "region 3 of"));
  regions.resize(max_grant_regions + 1);
  EXPECT_TRUE(says(refusal(regions, Access::read, {}), Errc::invalid_argument, "1 to 4096"));
}

class PreparedBatches : public PairTest {
 protected:
  static constexpr std::size_t count = 100'000;
  static constexpr std::size_t piece = 16;

  PreparedBatches() {
    std::vector<MutablePiece> pieces;
    pieces.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
      pieces.push_back({index * piece, part(local, index)});
    }
    batch = PreparedBatch(pieces);
  }

  static MutableBytes part(MutableBytes all, std::size_t index) {
    return all.subspan(index * piece, piece);
  }

  Buffer local = pattern(count * piece);
  Layers layers{server, route(), std::vector<std::size_t>(10, count* piece / 10)};
  RemoteMemory memory = to_server.import(layers.grant.descriptor());
  PreparedBatch batch;
};
ON_ROUTES(PreparedBatches, memory_routes());

TEST_P(PreparedBatches, MoveOnlyTheSelectedPieces) {
  const std::vector<std::uint32_t> indices{99'999, 0, 50'000, 7};
  client.await(to_server.write(memory, batch.select(indices), {.notify = 1}));
  EXPECT_EQ(server.await(layers.grant.next_notice()).length, indices.size() * piece);
  Buffer expected = blank(layers.size);
  for (const std::uint32_t index : indices) {
    std::ranges::copy(part(local, index), part(expected, index).begin());
  }
  EXPECT_TRUE(same(layers.contents(), expected));

  const std::vector<std::uint32_t> into{1, 2, 3, 4};
  Buffer after = local;
  for (std::size_t each = 0; each < into.size(); ++each) {
    std::ranges::copy(part(expected, indices[each]), part(after, into[each]).begin());
  }
  client.await(to_server.read(memory, batch.select(into, indices)));
  EXPECT_TRUE(same(local, after));
  EXPECT_EQ(client.outcome(to_server.write(memory, batch.select({}))), success);
}

TEST_P(PreparedBatches, RefuseABadSelectionBeforeAnyByteMoves) {
  const std::vector<std::uint32_t> good{1, 2};
  const std::vector<std::uint32_t> bad{1, count};
  EXPECT_TRUE(says(client.outcome(to_server.write(memory, batch.select(bad, good))),
                   Errc::invalid_argument, "100000 is not in the batch of 100000 buffers"));
  EXPECT_TRUE(says(client.outcome(to_server.write(memory, batch.select(good, bad))),
                   Errc::invalid_argument, "offsets"));
  EXPECT_TRUE(says(OUTCOME(batch.select(good, {})), Errc::invalid_argument, "2 indices"));
  const PreparedBatch empty;
  EXPECT_EQ(OUTCOME(empty.select(good)), Errc::invalid_argument);

  const std::vector<Bytes> buffers(3, part(local, 0));
  const std::vector<std::uint64_t> offsets{0, 0, layers.size};
  const PreparedBatch constant(buffers, offsets);
  EXPECT_TRUE(says(client.outcome(to_server.read(memory, constant.select(good))),
                   Errc::invalid_argument, "read-only"));
  EXPECT_EQ(client.outcome(to_server.write(memory, constant.select(good))), Errc::access_denied);
  EXPECT_TRUE(is_blank(layers.contents()));
}

}  // namespace
}  // namespace verbline::test
