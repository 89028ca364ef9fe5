#include <arpa/inet.h>
#include <netinet/ip.h>
#include <sys/mman.h>

#include <array>
#include <cstring>

#include "dropin/fixture.hpp"

// Regions, windows and datagrams.

// NOLINTBEGIN(readability-redundant-declaration): the headers of rdma-core 44 lack these.
extern "C" {
struct ibv_buf;
void* ibv_alloc_buf(ibv_pd* pd, std::size_t size, ibv_buf** buf);
void ibv_free_buf(ibv_buf* buf);
ibv_mr* ibv_reg_buf_mr(ibv_pd* pd, ibv_buf* buf, void* addr, std::size_t length, int access);
}
// NOLINTEND(readability-redundant-declaration)

namespace verbline::test {
namespace {

class DropInMemory : public DropIn {
 protected:
  DropInMemory() {
    fill_pattern(a.memory.bytes);
    reconnect();
  }

  void reconnect() {
    must(a.modify({{.qp_state = IBV_QPS_RESET}}));
    must(b.modify({{.qp_state = IBV_QPS_RESET}}));
    connect(a, b);
  }

  /// Whether `b` refuses the request. It connects the QPs again.
  bool refuses(ibv_wr_opcode opcode, std::size_t length, Remote remote) {
    const ibv_wc_status status = a.run(opcode, length, remote);
    reconnect();
    return status == IBV_WC_REM_ACCESS_ERR;
  }

  static MutableBytes map(std::size_t size, int protection, void* address = nullptr) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
    return {static_cast<std::byte*>(::mmap(address, size, protection, flags, -1, 0)), size};
  }
};

TEST_F(DropInMemory, AllocatedBufferIsRegisteredOnlyWithinItsRangeAndDomain) {
  ibv_buf* buffer = nullptr;
  auto* bytes = static_cast<std::byte*>(made(ibv_alloc_buf(pd, 100, &buffer)));
  const OpenDevice other;
  EXPECT_EQ(error_of(ibv_reg_buf_mr(other.pd, buffer, bytes, 100, all_rights)), EINVAL);
  EXPECT_EQ(error_of(ibv_reg_buf_mr(pd, buffer, bytes + 1, 100, all_rights)), EINVAL);
  const Region region{made(ibv_reg_buf_mr(pd, buffer, bytes + 1, 99, all_rights)), {bytes + 1, 99}};
  must(a.run(IBV_WR_RDMA_WRITE, 99, region.at()));
  EXPECT_TRUE(same(region.bytes, a.memory.bytes.first(99)));
  must(ibv_dereg_mr(region.mr));
  ibv_free_buf(buffer);
}

TEST_F(DropInMemory, Type1WindowHasItsOwnRangeAndRightsUntilItIsBoundAgain) {
  ibv_mw* window = made(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
  const std::uint64_t start = b.memory.at(64).address;
  const auto bind = [&](std::uint64_t length) {
    ibv_mw_bind request{.send_flags = IBV_SEND_SIGNALED,
                        .bind_info = {b.memory.mr, start, length, IBV_ACCESS_REMOTE_WRITE}};
    must(ibv_bind_mw(b.qp, window, &request));
    const ibv_wc bound = b.next();
    EXPECT_TRUE(bound.status == IBV_WC_SUCCESS && bound.opcode == IBV_WC_BIND_MW);
    return Remote{start, window->rkey};
  };
  const Remote first = bind(16);
  EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, 17, first));
  EXPECT_TRUE(refuses(IBV_WR_RDMA_READ, 16, first));
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 16, first), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(b.memory.bytes.subspan(64, 16), a.memory.bytes.first(16)));
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr), EBUSY);
  const Remote second = bind(32);
  EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, 16, first));
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 32, second), IBV_WC_SUCCESS);
  EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, 1, bind(0)));
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr), 0);
}

