#include <array>
#include <bit>

#include "ib/mlx5/fixture.hpp"
#include "support/scenario.hpp"

// How mkeys become mlx5dv calls. None of this has run on hardware.

namespace verbline::test {
namespace {

using Mlx5Mkeys = OnStandIn;

std::uint32_t bytes_in(mlx5dv_block_size size) {
  return std::map<mlx5dv_block_size, std::uint32_t>{{MLX5DV_BLOCK_SIZE_512, 512},
                                                    {MLX5DV_BLOCK_SIZE_520, 520},
                                                    {MLX5DV_BLOCK_SIZE_4048, 4048},
                                                    {MLX5DV_BLOCK_SIZE_4096, 4096},
                                                    {MLX5DV_BLOCK_SIZE_4160, 4160}}
      .at(size);
}

void expect_dif(const mlx5dv_sig_t10dif& got, const SignatureDomain& wanted) {
  EXPECT_EQ(got.bg_type,
            wanted.guard == DifGuard::crc ? MLX5DV_SIG_T10DIF_CRC : MLX5DV_SIG_T10DIF_CSUM);
  EXPECT_EQ(got.bg, wanted.seed);
  EXPECT_EQ(got.app_tag, wanted.app_tag);
  EXPECT_EQ(got.ref_tag, wanted.ref_tag);
  EXPECT_EQ((got.flags & MLX5DV_SIG_T10DIF_FLAG_REF_REMAP) != 0, wanted.ref_remap);
  EXPECT_EQ((got.flags & MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE) != 0,
            wanted.escape == DifEscape::app_tag);
  EXPECT_EQ((got.flags & MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE) != 0,
            wanted.escape == DifEscape::app_and_ref_tag);
}

void expect_domain(const std::optional<mlx5::Domain>& got,
                   const std::optional<SignatureDomain>& wanted) {
  ASSERT_EQ(got.has_value(), wanted.has_value());
  if (!wanted) {
    return;
  }
  EXPECT_EQ(bytes_in(got->block_size), wanted->block_size);
  if (wanted->type == SignatureType::t10dif) {
    expect_dif(got->dif.value(), *wanted);
    return;
  }
  const std::map<mlx5dv_sig_crc_type, SignatureType> types{
      {MLX5DV_SIG_CRC_TYPE_CRC32, SignatureType::crc32},
      {MLX5DV_SIG_CRC_TYPE_CRC32C, SignatureType::crc32c},
      {MLX5DV_SIG_CRC_TYPE_CRC64_XP10, SignatureType::crc64_xp10}};
  EXPECT_EQ(types.at(got->crc.value().type), wanted->type);
  EXPECT_EQ(got->crc->seed, wanted->seed);
}

void expect_signature(const mlx5::Request& got, const Signature& wanted) {
  expect_domain(got.memory, wanted.memory);
  expect_domain(got.wire, wanted.wire);
  EXPECT_EQ(got.signature.value().check_mask, wanted.check_mask);
  const bool has_mask = got.signature->flags == MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK;
  EXPECT_EQ(has_mask ? std::optional(got.signature->copy_mask) : std::nullopt, wanted.copy_mask);
}

void expect_crypto(const mlx5dv_crypto_attr& got, const model::Recipe& wanted) {
  EXPECT_EQ(got.encrypt_on_tx, wanted.crypto->encrypt_on_tx);
  EXPECT_EQ(
      got.signature_crypto_order == MLX5DV_SIGNATURE_CRYPTO_ORDER_SIGNATURE_AFTER_CRYPTO_ON_TX,
      wanted.crypto->order == SignatureOrder::after_crypto);
  EXPECT_EQ(bytes_in(got.data_unit_size), wanted.crypto->data_unit_size);
  EXPECT_EQ(word_at(bytes_of(got.initial_tweak), 0), wanted.crypto->initial_tweak.low);
  EXPECT_EQ(word_at(bytes_of(got.initial_tweak), 8), wanted.crypto->initial_tweak.high);
  const mlx5dv_dek_init_attr& dek = mlx5::Card::present().deks.at(got.dek);
  EXPECT_EQ(dek.key_size == MLX5DV_CRYPTO_KEY_SIZE_256, wanted.key.size() == 64);
  EXPECT_TRUE(same(bytes_of(dek.key).first(wanted.key.size()), wanted.key));
}

TEST_F(Mlx5Mkeys, InfoCallsEveryOffloadNativeAndUnproven) {
  start();
  for (const char* name : {"mkeys", "signatures", "AES-XTS", "memcpy requests", "raw WQEs", "DC"}) {
    EXPECT_EQ(feature(name).support, Support::native) << name;
    EXPECT_TRUE(mentions(feature(name).reason, "not yet run on hardware"));
  }
}

TEST_F(Mlx5Mkeys, OneCallFormsStayOneCall) {
  start();
  const Mkey mkey(side->domain);
  ASSERT_EQ(mkey.support(), Support::native);
  const mlx5::Request list =
      given(WorkRequest::map_list(mkey.key(), MemoryAccess::remote_read, memory->local(8, 100)));
  EXPECT_EQ(list.builder, "mr_list");
  EXPECT_EQ(list.key, mkey.remote().key);
  EXPECT_EQ(list.access, IBV_ACCESS_REMOTE_READ);
  EXPECT_TRUE(is_only(list.buffers, memory->local(8, 100)));

  const std::vector entries(4, InterleavedEntry{memory->local(8, 100), 20});
  const mlx5::Request rows =
      given(WorkRequest::map_interleaved(mkey.key(), mkey_rights, entries, 3));
  EXPECT_EQ(rows.builder, "mr_interleaved");
  EXPECT_EQ(rows.repeat_count, 3U);
  ASSERT_EQ(rows.interleaved.size(), 4U);
  EXPECT_EQ(rows.interleaved[3].addr, memory->remote(8).address);
  EXPECT_EQ(rows.interleaved[3].bytes_count, 100U);
  EXPECT_EQ(rows.interleaved[3].bytes_skip, 20U);
  EXPECT_EQ(mkey.size(), 1200U);
  EXPECT_TRUE(is_only(given(WorkRequest::send(mkey.local(5, 50))).buffers, mkey.local(5, 50)));
}

TEST_F(Mlx5Mkeys, RandomConfigurationsReachTheCardFieldForField) {
  start();
  const std::array list{memory->local()};
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Scenario scenario(seed);
    const auto& [signature, crypto] = scenario.options();
    const Mkey mkey(side->domain, {.signature = true, .crypto = crypto.has_value()});
    const mlx5::Request got =
        configured(mkey, {.list = list, .signature = signature, .crypto = crypto});
    EXPECT_EQ(got.builder, "mkey_configure");
    // The driver would otherwise remember the signature from before the invalidation.
    EXPECT_EQ(got.resets_signature, !signature);
    ASSERT_EQ(got.crypto.has_value(), crypto.has_value());
    if (signature) {
      expect_signature(got, *signature);
    }
    if (crypto) {
      expect_crypto(*got.crypto, scenario.recipe);
    }
  }
}

TEST_F(Mlx5Mkeys, LongestLayoutsFitBesideASignatureAndCrypto) {
  start();
  const EncryptionKey key(pattern(64));
  for (const std::uint32_t max_inline : {28U, 60U, 100U, 256U, 600U}) {
    renew({.max_inline = max_inline});
    const std::uint32_t most = (max_inline + 4) / 16;
    const Mkey mkey(side->domain, {.max_entries = most, .signature = true, .crypto = true});
    const std::vector list(most, memory->local(0, 520));
    const std::vector rows(most - 1, InterleavedEntry{list[0]});
    MkeyConfig config{.list = list,
                      .signature = Signature{.memory = dif, .wire = dif},
                      .crypto = Crypto{.key = &key}};
    EXPECT_EQ(configured(mkey, config).buffers.value().size(), most);
    EXPECT_EQ(configured(mkey, {.interleaved = rows}).interleaved.size(), most - 1);
  }
  EXPECT_TRUE(mentions(OUTCOME(renew({.max_inline = 1024})).message(), "smaller max_inline"));
}

TEST_F(Mlx5Mkeys, KeyIsOnTheCardOnceAndLeavesItWhenDestroyed) {
  start();
  const KeyTag tag{std::byte{9}};
  EncryptionKey key(pattern(32), tag);
  const Mkey mkey(side->domain, encrypting);
  const auto tag_sent = [&](std::optional<KeyTag> claimed) {
    const std::array list{memory->local()};
    const MkeyConfig config{.list = list, .crypto = Crypto{.key = &key, .key_tag = claimed}};
    return std::bit_cast<KeyTag>(configured(mkey, config).crypto.value().keytag);
  };
  EXPECT_EQ(tag_sent(tag), tag);
  EXPECT_NE(tag_sent(std::nullopt), tag);
  ASSERT_EQ(card.deks.size(), 1U);
  const mlx5dv_dek_init_attr& dek = card.deks.begin()->second;
  EXPECT_TRUE(dek.has_keytag);
  EXPECT_TRUE(same(bytes_of(dek.key).subspan(32, 8), tag));
  key = EncryptionKey();
  EXPECT_TRUE(card.deks.empty());
  EXPECT_TRUE(says(OUTCOME(configured(mkey, {.access = mkey_rights})), Errc::invalid_argument,
                   "destroyed"));
}

TEST_F(Mlx5Mkeys, CardsKeyStaysFreeUntilItsSettingsAreWhole) {
  start();
  const Mkey mkey(side->domain, encrypting);
  const std::array list{memory->local()};
  for (const MkeyConfig& part : {MkeyConfig{.access = mkey_rights}, MkeyConfig{.list = list}}) {
    ASSERT_EQ(side->run(WorkRequest::configure_mkey(mkey.key(), part)), success);
  }
  EXPECT_TRUE(card.requests.empty());
  const EncryptionKey key(pattern(32));
  const mlx5::Request whole = configured(mkey, {.crypto = Crypto{.key = &key}});
  EXPECT_EQ(whole.access, 0xfU);
  EXPECT_TRUE(is_only(whole.buffers, list[0]));
}

TEST_F(Mlx5Mkeys, ChangesInOneListBuildOnEachOther) {
  start();
  const Mkey mkey(side->domain);
  const MkeyConfig rights{.access = MemoryAccess::remote_read};
  const WorkRequest narrow = WorkRequest::configure_mkey(mkey.key(), rights);
  side->qp.post(std::array{WorkRequest::map_list(mkey.key(), mkey_rights, memory->local()), narrow,
                           WorkRequest::local_invalidate(mkey.key()), narrow});
  EXPECT_TRUE(side->has_no_completion());
  ASSERT_EQ(card.requests.size(), 3U);
  EXPECT_EQ(card.requests[1].access, IBV_ACCESS_REMOTE_READ);
  EXPECT_TRUE(is_only(card.requests[1].buffers, memory->local()));
  EXPECT_EQ(card.requests[2].builder, "local_inv");
}

TEST_F(Mlx5Mkeys, QueuedChangeMissesAnotherMkeyOfTheSameNumber) {
  start();
  Mkey mkey(side->domain);
  const std::uint32_t number = mkey.key();
  const WorkRequest map = WorkRequest::map_list(number, mkey_rights, memory->local(), {.id = 2});
  side->qp.post(std::array{map, map});
  mkey = Mkey();
  card.last_number = (number >> 8U) - 1;
  mkey = Mkey(side->domain);
  ASSERT_EQ(mkey.key(), number);
  EXPECT_TRUE(side->sent(2, Status::local_protection_error));
  EXPECT_EQ(card.requests.size(), 1U);
}

TEST_F(Mlx5Mkeys, CardsErrorComesWithItsBlock) {
  start();
  Mkey mkey(side->domain, signing);
  const SignatureDomain crc{.type = SignatureType::crc32c, .block_size = 4096};
  configured(mkey, {.list = std::array{memory->local()},
                    .signature = Signature{.memory = crc, .wire = dif}});
  EXPECT_EQ(mkey.take_error(), std::nullopt);
  card.mkeys.at(mkey.key())->error = {
      .err_type = MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG,
      .err = {.sig = {.actual_value = 1, .expected_value = 2, .offset = (10 * 520) - 1}}};
  EXPECT_EQ(mkey.take_error(), (SignatureError{.kind = SignatureError::Kind::ref_tag,
                                               .expected = 2,
                                               .actual = 1,
                                               .block = 9,
                                               .offset = (10 * 520) - 1}));
  EXPECT_EQ(Mkey(side->domain).take_error(), std::nullopt);
}

TEST_F(Mlx5Mkeys, WhatTheCardLacksIsRefusedByItsField) {
  card.facts.sig_caps.block_size = MLX5DV_BLOCK_SIZE_CAP_512;
  card.facts.sig_caps.crc_type = MLX5DV_SIG_CRC_TYPE_CAP_CRC32;
  card.facts.crypto_caps.crypto_engines = MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_SINGLE_BLOCK;
  start();
  const Mkey mkey(side->domain, {.signature = true, .crypto = true});
  const auto with = [&](SignatureDomain domain) {
    return OUTCOME(configured(mkey, {.signature = Signature{.wire = domain}}));
  };
  EXPECT_TRUE(says(with({.block_size = 4096}), Errc::unsupported, "signature.wire.block_size"));
  EXPECT_TRUE(
      says(with({.type = SignatureType::crc32c}), Errc::unsupported, "signature.wire.type"));
  const EncryptionKey key(pattern(32));
  const std::array list{memory->local(0, 1024)};
  EXPECT_TRUE(says(OUTCOME(configured(mkey, {.list = list, .crypto = Crypto{.key = &key}})),
                   Errc::invalid_argument, "data_unit_size"));
  EXPECT_TRUE(card.requests.empty());
}

TEST_F(Mlx5Mkeys, CardThatWantsWrappedKeysLeavesCryptoToTheProcessor) {
  card.facts.crypto_caps.wrapped_import_method = MLX5DV_CRYPTO_WRAPPED_IMPORT_METHOD_CAP_AES_XTS;
  start();
  EXPECT_EQ(feature("AES-XTS").support, Support::emulated);
  EXPECT_EQ(Mkey(side->domain, signing).support(), Support::native);
  const Buffer secret = pattern(32);
  const EncryptionKey key(secret);
  const Mkey mkey(side->domain, encrypting);
  const std::array list{memory->local(0, 512)};
  const MkeyConfig config{.list = list, .crypto = Crypto{.key = &key}};
  ASSERT_EQ(side->run(WorkRequest::configure_mkey(mkey.key(), config)), success);
  Buffer sent;
  card.outcome = [&](const mlx5::Request& request) {
    const auto* start = reinterpret_cast<const std::byte*>(request.buffers->front().addr);
    sent.assign(start, start + request.buffers->front().length);
    return IBV_WC_SUCCESS;
  };
  given(WorkRequest::send(mkey.local(0, 512)));
  EXPECT_TRUE(same(sent, model::xts(secret, true, {}, memory->part(0, 512))));
  EXPECT_TRUE(card.deks.empty());

  // A request that the CPU stages must wait for the configuration of the card's own mkey.
  const Mkey own(side->domain);
  const std::array both{mkey.local(0, 512), own.local(0, 8)};
  side->qp.post(WorkRequest::map_list(own.key(), mkey_rights, memory->local()));
  card.outcome = nullptr;
  EXPECT_EQ(side->run(WorkRequest::send(both)), success);
}

TEST_F(Mlx5Mkeys, CardWithoutDevxLeavesThemAllToTheProcessor) {
  card.allows_devx = false;
  start({.signature_pipelining = true});
  EXPECT_EQ(feature("mkeys").support, Support::emulated);
  EXPECT_EQ(feature("raw WQEs").support, Support::native);
  const Mkey mkey(side->domain);
  EXPECT_EQ(side->run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local())), success);
  EXPECT_TRUE(card.requests.empty());
}

TEST_F(Mlx5Mkeys, ConfigurationThatTheCardFailsChangesNothing) {
  start();
  const Mkey mkey(side->domain);
  card.outcome = [](const mlx5::Request& /*request*/) { return IBV_WC_MW_BIND_ERR; };
  EXPECT_EQ(side->run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local())),
            Status::window_bind_error);
  EXPECT_EQ(mkey.size(), 0U);
}

}  // namespace
}  // namespace verbline::test
