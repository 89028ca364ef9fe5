#include <array>

#include "dropin/fixture.hpp"

// The states of a QP, posting, and the lifetime of objects.

namespace verbline::test {
namespace {

using DropInQp = DropIn;

TEST_F(DropInQp, TransitionNeedsEachOfItsAttributesAndTakesNoForeignOne) {
  for (const Side& side : {a, make_side({.type = IBV_QPT_UD})}) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      const ibv_qp_state before = side.state();
      const auto [attributes, mask] = side.change_to(state, b.number());
      for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit *= 2) {
        if ((mask & bit) != 0) {
          EXPECT_EQ(side.modify({attributes, mask & ~bit}), EINVAL) << state << " without " << bit;
        }
      }
      const int foreign = side.qp == a.qp ? IBV_QP_QKEY : IBV_QP_DEST_QPN;
      EXPECT_EQ(side.modify({attributes, mask | foreign}), EINVAL);
      EXPECT_EQ(side.modify({attributes, mask | IBV_QP_CAP}), EINVAL);
      EXPECT_EQ(side.state(), before);
      EXPECT_EQ(side.modify({attributes, mask}), 0);
      EXPECT_EQ(side.state(), state);
    }
  }
}

TEST_F(DropInQp, RefusesTransitionsThatVerbsDoesNotHave) {
  const auto refuses = [&](std::initializer_list<ibv_qp_state> states) {
    for (const ibv_qp_state state : states) {
      EXPECT_EQ(a.modify(a.change_to(state)), EINVAL) << a.state() << " to " << state;
    }
  };
  refuses({IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE, IBV_QPS_ERR});
  a.bring_to(IBV_QPS_INIT);
  refuses({IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE});
  a.bring_to(IBV_QPS_RTR);
  refuses({IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_SQD});
  a.bring_to(IBV_QPS_RTS);
  refuses({IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_SQE, IBV_QPS_UNKNOWN});
  must(a.modify({{.qp_state = IBV_QPS_ERR}}));
  refuses({IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD});
}

TEST_F(DropInQp, RefusesValuesThatACardRefuses) {
  a.bring_to(IBV_QPS_INIT);
  std::vector changes(5, a.change_to(IBV_QPS_RTR, b.number()));
  changes[0].attributes.ah_attr.is_global = 0;
  changes[1].attributes.ah_attr.port_num = 2;
  changes[2].attributes.ah_attr.grh.sgid_index = 200;
  changes[3].attributes.max_dest_rd_atomic = 200;
  changes[4].attributes.path_mtu = {};
  for (const Change& change : changes) {
    EXPECT_EQ(a.modify(change), EINVAL) << &change - changes.data();
  }
  EXPECT_EQ(a.state(), IBV_QPS_INIT);
}

TEST_F(DropInQp, TakesReceivesFromInitAndSendsFromRtsAndFlushesBothInError) {
  EXPECT_EQ(a.receive(8), EINVAL);
  a.bring_to(IBV_QPS_INIT);
  EXPECT_EQ(a.receive(8, 1), 0);
  a.bring_to(IBV_QPS_RTR, b.number());
  EXPECT_EQ(a.post({.opcode = IBV_WR_SEND}), EINVAL);
  must(a.modify({{.qp_state = IBV_QPS_ERR}}));
  must(a.post({.wr_id = 2, .opcode = IBV_WR_SEND}));
  must(a.receive(8, 3));
  for (const std::uint64_t id : {1U, 2U, 3U}) {
    const ibv_wc flushed = a.next();
    EXPECT_TRUE(flushed.wr_id == id && flushed.qp_num == a.number()) << id;
    EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
  }
}

TEST_F(DropInQp, ResponderInRtrServesAndReportsCommEstOnce) {
  a.bring_to(IBV_QPS_RTS, b.number());
  b.bring_to(IBV_QPS_RTR, a.number());
  fill_pattern(b.memory.bytes);
  EXPECT_EQ(a.run(IBV_WR_RDMA_READ, 8 * kib, b.memory.at()), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(a.memory.bytes, b.memory.bytes));
  EXPECT_TRUE(reports(IBV_EVENT_COMM_EST, b.qp));
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()), IBV_WC_SUCCESS);
  EXPECT_FALSE(is_readable(context->async_fd));
  EXPECT_EQ(b.state(), IBV_QPS_RTR);
}

