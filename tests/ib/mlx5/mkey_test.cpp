// What is particular to the mkeys of an mlx5. The offload suite checks the rest on this device.

#include <array>
#include <set>

#include "ib/mlx5/fixture.hpp"
#include "support/data.hpp"
#include "support/offload_model.hpp"
#include "verbs/spy.hpp"

namespace verbline::test {
namespace {

class Mlx5Mkeys : public OnMlx5 {
 protected:
  /// Gives `mkey` a block whose reference tag is not `expected`.
  WorkRequest sign(const Mkey& mkey, std::uint32_t expected) {
    list_ = {memory->local(0, 520)};
    config_ = {
        .access = mkey_rights,
        .list = list_,
        .signature = Signature{.memory = SignatureDomain{.ref_tag = expected}, .check_mask = 0x0f}};
    return WorkRequest::configure_mkey(mkey.key(), config_);
  }

  [[nodiscard]] WorkRequest write_from(const Mkey& mkey, RequestOptions options = {}) const {
    return WorkRequest::write(mkey.local(0, 512), memory->remote(page), options);
  }

  /// Sends two data units through an mkey that encrypts, and checks the result.
  void expect_emulated_crypto() {
    EXPECT_EQ(feature("AES-XTS").support, Support::emulated);
    EXPECT_EQ(Mkey(side->domain, signing).support(), Support::native);
    const Buffer secret = pattern(32);
    const EncryptionKey key(secret);
    const Mkey mkey(side->domain, encrypting);
    const std::array list{memory->local(0, 1024)};
    ASSERT_EQ(configure(mkey, {.list = list, .crypto = Crypto{.key = &key}}), success);
    // A request that the CPU stages must wait for the configuration of the card's own mkey.
    const Mkey own(side->domain);
    side->qp.post(WorkRequest::map_list(own.key(), mkey_rights, memory->local()));
    const std::array both{mkey.local(0, 1024), own.local(0, 8)};
    ASSERT_EQ(side->run(WorkRequest::write(both, memory->remote(page))), success);
    EXPECT_TRUE(same(memory->part(page, 512), model::xts(secret, true, {}, memory->part(0, 512))));
    EXPECT_TRUE(same(memory->part(page + 512, 512),
                     model::xts(secret, true, {.low = 1}, memory->part(512, 512))));
  }

 private:
  std::vector<LocalBuffer> list_;
  MkeyConfig config_;
};

TEST_F(Mlx5Mkeys, InfoCallsEveryOffloadNativeAndUnproven) {
  start();
  for (const char* name : {"mkeys", "signatures", "AES-XTS", "memcpy requests", "raw WQEs", "DC"}) {
    EXPECT_EQ(feature(name).support, Support::native) << name;
    EXPECT_TRUE(mentions(feature(name).reason, "not yet run on hardware"));
  }
}

TEST_F(Mlx5Mkeys, ShortMessageIsScatteredThroughItsKey) {
  start();
  const Mkey mkey(side->domain);
  ASSERT_EQ(side->run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local(page, 100))),
            success);
  // This queue pair has no offloads.
  side->qp = side->make();
  side->qp.connect(side->qp.parameters());
  const Buffer data = pattern(32);
  const WorkRequest send =
      WorkRequest::send(LocalBuffer::unregistered(data), {.inline_data = true});
  side->post_receive(mkey.local(0, 100), 1);
  EXPECT_EQ(side->run(send), success);
  EXPECT_TRUE(memory->holds_only(data, page));
}

TEST_F(Mlx5Mkeys, ChangeWaitsForTheRequestsThatUseTheOldLayout) {
  start();
  fill_pattern(MutableBytes(memory->bytes).first(page));
  const Mkey mkey(side->domain);
  const auto map = [&](std::size_t offset) {
    return WorkRequest::map_list(mkey.key(), mkey_rights, memory->local(offset, 100));
  };
  std::size_t inbox = page;
  for (const WorkRequest& change : {map(100), WorkRequest::local_invalidate(mkey.key())}) {
    ASSERT_EQ(side->run(map(0)), success);
    // The send waits, since it finds no receive.
    auto send = side->start(WorkRequest::send(mkey.local(0, 100)));
    auto changed = side->start(change);
    step(20);
    side->post_receive(memory->local(inbox, 100), 1);
    ASSERT_EQ(send.outcome(), success);
    ASSERT_EQ(changed.outcome(), success);
    EXPECT_TRUE(same(memory->part(inbox, 100), memory->part(0, 100)));
    inbox += page;
  }
}

