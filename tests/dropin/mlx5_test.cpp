#include <infiniband/mlx5dv.h>

#include <cstring>

#include "dropin/fixture.hpp"

// libmlx5, under `verbline run --as mlx5`.

namespace verbline::test {
namespace {

class DropInMlx5 : public DropIn {
 protected:
  static bool runs_as_mlx5() { return runs_with({"VERBLINE_RUN_AS=mlx5"}); }

  Side make_mlx5_side(const SideOptions& options, mlx5dv_qp_init_attr mlx5) {
    ibv_qp_init_attr_ex wanted = qp_attributes(options);
    return {wanted.send_cq, made(mlx5dv_create_qp(context, &wanted, &mlx5)), make_region(8 * kib)};
  }

  /// Connects a new `a` to `b`, and makes an mkey for the first 1024 bytes of its memory. `set`
  /// gives the mkey one more attribute.
  mlx5dv_mkey* make_mkey(std::uint32_t flag, const std::function<void(mlx5dv_qp_ex*)>& set) {
    a = make_mlx5_side({.send_ops = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ},
                       {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                        .send_ops_flags = MLX5DV_QP_EX_WITH_MKEY_CONFIGURE});
    b = make_side();
    connect(a, b);
    mlx5dv_mkey_init_attr wanted{pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | flag, 1};
    mlx5dv_mkey* mkey = made(mlx5dv_create_mkey(&wanted));
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp);
    mlx5dv_qp_ex* mlx5 = mlx5dv_qp_ex_from_ibv_qp_ex(qp);
    mlx5dv_mkey_conf_attr configuration{};
    const ibv_sge memory = a.memory.sge(1024);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    mlx5dv_wr_mkey_configure(mlx5, mkey, 3, &configuration);
    mlx5dv_wr_set_mkey_access_flags(mlx5, IBV_ACCESS_LOCAL_WRITE);
    mlx5dv_wr_set_mkey_layout_list(mlx5, 1, &memory);
    set(mlx5);
    must(ibv_wr_complete(qp));
    must(a.next().status);
    return mkey;
  }