TEST_F(DropInMemory, Type2WindowServesOneQpUntilItIsInvalidated) {
  ibv_mw* window = made(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
  const std::uint32_t key = ibv_inc_rkey(window->rkey);
  ibv_send_wr bind{.opcode = IBV_WR_BIND_MW};
  bind.bind_mw = {
      window,
      key,
      {b.memory.mr, b.memory.at(64).address, 16, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED}};
  must(b.run(bind));
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, {8, key}), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(b.memory.bytes.subspan(72, 8), a.memory.bytes.first(8)));
  const Side stranger = make_side();
  connect(stranger, make_side());
  EXPECT_EQ(stranger.run(IBV_WR_RDMA_WRITE, 8, {8, key}), IBV_WC_REM_ACCESS_ERR);
  must(b.receive(8));
  must(a.run({.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key}));
  const ibv_wc received = b.next();
  EXPECT_TRUE(received.wc_flags == IBV_WC_WITH_INV && received.invalidated_rkey == key);
  EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, 8, {8, key}));
  must(b.run(bind));
  EXPECT_EQ(b.run({.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key}), IBV_WC_SUCCESS);
  must(b.run(bind));
  EXPECT_EQ(b.run(bind), IBV_WC_MW_BIND_ERR) << "it is bound already";
}

TEST_F(DropInMemory, RegionIsAddressedByItsIovaOrFromZero) {
  const MutableBytes bytes = b.memory.bytes;
  const std::uint64_t iova = 0x7000'0000 + (b.memory.at().address % 65536);
  const ibv_mr* moved = made(ibv_reg_mr_iova(pd, bytes.data(), 64, iova, all_rights));
  const ibv_mr* zero = made(ibv_reg_mr(pd, &bytes[64], 64, all_rights | IBV_ACCESS_ZERO_BASED));
  must(a.run(IBV_WR_RDMA_WRITE, 8, {iova + 56, moved->rkey}));
  EXPECT_TRUE(same(bytes.subspan(56, 8), a.memory.bytes.first(8)));
  // The address of a local buffer counts in the same way.
  must(b.post(IBV_WR_RDMA_WRITE, {iova + 56, 8, moved->lkey}, {16, zero->rkey}));
  must(b.next().status);
  EXPECT_TRUE(same(bytes.subspan(80, 8), a.memory.bytes.first(8)));
  EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, 8, {b.memory.at().address, moved->rkey}));
  EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, 8, {57, zero->rkey}));
}

