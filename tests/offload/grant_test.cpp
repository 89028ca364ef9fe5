#include <algorithm>
#include <array>

#include "qp/offloads.hpp"
#include "support/offload_model.hpp"

// Grants of mkeys, which work on every transport.

namespace verbline::test {
namespace {

constexpr Access read_write = Access::read | Access::write;
constexpr std::size_t blocks = 8192;

/// The owner stores encrypted blocks with their fields, and its holder sees plain data.
class MkeyGrants : public OffloadTest {
 protected:
  RemoteMemory open(Access access = read_write, const GrantOptions& options = {}) {
    grant = requester.node.grant(mkey, access, options);
    endpoint = holder.await(holder.connect(grant.descriptor()));
    return endpoint.import(grant.descriptor());
  }

  Buffer secret = pattern(64, 4);
  EncryptionKey key{secret};
  model::Recipe recipe{.signature = Signature{.memory = dif},
                       .crypto = Crypto{.key = &key,
                                        .encrypt_on_tx = false,
                                        .order = SignatureOrder::after_crypto,
                                        .data_unit_size = 520},
                       .key = secret};
  Memory stored{requester.domain, blocks * 520};
  Mkey mkey = mapped(stored.local(), {.signature = recipe.signature, .crypto = recipe.crypto});
  Node& holder = responder.node;
  Grant grant;
  Endpoint endpoint;
};
ON_ROUTES(MkeyGrants, back_ends());

TEST_P(MkeyGrants, HolderSeesOnlyWireBytes) {
  const RemoteMemory memory = open();
  ASSERT_EQ(memory.size(), blocks * 512);
  const Buffer data = pattern(memory.size());
  ASSERT_EQ(holder.outcome(endpoint.write(memory, 0, data, {.notify = 6})), success);
  EXPECT_EQ(requester.node.await(grant.next_notice()).value, 6U);
  EXPECT_TRUE(same(Bytes(stored.bytes).last(4 * 520),
                   model::to_memory(recipe, Bytes(data).last(2048), data.size() - 2048).bytes));
  Buffer back = blank(data.size());
  ASSERT_EQ(holder.outcome(endpoint.read(memory, 0, back)), success);
  EXPECT_TRUE(same(back, data));
  EXPECT_EQ(mkey.take_error(), std::nullopt);
  EXPECT_EQ(memory.path(), AccessPath::framed);

  stored.bytes[(5000 * 520) + 17] ^= std::byte{4};
  EXPECT_EQ(holder.outcome(endpoint.read(memory, 0, back)), Errc::bad_signature);
  EXPECT_EQ(mkey.take_error().value().block, 5000U);
}

TEST_P(MkeyGrants, EveryReadOfADamagedBlockFailsAndGivesNoNotice) {
  constexpr std::size_t count = 600;
  const RemoteMemory memory = open();
  const Buffer data = pattern(count * 512);
  ASSERT_EQ(holder.outcome(endpoint.write(memory, 0, data)), success);
  Buffer back(data.size());
  const std::array batch{MutablePiece{0, MutableBytes(back).first(512)},
                         MutablePiece{512, MutableBytes(back).subspan(512)}};
  // In the first block, across two pieces, and in the very last field.
  for (const std::size_t place : {std::size_t{0}, 8 * kib, (count * 520) - 1}) {
    SCOPED_TRACE(place);
    stored.bytes[place] ^= std::byte{1};
    EXPECT_TRUE(says(holder.outcome(endpoint.read(memory, 0, back, {.notify = 1})),
                     Errc::bad_signature, "signature check"));
    EXPECT_EQ(holder.outcome(endpoint.read(memory, batch)), Errc::bad_signature);
    EXPECT_EQ(holder.outcome(endpoint.read(memory, 100 * 512, MutableBytes(back).first(512))),
              success);
    stored.bytes[place] ^= std::byte{1};
    ASSERT_EQ(holder.outcome(endpoint.read(memory, batch)), success);
    EXPECT_TRUE(same(back, data));
  }
  EXPECT_FALSE(grant.try_next_notice());
}

TEST_P(MkeyGrants, WriteOfADamagedBlockFailsGivesNoNoticeAndDoesNotStoreTheBlock) {
  constexpr std::size_t count = 600;
  const model::Recipe checks{.signature = Signature{.wire = dif}};
  mkey = mapped(stored.local(), {.signature = checks.signature});
  const RemoteMemory memory = open();
  const Buffer data = pattern(count * 512);
  Buffer wire = model::to_wire(checks, data, 0, count * 520).bytes;
  const std::array batch{Piece{0, Bytes(wire).first(520)}, Piece{520, Bytes(wire).subspan(520)}};
  for (const std::size_t place : {std::size_t{0}, 8 * kib, wire.size() - 1}) {
    SCOPED_TRACE(place);
    wire[place] ^= std::byte{1};
    EXPECT_EQ(holder.outcome(endpoint.write(memory, 0, wire, {.notify = 1})), Errc::bad_signature);
    EXPECT_EQ(holder.outcome(endpoint.write(memory, batch, {.notify = 1})), Errc::bad_signature);
    EXPECT_TRUE(is_blank(Bytes(stored.bytes).subspan(place / 520 * 512)));
    wire[place] ^= std::byte{1};
  }
  ASSERT_EQ(holder.outcome(endpoint.write(memory, batch, {.notify = 2})), success);
  EXPECT_EQ(requester.node.await(grant.next_notice()).value, 2U);
  EXPECT_TRUE(stored.holds_only(data));
}

TEST_P(MkeyGrants, OffsetsCountFromTheGrantAndTagsFromTheMkey) {
  const RemoteMemory memory = open(read_write, {.offset = 1024, .size = 1024});
  const Buffer data = pattern(512);
  ASSERT_EQ(holder.outcome(endpoint.write(memory, 512, data)), success);
  EXPECT_EQ(holder.outcome(endpoint.write(memory, 1024, data)), Errc::access_denied);
  EXPECT_TRUE(stored.holds_only(model::to_memory(recipe, data, 1536).bytes, 3 * 520));
}

TEST_P(MkeyGrants, BatchIsTakenWholeOrNotAtAll) {
  const RemoteMemory memory = open();
  const Buffer data = pattern(3000 * 512);
  Buffer back = blank(data.size());
  std::vector<Piece> pieces;
  std::vector<MutablePiece> targets;
  for (std::size_t index = 0; index < 3000; ++index) {
    pieces.push_back({(2999 - index) * 1024, Bytes(data).subspan(index * 512, 512)});
    targets.push_back({(2999 - index) * 1024, MutableBytes(back).subspan(index * 512, 512)});
  }
  pieces.back().offset = targets.back().offset = 16;
  EXPECT_TRUE(says(holder.outcome(endpoint.write(memory, pieces, {.notify = 1})),
                   Errc::access_denied, "starts inside a block"));
  EXPECT_EQ(holder.outcome(endpoint.read(memory, targets)), Errc::access_denied);
  EXPECT_TRUE(is_blank(stored.bytes));
  EXPECT_TRUE(is_blank(back));
  EXPECT_FALSE(grant.try_next_notice());

  pieces.back().offset = targets.back().offset = 0;
  ASSERT_EQ(holder.outcome(endpoint.write(memory, pieces)), success);
  ASSERT_EQ(holder.outcome(endpoint.read(memory, targets)), success);
  EXPECT_TRUE(same(back, data));
}

TEST_P(MkeyGrants, RefusedTransferGivesNoNoticeAndTheEndpointGoesOn) {
  const RemoteMemory memory = open();
  Buffer data = pattern(large + 8);
  auto refused = holder.start(endpoint.write(memory, 0, data, {.notify = 1}));
  auto unread = holder.start(endpoint.read(memory, 8, MutableBytes(data).first(512)));
  auto good = holder.start(endpoint.write(memory, 0, Bytes(data).first(512), {.notify = 2}));
  EXPECT_TRUE(says(refused.outcome(), Errc::access_denied, "multiple of 16"));
  EXPECT_EQ(unread.outcome(), Errc::access_denied);
  EXPECT_EQ(good.outcome(), success);
  EXPECT_EQ(requester.node.await(grant.next_notice()).value, 2U);
  EXPECT_TRUE(stored.holds_only(model::to_memory(recipe, Bytes(data).first(512), 0).bytes));
}

TEST_P(MkeyGrants, FollowsItsMkeyAndEndsWithIt) {
  const RemoteMemory memory = open();
  const Buffer data = pattern(512);
  ASSERT_EQ(configure(mkey, {.access = MemoryAccess::remote_read}), success);
  EXPECT_TRUE(says(holder.outcome(endpoint.write(memory, 0, data)), Errc::access_denied, "access"));
  ASSERT_EQ(requester.run(WorkRequest::local_invalidate(mkey.key())), success);
  Buffer back = blank(512);
  EXPECT_TRUE(says(holder.outcome(endpoint.read(memory, 0, back)), Errc::access_denied, "layout"));
  mkey = Mkey();
  EXPECT_TRUE(says(holder.outcome(endpoint.read(memory, 0, back)), Errc::access_denied, "revoked"));
  EXPECT_TRUE(is_blank(back));
  EXPECT_TRUE(is_blank(stored.bytes));
}

TEST_P(MkeyGrants, EmptyConfigurationDisturbsNoTransfer) {
  const RemoteMemory memory = open();
  const Buffer data = pattern(blocks * 512);
  for (const int moment : {2, 3, 5}) {
    auto write = holder.start(endpoint.write(memory, 0, data));
    step(moment);
    ASSERT_EQ(configure(mkey, {}), success);
    EXPECT_EQ(write.outcome(), success) << moment;
  }
}

TEST_P(MkeyGrants, NoByteLandsAfterARevokeOrACancel) {
  const Buffer data = pattern(blocks * 512);
  for (const int moment : {0, 2, 3, 5, 9, 30}) {
    SCOPED_TRACE(moment);
    const RemoteMemory memory = open();
    auto cancelled = holder.start(endpoint.write(memory, 0, data));
    step(moment);
    cancelled.cancel();
    ASSERT_EQ(holder.outcome(endpoint.write(memory, 0, Bytes(data).last(512))), success);
    EXPECT_TRUE(
        same(stored.part(0, 520), model::to_memory(recipe, Bytes(data).last(512), 0).bytes));

    auto write = holder.start(endpoint.write(memory, 0, data));
    step(moment);
    requester.node.await(grant.revoke());
    fill_blank(stored.bytes);
    EXPECT_TRUE(is_one_of(write.outcome(), {success, Errc::access_denied}));
    EXPECT_TRUE(is_blank(stored.bytes));
  }
}

TEST_P(MkeyGrants, AtomicsNeedAWordThatIsNotTransformed) {
  EXPECT_TRUE(says(OUTCOME(open(Access::atomic)), Errc::invalid_argument, "atomic"));
  mkey = Mkey(requester.domain);
  const std::array list{source.local(64, 12), source.local(4, 12)};
  ASSERT_EQ(configure(mkey, {.access = mkey_rights, .list = list}), success);
  set_word(source.bytes, 8, 40);
  const RemoteMemory memory = open(Access::atomic);
  EXPECT_EQ(holder.await(endpoint.fetch_add(memory, 16, 2)), 40U);
  EXPECT_EQ(word_at(source.bytes, 8), 42U);
  EXPECT_TRUE(says(holder.outcome(endpoint.fetch_add(memory, 8, 2)), Errc::access_denied, "split"));
}

TEST_P(MkeyGrants, GivesNoMoreThanItsMkeyHas) {
  EXPECT_TRUE(says(OUTCOME(open(read_write, {.size = (blocks * 512) + 1})), Errc::invalid_argument,
                   "outside the mkey"));
  EXPECT_TRUE(says(OUTCOME(holder.grant(mkey, Access::read)), Errc::invalid_argument, "another"));
  ASSERT_EQ(configure(mkey, {.access = MemoryAccess::remote_read}), success);
  EXPECT_TRUE(says(OUTCOME(open()), Errc::invalid_argument, "remote rights"));
  mkey = Mkey(requester.domain);
  EXPECT_TRUE(says(OUTCOME(open()), Errc::invalid_argument, "no layout"));
}

}  // namespace
}  // namespace verbline::test