  ibv_wc_status transfer(ibv_wr_opcode opcode, const mlx5dv_mkey* mkey, std::uint32_t length) {
    must(a.post(opcode, {0, length, mkey->lkey}, b.memory.at()));
    return a.next().status;
  }
};

TEST_F(DropInMlx5, IsRefusedUnlessItIsAskedFor) {
  EXPECT_FALSE(mlx5dv_is_supported(context->device));
  mlx5dv_context_attr flags{};
  EXPECT_EQ(error_of(mlx5dv_open_device(context->device, &flags)), EOPNOTSUPP);
  mlx5dv_context attributes{};
  EXPECT_EQ(mlx5dv_query_device(context, &attributes), EOPNOTSUPP);
  ibv_qp_init_attr_ex wanted = qp_attributes({});
  EXPECT_EQ(error_of(mlx5dv_create_qp(context, &wanted, nullptr)), EOPNOTSUPP);
  mlx5dv_mkey_init_attr mkey{pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 1};
  EXPECT_EQ(error_of(mlx5dv_create_mkey(&mkey)), EOPNOTSUPP);
}

TEST_F(DropInMlx5, T10DifIsAddedOnTheWireAndCheckedOnTheWayBack) {
  if (!runs_as_mlx5()) {
    return;
  }
  const mlx5dv_sig_t10dif dif{MLX5DV_SIG_T10DIF_CRC, 0, 0x1234, 0x0a0b0c0d,
                              MLX5DV_SIG_T10DIF_FLAG_REF_REMAP};
  const mlx5dv_sig_block_domain wire{MLX5DV_SIG_TYPE_T10DIF, {&dif}, MLX5DV_BLOCK_SIZE_512};
  const mlx5dv_sig_block_attr signature{.wire = &wire, .check_mask = 0xff};
  mlx5dv_mkey* mkey = make_mkey(MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE, [&](mlx5dv_qp_ex* qp) {
    mlx5dv_wr_set_mkey_sig_block(qp, &signature);
  });
  // Leading zeros do not change this CRC, whose check value for "123456789" is 0xd0db.
  std::memset(a.memory.bytes.data(), 0, 1024);
  std::ranges::copy(bytes_of(std::string_view("123456789")), &a.memory.bytes[512 - 9]);
  must(transfer(IBV_WR_RDMA_WRITE, mkey, 1040));
  const auto field = [&](std::size_t offset) {
    return be64toh(*reinterpret_cast<const std::uint64_t*>(&b.memory.bytes[offset]));
  };
  EXPECT_TRUE(same(b.memory.bytes.first(512), a.memory.bytes.first(512)));
  EXPECT_EQ(field(512), 0xd0db'1234'0a0b0c0dU);
  EXPECT_EQ(field(1032), 0x0000'1234'0a0b0c0eU);
  b.memory.bytes[1039] = std::byte{0xff};
  must(transfer(IBV_WR_RDMA_READ, mkey, 1040));
  mlx5dv_mkey_err error{};
  must(mlx5dv_mkey_check(mkey, &error));
  EXPECT_EQ(error.err_type, MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG);
  must(mlx5dv_mkey_check(mkey, &error));
  EXPECT_EQ(error.err_type, MLX5DV_MKEY_NO_ERR);
}

TEST_F(DropInMlx5, CryptoNeedsTheKeyTagOfItsDek) {
  if (!runs_as_mlx5()) {
    return;
  }
  mlx5dv_dek_init_attr secret{.key_size = MLX5DV_CRYPTO_KEY_SIZE_128,
                              .has_keytag = true,
                              .pd = pd,
                              .comp_mask = MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN};
  // The keys and the data unit number of vector 2 of IEEE 1619, and then the tag.
  std::memset(&secret.key[0], 0x11, 16);
  std::memset(&secret.key[16], 0x22, 16);
  std::memset(&secret.key[32], 't', 8);
  mlx5dv_crypto_attr crypto{.encrypt_on_tx = true,
                            .data_unit_size = MLX5DV_BLOCK_SIZE_512,
                            .initial_tweak = {0x33, 0x33, 0x33, 0x33, 0x33},
                            .dek = made(mlx5dv_dek_create(context, &secret))};
  const auto encrypt_with = [&](char tag) {
    std::memset(&crypto.keytag[0], tag, 8);
    const mlx5dv_mkey* mkey = make_mkey(MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO, [&](mlx5dv_qp_ex* qp) {
      mlx5dv_wr_set_mkey_crypto(qp, &crypto);
    });
    std::memset(a.memory.bytes.data(), 0x44, 1024);
    return transfer(IBV_WR_RDMA_WRITE, mkey, 1024);
  };
  EXPECT_EQ(encrypt_with('t'), IBV_WC_SUCCESS);
  EXPECT_EQ(be64toh(*reinterpret_cast<const std::uint64_t*>(b.memory.bytes.data())),
            0xc454185e6a16936eU);
  EXPECT_EQ(encrypt_with('u'), IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(is_blank(b.memory.bytes));
}

TEST_F(DropInMlx5, WrongDcKeyOrLostTargetFailsTheInitiatorUntilItsReset) {
  if (!runs_as_mlx5()) {
    return;
  }
  ibv_srq_init_attr receives{.attr = {.max_wr = 4, .max_sge = 1}};
  mlx5dv_qp_init_attr dc{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC};
  dc.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
  a = make_mlx5_side({.type = IBV_QPT_DRIVER, .send_ops = IBV_QP_EX_WITH_RDMA_WRITE}, dc);
  dc.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  dc.dc_init_attr.dct_access_key = 77;
  b = make_mlx5_side({.type = IBV_QPT_DRIVER, .srq = made(ibv_create_srq(pd, &receives))}, dc);
  constexpr int path = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU;
  b.bring_to(IBV_QPS_INIT);
  must(b.modify({b.change_to(IBV_QPS_RTR).attributes, path | IBV_QP_MIN_RNR_TIMER}));
  ibv_ah_attr address = own_address(context);
  ibv_ah* ah = made(ibv_create_ah(pd, &address));
  fill_pattern(a.memory.bytes);
  const std::uint32_t target = b.number();
  const auto write_with = [&](std::uint64_t key) {
    must(a.modify({{.qp_state = IBV_QPS_RESET}}));
    must(a.modify(
        {a.change_to(IBV_QPS_INIT).attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT}));
    must(a.modify({a.change_to(IBV_QPS_RTR).attributes, path}));
    a.bring_to(IBV_QPS_RTS);
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, b.memory.at().key, b.memory.at().address);
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah, target, key);
    ibv_wr_set_sge(qp, a.memory.mr->lkey, a.memory.at().address, 8 * kib);
    must(ibv_wr_complete(qp));
    return a.next().status;
  };
  EXPECT_EQ(write_with(78), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(is_blank(b.memory.bytes));
  EXPECT_TRUE(a.state() == IBV_QPS_ERR && b.state() == IBV_QPS_RTR);
  EXPECT_EQ(write_with(77), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(b.memory.bytes, a.memory.bytes));

  must(ibv_destroy_qp(b.qp));
  a.timeout = short_timeout;
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(write_with(77), IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(std::chrono::steady_clock::now() - start, shortest_retries);
}

}  // namespace
}  // namespace verbline::test
