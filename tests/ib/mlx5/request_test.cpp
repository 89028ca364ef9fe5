#include <gtest/gtest-spi.h>

#include <array>

#include "ib/mlx5/fixture.hpp"
#include "support/wqe.hpp"

// How copies, raw WQEs, pipelining and DC become mlx5dv calls. None of this has run on hardware.

namespace verbline::test {
namespace {

using Mlx5Requests = OnStandIn;

constexpr std::array builders{"send",           "send_imm",  "send_inv",       "rdma_write",
                              "rdma_write_imm", "rdma_read", "atomic_cmp_swp", "atomic_fetch_add"};

TEST_F(Mlx5Requests, EachOpcodeHasItsBuilder) {
  start();
  for (std::size_t index = 0; index < remote_opcodes.size(); ++index) {
    const Opcode opcode = remote_opcodes[index];
    const mlx5::Request got = given(make_request(opcode, memory->local(0, 8), {64, 5}));
    EXPECT_EQ(got.builder, builders[index]);
    EXPECT_EQ(got.address, is_send(opcode) ? 0U : 64U);
    EXPECT_TRUE(is_only(got.buffers, memory->local(0, 8)));
  }
  const Buffer data = pattern(100);
  EXPECT_EQ(given(WorkRequest::send(LocalBuffer::unregistered(data), {.inline_data = true})).bytes,
            data);
}

TEST_F(Mlx5Requests, CopyGoesToTheCardUpToItsLimit) {
  start();
  const std::size_t most = card.facts.max_wr_memcpy_length;
  const mlx5::Request got =
      given(WorkRequest::copy(memory->local(0, most), memory->local(most, most)));
  EXPECT_EQ(got.builder, "memcpy");
  EXPECT_EQ(got.address, memory->remote(most).address);
  EXPECT_EQ(got.key, memory->region.local_key());
  EXPECT_TRUE(is_only(got.buffers, memory->local(0, most)));

  fill_pattern(memory->bytes);
  ASSERT_EQ(
      side->run(WorkRequest::copy(memory->local(0, most + 1), memory->local(2 * most, most + 1))),
      success);
  EXPECT_EQ(card.requests.size(), 1U);
  EXPECT_TRUE(same(memory->part(2 * most, most + 1), memory->part(0, most + 1)));
}

TEST_F(Mlx5Requests, RawWqePassesThroughWhateverItsOpcode) {
  start();
  const Wqe unknown = Wqe(0x25, side->qp.number()).inline_data(pattern(40));
  EXPECT_EQ(given(unknown.request()).bytes, unknown.bytes);

  // The library signals the raw WQE for its own use, and fences it behind an mkey configuration.
  const Mkey mkey(side->domain);
  const Wqe quiet = Wqe(Wqe::send, side->qp.number(), 0).pointer(mkey.local(0, 8));
  const std::array list{WorkRequest::map_list(mkey.key(), mkey_rights, memory->local()),
                        quiet.request()};
  side->qp.post(list);
  EXPECT_TRUE(side->has_no_completion());
  EXPECT_EQ(card.requests.back().bytes,
            Wqe(Wqe::send, side->qp.number(), 0x28).pointer(mkey.local(0, 8)).bytes);
}

TEST_F(Mlx5Requests, RawWqeThatTheDriverWouldReadPastNeverReachesIt) {
  start();
  Wqe entry(Wqe::send, side->qp.number());
  entry.bytes[7] = std::byte{9};
  EXPECT_EQ(side->run(entry.request()), Status::local_operation_error);
  EXPECT_TRUE(card.requests.empty());
}

TEST_F(Mlx5Requests, DrainedCardHasItsRequestsCancelled) {
  start({.signature_pipelining = true});
  card.meets_signature_error = true;
  const std::array list{
      WorkRequest::write(memory->local(), {0, 5}, {.id = 1, .signalled = true}),
      WorkRequest::send(memory->local(0, 1), {.id = 2, .signalled = true, .fence = true}),
      WorkRequest::send(memory->local(0, 2), {.id = 3, .signalled = true})};
  side->qp.post(list);
  EXPECT_TRUE(side->reports(AsyncEvent::Kind::send_queue_drained));
  EXPECT_TRUE(side->sent(1));
  side->qp.post(WorkRequest::send(memory->local(0, 3), {.id = 2, .signalled = true}));
  EXPECT_EQ(side->qp.cancel_posted(2), 2U);
  side->qp.resume();
  for (const std::uint64_t id : {2U, 3U, 2U}) {
    const Completion completion = side->next_send();
    EXPECT_EQ(completion.id, id);
    EXPECT_EQ(completion.status, Status::success);
    EXPECT_EQ(completion.opcode, Opcode::send);
  }
  ASSERT_EQ(card.requests.size(), 2U);
  EXPECT_TRUE(is_only(card.requests[1].buffers, memory->local(0, 2)));
}

TEST_F(Mlx5Requests, StandInCatchesBrokenRules) {
  start();
  const Mkey mkey(side->domain);
  mlx5::Qp& pair = *card.pairs.at(side->qp.number());
  const auto configure = [&](unsigned flags, std::uint8_t setters, std::uint16_t entries) {
    mlx5dv_mkey_conf_attr how{};
    const std::vector<ibv_sge> list(entries);
    ibv_wr_start(&pair);
    pair.wr_flags = flags;
    mlx5dv_wr_mkey_configure(&pair, card.mkeys.at(mkey.key()), setters, &how);
    mlx5dv_wr_set_mkey_layout_list(&pair, entries, list.data());
    EXPECT_EQ(ibv_wr_complete(&pair), EINVAL);
  };
  EXPECT_NONFATAL_FAILURE(configure(0, 1, 1), "a configuration is inline");
  EXPECT_NONFATAL_FAILURE(configure(IBV_SEND_INLINE, 2, 1), "all of its setters");
  EXPECT_NONFATAL_FAILURE(configure(IBV_SEND_INLINE, 1, 9), "fits its mkey");
}

class Mlx5Dc : public OnStandIn {
 protected:
  void start_dc(std::optional<DcStreams> streams = std::nullopt) {
    start();
    receives = SharedReceiveQueue(side->domain);
    dct = DcTarget(side->domain,
                   {.shared_receives = &receives, .completions = &side->receive_cq, .key = 77});
    address.emplace(dct.descriptor());
    dci = DcInitiator(side->domain, {.completions = &side->send_cq, .streams = streams});
  }