TEST_F(DropInQp, SqdFinishesEarlierRequestsAndHoldsLaterOnes) {
  connect(a, b);
  must(a.post({.wr_id = 1, .opcode = IBV_WR_SEND}));
  must(a.modify({{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                 IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY}));
  must(a.post(IBV_WR_RDMA_WRITE, a.memory.sge(8), b.memory.at()));
  EXPECT_FALSE(is_readable(context->async_fd));
  must(b.receive(8));
  EXPECT_TRUE(reports(IBV_EVENT_SQ_DRAINED, a.qp));
  EXPECT_EQ(a.next().wr_id, 1U);
  EXPECT_EQ(b.next().opcode, IBV_WC_RECV);
  EXPECT_EQ(b.run(IBV_WR_RDMA_READ, 8, a.memory.at()), IBV_WC_SUCCESS);
  EXPECT_TRUE(a.has_no_completion());
  EXPECT_EQ(a.state(), IBV_QPS_SQD);
  must(a.modify({{.qp_state = IBV_QPS_RTS}}));
  EXPECT_EQ(a.next().opcode, IBV_WC_RDMA_WRITE);
  must(a.modify({{.qp_state = IBV_QPS_SQD}}));
  EXPECT_FALSE(is_readable(context->async_fd)) << "the event was not asked for";
}

TEST_F(DropInQp, ResetDropsRequestsSilentlyAndAllowsANewConnection) {
  connect(a, b);
  for (int round = 0; round < 6; ++round) {
    EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()), IBV_WC_SUCCESS) << round;
    EXPECT_EQ(b.run(IBV_WR_RDMA_READ, 8, a.memory.at()), IBV_WC_SUCCESS) << round;
    must(a.receive(8));
    must(a.post({.opcode = IBV_WR_SEND}));
    // One side is connected again before the other side is reset.
    for (const auto& [side, peer] : {std::pair(a, b), std::pair(b, a)}) {
      must(side.modify({{.qp_state = IBV_QPS_RESET}}));
      EXPECT_TRUE(side.has_no_completion());
      side.bring_to(IBV_QPS_RTS, peer.number());
    }
  }
}

