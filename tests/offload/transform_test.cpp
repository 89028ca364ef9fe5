#include "qp/offloads.hpp"

namespace verbline::test {
namespace {

testing::AssertionResult is_refused(const TransformOptions& options, std::string_view words) {
  return says(OUTCOME(Transform(options)), Errc::invalid_argument, words);
}

TEST(Transforms, GuardsOfTheDigitsAreThoseOfTheCatalogue) {
  using enum SignatureType;
  const Bytes digits = bytes_of(std::string_view("123456789"));
  EXPECT_EQ(guard_of({}, digits), 0xd0dbU);
  EXPECT_EQ(guard_of({.type = crc32, .seed = seed_of_ones(crc32)}, digits), 0xfc89'1918U);
  EXPECT_EQ(guard_of({.type = crc32c, .seed = seed_of_ones(crc32c)}, digits), 0xe306'9283U);
  EXPECT_EQ(guard_of({.type = crc64_xp10, .seed = UINT64_MAX}, digits), 0xae8b'1486'0a79'9888U);
}

TEST(Transforms, SizesCountTheFieldsOfEachSide) {
  const Transform transform(
      {.signature =
           Signature{.memory = dif,
                     .wire = SignatureDomain{.type = SignatureType::crc32, .block_size = 4096}}});
  EXPECT_EQ(transform.wire_size(8 * 520), 4100U);
  EXPECT_EQ(transform.memory_size(4100), 8U * 520);
  EXPECT_EQ(transform.memory_size(600), 608U);
  EXPECT_EQ(transform.wire_size(0), 0U);
}

TEST(Transforms, BadOptionIsRefusedByItsName) {
  const auto on_wire = [](SignatureDomain domain) {
    return TransformOptions{.signature = Signature{.wire = domain}};
  };
  const EncryptionKey key(pattern(32));
  const EncryptionKey empty;
  EXPECT_TRUE(is_refused({.signature = Signature()}, "signature.memory and signature.wire"));
  EXPECT_TRUE(is_refused(on_wire({.block_size = 1024}), "signature.wire.block_size"));
  EXPECT_TRUE(is_refused(on_wire({.seed = 1}), "signature.wire.seed"));
  EXPECT_TRUE(is_refused({.signature = Signature{.memory = SignatureDomain{.seed = UINT32_MAX}}},
                         "signature.memory.seed"));
  EXPECT_TRUE(is_refused({.signature = Signature{.wire = dif, .copy_mask = 0}}, "copy_mask"));
  EXPECT_TRUE(is_refused({.crypto = Crypto()}, "crypto.key"));
  EXPECT_TRUE(is_refused({.crypto = Crypto{.key = &empty}}, "crypto.key"));
  EXPECT_TRUE(
      is_refused({.crypto = Crypto{.key = &key, .data_unit_size = 16}}, "crypto.data_unit_size"));
  EXPECT_TRUE(is_refused({.signature = Signature{.memory = dif, .wire = dif},
                          .crypto = Crypto{.key = &key, .encrypt_on_tx = false}},
                         "crypto.order"));
}

TEST(Transforms, BadBuffersAreRefusedAndLeftAlone) {
  const Transform transform({.signature = Signature{.wire = dif}});
  Buffer buffer = blank(2 * page);
  const MutableBytes all = buffer;
  const auto refuses = [&](Bytes memory, MutableBytes wire, std::uint64_t offset, const char* why) {
    return says(OUTCOME(transform.to_wire(memory, wire, offset)), Errc::invalid_argument, why);
  };
  EXPECT_TRUE(refuses(all.first(511), all.last(520), 0, "512 in memory"));
  EXPECT_TRUE(refuses(all.first(512), all.last(516), 0, "inside a field"));
  EXPECT_TRUE(refuses(all.first(512), all.last(520), 512, "inside a block"));
  EXPECT_TRUE(refuses(all.first(512), all.last(520), UINT64_MAX, "past the end"));
  EXPECT_TRUE(refuses(all.first(512), all.first(520), 0, "overlap"));
  EXPECT_EQ(transform.to_wire({}, {}), std::nullopt);
  EXPECT_TRUE(is_blank(buffer));
}

TEST(Transforms, CipherAloneWorksInPlace) {
  const EncryptionKey key(pattern(64));
  const Transform transform({.crypto = Crypto{.key = &key, .data_unit_size = 520}});
  const Buffer plaintext = pattern((40 * 520) + 32);
  Buffer apart(plaintext.size());
  Buffer in_place = plaintext;
  ASSERT_EQ(transform.to_wire(plaintext, apart), std::nullopt);
  ASSERT_EQ(transform.to_wire(in_place, in_place), std::nullopt);
  EXPECT_TRUE(same(in_place, apart));
  ASSERT_EQ(transform.to_memory(in_place, in_place), std::nullopt);
  EXPECT_TRUE(same(in_place, plaintext));
}

TEST(Transforms, ManyBlocksComeOutAsFromTheCipherAndThenTheSignature) {
  constexpr std::size_t blocks = 41;
  const EncryptionKey key(pattern(64));
  const Crypto crypto{.key = &key, .order = SignatureOrder::after_crypto, .data_unit_size = 512};
  const Signature signature{.wire =
                                SignatureDomain{.type = SignatureType::t10dif, .block_size = 512}};
  const Transform both({.signature = signature, .crypto = crypto});
  const Buffer plaintext = pattern(blocks * 512);
  Buffer ciphertext(plaintext.size());
  Buffer in_two_steps(blocks * 520);
  ASSERT_EQ(Transform({.crypto = crypto}).to_wire(plaintext, ciphertext), std::nullopt);
  ASSERT_EQ(Transform({.signature = signature}).to_wire(ciphertext, in_two_steps), std::nullopt);

  Buffer wire(in_two_steps.size());
  Buffer back(plaintext.size());
  ASSERT_EQ(both.to_wire(plaintext, wire), std::nullopt);
  EXPECT_TRUE(same(wire, in_two_steps));
  ASSERT_EQ(both.to_memory(wire, back), std::nullopt);
  EXPECT_TRUE(same(back, plaintext));

  wire[37 * 520] ^= std::byte{1};
  EXPECT_EQ(both.to_memory(wire, back).value_or(SignatureError()).block, 37U);
}

}  // namespace
}  // namespace verbline::test