  Outcome run(const WorkRequest& request) { return side->node.outcome(dci.execute(request)); }

  SharedReceiveQueue receives;
  DcTarget dct;
  std::optional<DcAddress> address;
  DcInitiator dci;
};

TEST_F(Mlx5Dc, EachRequestNamesTheTargetAndItsKey) {
  start_dc();
  const mlx5::Qp& target = *card.pairs.at(dct.number());
  EXPECT_TRUE(target.is(MLX5DV_DCTYPE_DCT));
  EXPECT_EQ(target.own.dc_init_attr.dct_access_key, 77U);
  for (std::size_t index = 0; index < remote_opcodes.size(); ++index) {
    ASSERT_EQ(run(make_request(remote_opcodes[index], memory->local(0, 8), {64, 5}).to(*address)),
              success);
    const mlx5::Request& got = card.requests.back();
    EXPECT_EQ(got.builder, builders[index]);
    EXPECT_EQ(got.target.value().lid, mlx5::Card::lid);
    EXPECT_EQ(got.target->number, dct.number());
    EXPECT_EQ(got.target->key, 77U);
  }
  ASSERT_EQ(run(WorkRequest::copy(memory->local(0, 8), memory->local(8, 8))), success);
  EXPECT_EQ(card.requests.back().builder, "memcpy");
  EXPECT_EQ(dci.connections(), 0U);
}

TEST_F(Mlx5Dc, RawWqeGetsItsWayFromTheAddressHandle) {
  start_dc();
  Wqe entry = Wqe(Wqe::send, dci.number()).dc_address(78, dct.number());
  ASSERT_EQ(run(entry.request().to(*address)), success);
  entry.bytes[16 + offsetof(mlx5_wqe_av, rlid) + 1] = std::byte{mlx5::Card::lid};
  EXPECT_EQ(card.requests.back().bytes, entry.bytes);
}

TEST_F(Mlx5Dc, StreamFailsAloneUntilTheLimit) {
  start_dc(DcStreams{.concurrent = 8, .error_limit = 2});
  const mlx5dv_dci_streams& made = card.pairs.at(dci.number())->own.dc_init_attr.dci_streams;
  EXPECT_EQ(made.log_num_concurent, 3);
  EXPECT_EQ(made.log_num_errored, 1);
  card.outcome = [](const mlx5::Request& request) {
    return request.key == 0 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS;
  };
  const auto write = [&](std::uint32_t key, std::uint16_t stream) {
    return run(WorkRequest::write(memory->local(), {0, key}).to(*address, stream));
  };
  EXPECT_EQ(write(0, 300), Status::remote_access_error);
  EXPECT_EQ(write(5, 300), Status::flushed);
  EXPECT_EQ(write(5, 2), success);
  const WorkRequest copy = WorkRequest::copy(memory->local(0, 8), memory->local(8, 8));
  EXPECT_EQ(run(copy.on_stream(300)), Status::flushed);
  EXPECT_EQ(run(copy.on_stream(2)), success);
  EXPECT_NE(card.requests.back().builder, "memcpy");
  EXPECT_EQ(OUTCOME(dci.reset_stream(2)), Errc::invalid_argument);
  dci.reset_stream(300);
  EXPECT_EQ(write(5, 300), success);
  EXPECT_EQ(write(0, 1), Status::remote_access_error);
  EXPECT_EQ(dci.state(), QueuePairState::ready_to_send);
  EXPECT_EQ(write(0, 2), Status::remote_access_error);
  EXPECT_EQ(dci.state(), QueuePairState::error);
  dci.reset();
  EXPECT_EQ(write(5, 1), success);
}

TEST_F(Mlx5Dc, WhatACardsInitiatorCannotDoIsRefused) {
  start_dc();
  const Mkey mkey(side->domain);
  EXPECT_TRUE(says(run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local())),
                   Errc::unsupported, "use a queue pair"));
  EXPECT_TRUE(says(OUTCOME(DcInitiator(side->domain, {.streams = DcStreams{.concurrent = 16}})),
                   Errc::invalid_argument, "streams.concurrent"));
  Side soft({.name = "shm"});
  SharedReceiveQueue other(soft.domain);
  DcTarget target(soft.domain, {.shared_receives = &other, .completions = &soft.receive_cq});
  const DcAddress in_software(target.descriptor());
  EXPECT_TRUE(says(run(WorkRequest::send({}).to(in_software)), Errc::unreachable, "software"));
  EXPECT_TRUE(card.requests.empty());
}

TEST_F(Mlx5Dc, CardWithoutItSaysSo) {
  card.has_dc = false;
  start();
  EXPECT_EQ(feature("DC").support, Support::unsupported);
  EXPECT_TRUE(says(OUTCOME(DcInitiator(side->domain)), Errc::unsupported, "has no DC"));
}

}  // namespace
}  // namespace verbline::test