TEST_F(DropInQp, WrongPsnExhaustsTheRetriesAndWritesNothing) {
  b.bring_to(IBV_QPS_RTS, a.number());
  a.bring_to(IBV_QPS_RTR, b.number());
  Change change = a.change_to(IBV_QPS_RTS);
  change.attributes.sq_psn += 100;
  change.attributes.timeout = short_timeout;
  must(a.modify(change));
  fill_pattern(a.memory.bytes);
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(is_blank(b.memory.bytes));
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

// `ibv_srq_pingpong` exits with requests to a peer that has finished, and must not see them fail.
TEST_F(DropInQp, RequestsToADestroyedPeerFailOnlyAfterTheRetries) {
  Side late = make_side();
  const Side peer_of_late = make_side();
  a.timeout = late.timeout = short_timeout;
  connect(a, b);
  connect(late, peer_of_late);
  must(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()));
  must(late.run(IBV_WR_RDMA_WRITE, 8, peer_of_late.memory.at()));
  // No receive waits for it.
  must(a.post({.opcode = IBV_WR_SEND}));
  const auto start = std::chrono::steady_clock::now();
  must(ibv_destroy_qp(b.qp));
  must(ibv_destroy_qp(peer_of_late.qp));
  EXPECT_EQ(a.next().status, IBV_WC_RETRY_EXC_ERR);
  const auto first_failure = std::chrono::steady_clock::now();
  EXPECT_GE(first_failure - start, shortest_retries);

  EXPECT_EQ(late.state(), IBV_QPS_RTS);
  EXPECT_EQ(late.run(IBV_WR_SEND, 8), IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(std::chrono::steady_clock::now() - first_failure, shortest_retries);
}

TEST_F(DropInQp, PeerThatDoesNotExistFailsOnlyTheFirstRequest) {
  const std::uint32_t destroyed = b.number();
  must(ibv_destroy_qp(b.qp));
  const auto start = std::chrono::steady_clock::now();
  std::vector<Side> sides;
  for (const std::uint32_t peer : {0U, 1U, destroyed}) {
    Side& side = sides.emplace_back(make_side());
    side.timeout = short_timeout;
    side.bring_to(IBV_QPS_RTS, peer);
    must(side.post({.opcode = IBV_WR_SEND}));
  }
  for (const Side& side : sides) {
    EXPECT_EQ(side.next().status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_GE(std::chrono::steady_clock::now() - start, shortest_retries);
    EXPECT_EQ(side.run(IBV_WR_SEND, 8), IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(side.state(), IBV_QPS_ERR);
  }
}

TEST_F(DropInQp, SendWithoutAReceiveExhaustsTheRnrRetries) {
  b.bring_to(IBV_QPS_RTS, a.number());
  a.bring_to(IBV_QPS_RTR, b.number());
  Change change = a.change_to(IBV_QPS_RTS);
  change.attributes.rnr_retry = 1;
  must(a.modify(change));
  EXPECT_EQ(a.run(IBV_WR_SEND, 8), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(DropInQp, UcDropsMessagesThatGetNoReceiveAndGoesOn) {
  a = make_side({.type = IBV_QPT_UC, .bytes = mib});
  b = make_side({.type = IBV_QPT_UC, .bytes = mib});
  connect(a, b);
  for (const std::size_t length : {std::size_t{8}, 20 * kib, mib}) {
    must(a.post(IBV_WR_SEND, a.memory.sge(length)));
    must(a.post(IBV_WR_RDMA_WRITE_WITH_IMM, a.memory.sge(length), b.memory.at()));
    must(a.post(IBV_WR_SEND, a.memory.sge(length)));
    for (int count = 0; count < 3; ++count) {
      EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
    }
    EXPECT_TRUE(b.has_no_completion());
    must(b.receive(mib));
    must(a.run(IBV_WR_SEND, length - 1));
    EXPECT_EQ(b.next().byte_len, length - 1);
  }
}

TEST_F(DropInQp, ListsArePostedUpToTheBadRequest) {
  connect(a, b);
  std::array<ibv_recv_wr, 6> receives{};
  std::array<ibv_send_wr, 6> sends{};
  for (std::size_t index = 0; index < 5; ++index) {
    receives.at(index) = {.wr_id = index, .next = &receives.at(index + 1)};
    sends.at(index) = {.next = &sends.at(index + 1), .opcode = IBV_WR_SEND};
  }
  ibv_recv_wr* bad_receive = nullptr;
  EXPECT_EQ(ibv_post_recv(b.qp, receives.data(), &bad_receive), ENOMEM);
  EXPECT_EQ(bad_receive, &receives[4]);
  ibv_send_wr* bad = nullptr;
  sends[1].num_sge = 2;
  EXPECT_EQ(ibv_post_send(a.qp, sends.data(), &bad), EINVAL);
  EXPECT_EQ(bad, &sends[1]);
  // A request that is not signalled keeps its place in the queue.
  EXPECT_EQ(b.next().wr_id, 0U);
  EXPECT_EQ(ibv_post_send(a.qp, &sends[2], &bad), ENOMEM);
  EXPECT_EQ(bad, &sends[5]);
  for (const std::uint64_t id : {1U, 2U, 3U}) {
    EXPECT_EQ(b.next().wr_id, id);
  }
  EXPECT_EQ(b.post({.opcode = IBV_WR_TSO}), EINVAL);
  EXPECT_EQ(b.post({.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE}, b.memory.sge(kib)),
            ENOMEM);
}

TEST_F(DropInQp, BatchIsPostedWholeOrNotAtAll) {
  a = make_side({.send_ops = IBV_QP_EX_WITH_RDMA_WRITE});
  connect(a, b);
  fill_pattern(a.memory.bytes);
  ibv_qp_ex* qp = made(ibv_qp_to_qp_ex(a.qp));
  const auto begin_writes = [&](std::size_t count, std::size_t offset) {
    ibv_wr_start(qp);
    for (qp->wr_id = 0; qp->wr_id < count; ++qp->wr_id) {
      qp->wr_flags = IBV_SEND_SIGNALED;
      ibv_wr_rdma_write(qp, b.memory.mr->rkey, b.memory.at(offset + qp->wr_id).address);
      ibv_wr_set_inline_data(qp, &a.memory.bytes[qp->wr_id], 1);
    }
  };
  begin_writes(2, 100);
  ibv_wr_abort(qp);
  begin_writes(2, 100);
  ibv_wr_set_inline_data(qp, a.memory.bytes.data(), kib);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  begin_writes(3, 0);
  EXPECT_EQ(ibv_wr_complete(qp), 0);
  begin_writes(2, 100);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM) << "only one place is free";
  for (const std::uint64_t id : {0U, 1U, 2U}) {
    EXPECT_EQ(a.next().wr_id, id);
  }
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 0), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(b.memory.bytes.first(3), a.memory.bytes.first(3)));
  EXPECT_TRUE(is_blank(b.memory.bytes.subspan(3)));
}

TEST_F(DropInQp, ExtendedCqGivesEachFieldOfEachCompletion) {
  ibv_cq_init_attr_ex wanted{.cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS};
  ibv_cq_ex* cq = made(ibv_create_cq_ex(context, &wanted));
  b = make_side({.cq = ibv_cq_ex_to_cq(cq)});
  connect(a, b);
  ibv_poll_cq_attr poll{};
  EXPECT_EQ(ibv_start_poll(cq, &poll), ENOENT);
  must(b.receive(64, 1));
  must(b.receive(64, 2));
  EXPECT_EQ(a.run({.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 0x01020304}, a.memory.sge(5)), 0);
  must(b.modify({{.qp_state = IBV_QPS_ERR}}));
  ASSERT_EQ(ibv_start_poll(cq, &poll), 0);
  EXPECT_TRUE(cq->wr_id == 1 && cq->status == IBV_WC_SUCCESS);
  EXPECT_TRUE(ibv_wc_read_opcode(cq) == IBV_WC_RECV && ibv_wc_read_byte_len(cq) == 5);
  EXPECT_TRUE(ibv_wc_read_wc_flags(cq) == IBV_WC_WITH_IMM &&
              ibv_wc_read_imm_data(cq) == 0x01020304);
  EXPECT_EQ(ibv_next_poll(cq), 0);
  EXPECT_TRUE(cq->wr_id == 2 && cq->status == IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(ibv_wc_read_qp_num(cq), b.number());
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
}

TEST_F(DropInQp, CreationFailsWithTheErrnoOfACard) {
  EXPECT_EQ(error_of(ibv_create_cq(context, 0, nullptr, nullptr, 0)), EINVAL);
  EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)),
            EINVAL);
  ibv_qp_init_attr_ex wanted = qp_attributes({.type = IBV_QPT_RAW_PACKET});
  EXPECT_EQ(error_of(ibv_create_qp_ex(context, &wanted)), EOPNOTSUPP);
  wanted = qp_attributes({.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_RDMA_READ});
  EXPECT_EQ(error_of(ibv_create_qp_ex(context, &wanted)), EOPNOTSUPP);
  wanted = qp_attributes({});
  wanted.cap.max_send_wr = UINT32_MAX;
  EXPECT_EQ(error_of(ibv_create_qp_ex(context, &wanted)), EINVAL);
  EXPECT_EQ(ibv_destroy_cq(wanted.send_cq), 0) << "the failed QP does not use it";
}