TEST_F(Mlx5Mkeys, DestroyedWithAnErrorInTheQueueLosesNoCompletion) {
  start();
  Mkey mkey(side->domain, signing);
  ASSERT_EQ(side->run(sign(mkey, 1)), success);
  QueuePair bystander = side->make();
  bystander.connect(bystander.parameters());
  Side other(verbs_route());
  other.qp = other.make();
  other.qp.connect(other.qp.parameters());
  const WorkRequest empty = WorkRequest::write({}, RemoteAddress(), {.id = 1, .signalled = true});
  // The device completes a request by itself, while it also serves another worker.
  const auto let_device_work = [&] {
    for (int round = 0; round < 3; ++round) {
      ASSERT_EQ(other.run(WorkRequest::write({}, RemoteAddress())), success);
    }
  };
  side->node.paused = true;
  bystander.post(empty);
  let_device_work();
  side->qp.post(write_from(mkey, {.id = 2, .signalled = true}));
  let_device_work();
  mkey = Mkey();
  side->node.paused = false;
  EXPECT_EQ((std::set{side->next_send().id, side->next_send().id}),
            (std::set<std::uint64_t>{1, 2}));
  EXPECT_EQ(bystander.state(), QueuePairState::ready_to_send);
}

TEST_F(Mlx5Mkeys, ErrorThatComesDuringTheDestroyLosesNoCompletionOfABystander) {
  start();
  Side peer(verbs_route());
  const Memory inbox(peer.domain, page);
  side->qp = side->make({.offloads = true});
  peer.qp = peer.make();
  connect(side->qp, peer.qp);
  QueuePair bystander = side->make();
  bystander.connect(bystander.parameters());
  Mkey mkey(side->domain, signing);
  ASSERT_EQ(side->run(sign(mkey, 1)), success);
  // The write waits on the card, behind a send that has no receive yet.
  side->qp.post(WorkRequest::send({}, {.id = 1}));
  side->qp.post(WorkRequest::write(mkey.local(0, 512), inbox.remote(), {.id = 2}));
  side->qp.post(WorkRequest::send({}, {.id = 3}));
  card.on_destroy_mkey = [&] {
    side->node.paused = true;
    bystander.post(WorkRequest::write({}, RemoteAddress(), {.id = 4, .signalled = true}));
    for (const std::uint64_t id : {1U, 2U}) {
      peer.post_receive({}, id);
      EXPECT_TRUE(peer.received(id));
    }
    side->node.paused = false;
  };
  mkey = Mkey();
  EXPECT_EQ(side->next_send().id, 4U);
  EXPECT_EQ(bystander.state(), QueuePairState::ready_to_send);
  EXPECT_EQ(side->qp.state(), QueuePairState::ready_to_send);
}

TEST_F(Mlx5Mkeys, KeyIsOnTheCardOnceAndLeavesItWhenDestroyed) {
  start();
  EncryptionKey key(pattern(32));
  const Mkey first(side->domain, encrypting);
  const Mkey second(side->domain, encrypting);
  const std::array list{memory->local()};
  for (const Mkey* mkey : {&first, &second, &first}) {
    ASSERT_EQ(configure(*mkey, {.list = list, .crypto = Crypto{.key = &key}}), success);
  }
  EXPECT_EQ(card.deks, 1);
  key = EncryptionKey();
  EXPECT_EQ(card.deks, 0);
}

TEST_F(Mlx5Mkeys, QueuedChangeMissesAnotherMkeyOfTheSameNumber) {
  start();
  Mkey mkey(side->domain);
  const std::uint32_t number = mkey.key();
  const WorkRequest map = WorkRequest::map_list(number, mkey_rights, memory->local(), {.id = 2});
  side->qp.post(std::array{WorkRequest::send({}), map});
  card.reuses_an_mkey = true;
  mkey = Mkey();
  mkey = Mkey(side->domain);
  ASSERT_EQ(mkey.key(), number);
  side->post_receive({}, 1);
  EXPECT_TRUE(side->sent(2, Status::local_protection_error));
  EXPECT_EQ(mkey.size(), 0U);
}

TEST_F(Mlx5Mkeys, ConfigurationThatTheCardFailsChangesNothing) {
  Spy spy;
  start();
  const Mkey mkey(side->domain);
  spy.on_completion = [](ibv_wc& completion) {
    if (completion.status == IBV_WC_SUCCESS) {
      completion.status = IBV_WC_MW_BIND_ERR;
    }
  };
  EXPECT_EQ(side->run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local())),
            Status::window_bind_error);
  EXPECT_EQ(mkey.size(), 0U);
}