TEST_F(DropInMemory, RegistrationNeedsMappedMemoryWithTheRights) {
  const MutableBytes bytes = map(128 * kib, PROT_READ);
  const auto error_for = [&](unsigned rights) {
    return error_of(ibv_reg_mr(pd, bytes.data(), bytes.size(), rights));
  };
  EXPECT_EQ(error_for(IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(error_for(IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(error_for(IBV_ACCESS_LOCAL_WRITE), EFAULT);
  must(::munmap(&bytes[64 * kib], 64 * kib));
  EXPECT_EQ(error_for(IBV_ACCESS_REMOTE_READ), EFAULT);
  must(::munmap(bytes.data(), 64 * kib));
}

TEST_F(DropInMemory, MemoryThatIsUnmappedWhileRegisteredFailsTheRequest) {
  a.memory = make_region(256 * kib);
  const MutableBytes bytes = map(256 * kib, PROT_READ | PROT_WRITE);
  const Region gone{made(ibv_reg_mr(pd, bytes.data(), bytes.size(), all_rights)), bytes};
  must(a.run(IBV_WR_RDMA_WRITE, 8, gone.at()));
  must(a.run(IBV_WR_RDMA_READ, bytes.size(), gone.at()));
  // The addresses stay reserved, so that no other mapping takes them.
  map(bytes.size(), PROT_NONE, bytes.data());
  for (const std::size_t length : {std::size_t{8}, 20 * kib, 256 * kib}) {
    EXPECT_TRUE(refuses(IBV_WR_RDMA_WRITE, length, gone.at())) << length;
    EXPECT_TRUE(refuses(IBV_WR_RDMA_READ, length, gone.at())) << length;
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      must(b.post(opcode, gone.sge(length), a.memory.at()));
      EXPECT_EQ(b.next().status, IBV_WC_LOC_PROT_ERR) << length;
      reconnect();
    }
  }
  EXPECT_TRUE(refuses(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, gone.at()));
  must(::munmap(bytes.data(), bytes.size()));
}

class DropInUd : public DropIn {
 protected:
  static constexpr std::size_t grh = sizeof(ibv_grh);

  DropInUd() {
    a = make_ud();
    b = make_ud();
    fill_pattern(a.memory.bytes);
  }

  Side make_ud() {
    const Side side = make_side({.type = IBV_QPT_UD});
    side.bring_to(IBV_QPS_RTS);
    return side;
  }

  ibv_wc_status send(const Side& from, const Side& to, std::size_t length,
                     std::uint32_t key = qkey) {
    ibv_send_wr request{.opcode = IBV_WR_SEND};
    request.wr.ud = {ah, to.number(), key};
    return from.run(request, from.memory.sge(length));
  }

  ibv_ah_attr address = own_address(context);
  ibv_ah* ah = made(ibv_create_ah(pd, &address));
};

TEST_F(DropInUd, HeaderAndCompletionLeadBackToTheSender) {
  address.grh.traffic_class = 0x28;
  ah = made(ibv_create_ah(pd, &address));
  must(b.receive(grh + 100));
  must(send(a, b, 100));
  ibv_wc received = b.next();
  EXPECT_TRUE(received.byte_len == grh + 100 && received.wc_flags == IBV_WC_GRH);
  EXPECT_EQ(received.src_qp, a.number());
  EXPECT_EQ(received.sl, 0xa) << "the packet type, for UDP over IPv4";
  EXPECT_TRUE(same(b.memory.bytes.subspan(grh, 100), a.memory.bytes.first(100)));
  iphdr ip{};
  std::memcpy(&ip, &b.memory.bytes[grh - sizeof ip], sizeof ip);
  EXPECT_TRUE(ip.version == 4 && ip.protocol == IPPROTO_UDP && ip.ttl == 9 && ip.tos == 0x28);
  EXPECT_TRUE(ip.saddr == htonl(INADDR_LOOPBACK) && ip.daddr == ip.saddr);
  EXPECT_EQ(ntohs(ip.tot_len), 20 + 8 + 12 + 8 + 100 + 4) << "IP, UDP, BTH, DETH, message, ICRC";
  unsigned sum = 0;
  for (const std::uint16_t word : std::bit_cast<std::array<std::uint16_t, 10>>(ip)) {
    sum += word;
  }
  EXPECT_EQ(sum % 0xffff, 0U);
  ah = made(
      ibv_create_ah_from_wc(pd, &received, reinterpret_cast<ibv_grh*>(b.memory.bytes.data()), 1));
  must(a.receive(grh));
  must(send(b, a, 0));
  EXPECT_EQ(a.next().src_qp, b.number());
}

TEST_F(DropInUd, WrongQKeyIsDroppedAndTheHighBitMeansTheQpsOwn) {
  must(b.receive(100));
  EXPECT_EQ(send(a, b, 1, qkey + 1), IBV_WC_SUCCESS);
  EXPECT_EQ(send(a, b, 2, 0x8000'0000), IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().byte_len, grh + 2);
}

TEST_F(DropInUd, DatagramWithoutAReceiveIsDropped) {
  const Side witness = make_ud();
  must(witness.receive(100));
  EXPECT_EQ(send(a, b, 1), IBV_WC_SUCCESS);
  must(send(a, witness, 1));
  must(witness.next().status);
  must(b.receive(100));
  must(send(a, b, 2));
  EXPECT_EQ(b.next().byte_len, grh + 2);
}

TEST_F(DropInUd, ReceiveNeedsRoomForTheHeader) {
  must(b.receive(grh + 9));
  EXPECT_EQ(send(a, b, 10), IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(is_blank(b.memory.bytes.subspan(grh + 9)));
}

TEST_F(DropInUd, SendOverTheMtuStopsOnlyTheSendQueueUntilRts) {
  EXPECT_EQ(a.post({.opcode = IBV_WR_SEND}), EINVAL) << "it has no address handle";
  must(a.receive(100));
  must(b.receive(8 * kib));
  EXPECT_EQ(send(a, b, 4097), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_SQE);
  EXPECT_EQ(send(a, b, 1), IBV_WC_WR_FLUSH_ERR);
  must(send(b, a, 1));
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  must(a.modify({{.qp_state = IBV_QPS_RTS}}));
  EXPECT_EQ(send(a, b, 4096), IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().byte_len, grh + 4096);
}

TEST_F(DropInUd, InfiniBandNeedsOnlyALid) {
  if (!runs_with({"VERBLINE_RUN_LINK=infiniband"})) {
    return;
  }
  ASSERT_TRUE(address.is_global == 0 && address.dlid != 0);
  must(b.receive(100));
  must(send(a, b, 1));
  const ibv_wc received = b.next();
  EXPECT_TRUE(received.wc_flags == 0 && received.slid == address.dlid);
  EXPECT_EQ(b.memory.bytes[grh], a.memory.bytes[0]);
  a = make_side();
  b = make_side();
  connect(a, b);
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbline::test