TEST_F(DropInQp, ObjectInUseCannotBeDestroyed) {
  OpenDevice other;
  ibv_comp_channel* channel = made(ibv_create_comp_channel(other.context));
  ibv_srq_init_attr wanted{.attr = {.max_wr = 4, .max_sge = 1}};
  ibv_srq* srq = made(ibv_create_srq(other.pd, &wanted));
  const Side side = other.make_side({.cq = other.make_cq(4, channel), .srq = srq});
  EXPECT_EQ(ibv_destroy_srq(srq), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(side.cq), EBUSY);
  must(ibv_destroy_qp(side.qp));
  EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);
  must(ibv_destroy_cq(side.cq));
  must(ibv_destroy_comp_channel(channel));
  must(ibv_destroy_srq(srq));
  EXPECT_EQ(ibv_dealloc_pd(other.pd), EBUSY);
  must(ibv_dereg_mr(side.memory.mr));
  EXPECT_EQ(ibv_dealloc_pd(other.pd), 0);
}

TEST_F(DropInQp, CleaningUpKeepsTheErrnoOfAnEarlierFailure) {
  connect(a, b);
  must(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()));
  errno = EDOM;
  must(ibv_destroy_qp(a.qp));
  must(b.modify({{.qp_state = IBV_QPS_ERR}}));
  must(ibv_destroy_qp(b.qp));
  EXPECT_EQ(errno, EDOM);
}

TEST_F(DropInQp, HandlesAndKeysOfAnotherContextAreRefused) {
  OpenDevice other;
  ibv_qp_init_attr_ex wanted = qp_attributes({.cq = other.make_cq()});
  EXPECT_EQ(error_of(ibv_create_qp_ex(context, &wanted)), EINVAL);
  ibv_comp_channel* channel = made(ibv_create_comp_channel(other.context));
  EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, channel, 0)), EINVAL);
  connect(a, b);
  EXPECT_EQ(a.run({.opcode = IBV_WR_SEND}, other.make_region(8).sge(8)), IBV_WC_LOC_PROT_ERR);
}

TEST_F(DropInQp, ClosingAContextDestroysItsObjects) {
  a.timeout = short_timeout;
  {
    OpenDevice other;
    const Side side =
        other.make_side({.cq = other.make_cq(4, ibv_create_comp_channel(other.context))});
    made(ibv_alloc_mw(other.pd, IBV_MW_TYPE_1));
    connect(a, side);
    must(ibv_req_notify_cq(side.cq, 0));
    EXPECT_EQ(side.run(IBV_WR_RDMA_WRITE, 8, a.memory.at()), IBV_WC_SUCCESS);
    must(side.receive(8));
  }
  EXPECT_EQ(a.run(IBV_WR_SEND, 8), IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace verbline::test