TEST_F(Mlx5Mkeys, FirstErrorOutlastsLaterErrorsAndALostSignature) {
  start();
  Mkey mkey(side->domain, signing);
  for (const std::uint32_t tag : {1U, 2U}) {
    ASSERT_EQ(side->run(sign(mkey, tag)), success);
    ASSERT_EQ(side->run(write_from(mkey)), success);
  }
  EXPECT_EQ(mkey.take_error().value().expected, 1U);
  EXPECT_EQ(mkey.take_error(), std::nullopt);

  ASSERT_EQ(side->run(sign(mkey, 3)), success);
  side->qp.post(write_from(mkey));
  ASSERT_EQ(configure(mkey, {.reset_signature = true}), success);
  EXPECT_EQ(mkey.take_error().value().expected, 3U);
  EXPECT_EQ(mkey.take_error(), std::nullopt);
}

TEST_F(Mlx5Mkeys, EmptyConfigurationDoesNotSetTheSignatureAgain) {
  start();
  const Mkey mkey(side->domain, signing);
  ASSERT_EQ(side->run(sign(mkey, 1)), success);
  ASSERT_EQ(configure(mkey, {}), success);
  EXPECT_EQ(card.setters, (std::vector{3U, 0U}));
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
    EXPECT_EQ(configure(mkey, {.list = list,
                               .signature = Signature{.memory = dif, .wire = dif},
                               .crypto = Crypto{.key = &key}}),
              success);
    EXPECT_EQ(configure(mkey, {.interleaved = rows}), success);
  }
  EXPECT_TRUE(mentions(OUTCOME(renew({.max_inline = 1024})).message(), "smaller max_inline"));
}

TEST_F(Mlx5Mkeys, CardsKeyStaysFreeUntilItsSettingsAreWhole) {
  start();
  const Mkey mkey(side->domain, encrypting);
  const std::array list{memory->local()};
  ASSERT_EQ(configure(mkey, {.access = mkey_rights}), success);
  ASSERT_EQ(configure(mkey, {.list = list}), success);
  EXPECT_TRUE(card.setters.empty());
  const EncryptionKey key(pattern(32));
  ASSERT_EQ(configure(mkey, {.crypto = Crypto{.key = &key}}), success);
  EXPECT_EQ(card.setters, std::vector{3U});
}

TEST_F(Mlx5Mkeys, WhatTheCardLacksIsRefusedByItsField) {
  card.on_query = [](mlx5dv_context& facts) {
    facts.sig_caps.block_size = MLX5DV_BLOCK_SIZE_CAP_512;
    facts.sig_caps.crc_type = MLX5DV_SIG_CRC_TYPE_CAP_CRC32;
  };
  start();
  const Mkey mkey(side->domain, signing);
  const auto with = [&](SignatureDomain domain) {
    return configure(mkey, {.signature = Signature{.wire = domain}});
  };
  EXPECT_TRUE(says(with({.block_size = 4096}), Errc::unsupported, "signature.wire.block_size"));
  EXPECT_TRUE(
      says(with({.type = SignatureType::crc32c}), Errc::unsupported, "signature.wire.type"));
  EXPECT_TRUE(card.setters.empty());
}

TEST_F(Mlx5Mkeys, CardThatEncryptsOneUnitAtATimeLeavesCryptoToTheProcessor) {
  if (is_device_with("single_block_crypto")) {
    start();
    expect_emulated_crypto();
  }
}

TEST_F(Mlx5Mkeys, CardThatWantsWrappedKeysLeavesCryptoToTheProcessor) {
  card.on_query = [](mlx5dv_context& facts) {
    facts.crypto_caps.wrapped_import_method = MLX5DV_CRYPTO_WRAPPED_IMPORT_METHOD_CAP_AES_XTS;
  };
  start();
  expect_emulated_crypto();
}

TEST_F(Mlx5Mkeys, CardWithoutDevxLeavesThemAllToTheProcessor) {
  card.has_mkeys = false;
  start({.signature_pipelining = true});
  EXPECT_EQ(feature("mkeys").support, Support::emulated);
  EXPECT_EQ(feature("raw WQEs").support, Support::native);
  const Mkey mkey(side->domain);
  EXPECT_EQ(mkey.support(), Support::emulated);
  EXPECT_EQ(side->run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local())), success);
}

}  // namespace
}  // namespace verbline::test
