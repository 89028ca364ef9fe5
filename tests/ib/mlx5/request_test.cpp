// The limits of an mlx5's requests and queues, and which requests reach the card.

#include <sys/mman.h>

#include <array>
#include <string>

#include "ib/mlx5/fixture.hpp"
#include "support/data.hpp"
#include "support/wqe.hpp"

namespace verbline::test {
namespace {

using Mlx5Requests = OnMlx5;

constexpr std::size_t two_gib = 2048 * mib;

/// Registered memory of more than 2 GiB. It shows the same few pages again and again.
class HugeMemory {
 public:
  static constexpr std::size_t part = 16 * mib;
  static constexpr std::size_t size = two_gib + part;

  explicit HugeMemory(ProtectionDomain& domain)
      : start_(static_cast<std::byte*>(::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                              MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    for (std::size_t offset = part; offset < size; offset += part) {
      EXPECT_NE(::mremap(start_, 0, part, MREMAP_MAYMOVE | MREMAP_FIXED, start_ + offset),
                MAP_FAILED);
    }
    region = domain.register_memory(bytes(), all_rights);
  }
  HugeMemory(const HugeMemory&) = delete;
  HugeMemory& operator=(const HugeMemory&) = delete;
  ~HugeMemory() {
    region = MemoryRegion();
    ::munmap(start_, size);
  }

  [[nodiscard]] MutableBytes bytes() const { return {start_, size}; }

  MemoryRegion region;

 private:
  std::byte* start_;
};

TEST_F(Mlx5Requests, WindowNeedsTheRightsOfItsRegion) {
  start();
  const MemoryWindow window = side->domain.create_window();
  for (const MemoryAccess rights : {MemoryAccess::local_write, MemoryAccess::bind_window}) {
    renew();
    const Memory lacking(side->domain, page, rights);
    EXPECT_EQ(side->run(WorkRequest::bind_window(window.key(1), lacking.local(), remote_rights)),
              Status::window_bind_error);
    EXPECT_TRUE(mentions(side->qp.error_reason(), "the region lacks"));
  }
}

TEST_F(Mlx5Requests, WindowOrListEntryOfMoreThanTwoGibIsRefusedByName) {
  start();
  const HugeMemory huge(side->domain);
  const Mkey mkey(side->domain);
  const std::array list{memory->local(), huge.region.local(0, two_gib + 1)};
  EXPECT_TRUE(says(configure(mkey, {.list = list}), Errc::invalid_argument,
                   "list[1] has 2147483649 bytes, and the most on mlx5_0 is 2 GiB"));
  const MemoryWindow window = side->domain.create_window();
  EXPECT_EQ(side->run(WorkRequest::bind_window(window.key(1), list[1], remote_rights)),
            Status::window_bind_error);
  EXPECT_TRUE(mentions(side->qp.error_reason(), "the most on mlx5_0 is 2 GiB"));
}

TEST_F(Mlx5Requests, BufferOfTwoGibOrMoreIsSplit) {
  start({.max_buffers = 1});
  const HugeMemory from(side->domain);
  const HugeMemory to(side->domain);
  fill_pattern(from.bytes().first(HugeMemory::part));
  side->post_receive(to.region.local(), 1);
  ASSERT_EQ(side->run(WorkRequest::send(from.region.local(0, two_gib))), success);
  EXPECT_EQ(side->next_receive().length, two_gib);
  EXPECT_TRUE(same(to.bytes().first(HugeMemory::part), from.bytes().first(HugeMemory::part)));

  renew({.max_buffers = 2});
  const std::array both{memory->local(0, 10), to.region.local()};
  side->post_receive(both, 2);
  ASSERT_EQ(side->run(WorkRequest::send(from.region.local(5, 100))), success);
  EXPECT_TRUE(same(to.bytes().first(90), from.bytes().subspan(15, 90)));
}

TEST_F(Mlx5Requests, SendCapacityThatDoesNotFitNamesTheOneThatDoes) {
  start();
  for (const bool offloads : {false, true}) {
    const std::uint32_t fits = offloads ? 1027 : 4031;
    EXPECT_EQ(OUTCOME(side->make({.send_capacity = fits, .offloads = offloads})), success);
    for (const std::uint32_t capacity : {fits + 1, 1'000'000U}) {
      EXPECT_TRUE(says(OUTCOME(side->make({.send_capacity = capacity, .offloads = offloads})),
                       Errc::invalid_argument, "the most on mlx5_0 is " + std::to_string(fits)));
    }
  }
}

TEST_F(Mlx5Requests, CopyGoesToTheCardUpToItsLimit) {
  card.on_query = [](mlx5dv_context& facts) { facts.max_wr_memcpy_length = page; };
  start();
  fill_pattern(memory->bytes);
  for (const std::size_t size : {page, page + 1}) {
    ASSERT_EQ(side->run(WorkRequest::copy(memory->local(0, size), memory->local(4 * size, size))),
              success);
    EXPECT_EQ(card.copies, 1U);
    EXPECT_TRUE(same(memory->part(4 * size, size), memory->part(0, size)));
  }
}

TEST_F(Mlx5Requests, RawWqeReachesTheCardWhateverItsOpcodeUnlessTheDriverWouldReadPastIt) {
  start();
  Wqe entry(Wqe::send, side->qp.number());
  entry.bytes[7] = std::byte{9};
  EXPECT_EQ(side->run(entry.request()), Status::local_operation_error);
  EXPECT_EQ(card.raw_wqes, 0U);
  renew();
  EXPECT_EQ(side->run(Wqe(0x25, side->qp.number()).request()), Status::local_operation_error);
  EXPECT_EQ(card.raw_wqes, 1U);
}

TEST_F(Mlx5Requests, RawWqeIsSignalledAndIsFencedBehindAConfiguration) {
  start();
  const Mkey mkey(side->domain);
  const Wqe quiet =
      Wqe(Wqe::write, side->qp.number(), 0).remote(memory->remote(page)).pointer(mkey.local(0, 8));
  side->qp.post(
      std::array{WorkRequest::map_list(mkey.key(), mkey_rights, memory->local()), quiet.request()});
  EXPECT_TRUE(side->has_no_completion());
  EXPECT_EQ(card.raw_wqe_flags, MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE);
}

TEST_F(Mlx5Requests, WhatACardsInitiatorCannotDoIsRefused) {
  start();
  DcInitiator dci(side->domain, {.completions = &side->send_cq});
  const auto run = [&](const WorkRequest& request) {
    return side->node.outcome(dci.execute(request));
  };
  const Mkey mkey(side->domain);
  EXPECT_TRUE(says(run(WorkRequest::map_list(mkey.key(), mkey_rights, memory->local())),
                   Errc::unsupported, "use a queue pair"));
  EXPECT_TRUE(says(OUTCOME(DcInitiator(side->domain, {.streams = DcStreams{.concurrent = 512}})),
                   Errc::invalid_argument, "streams.concurrent"));
  Side soft({.name = "shm"});
  SharedReceiveQueue other(soft.domain);
  DcTarget target(soft.domain, {.shared_receives = &other, .completions = &soft.receive_cq});
  const DcAddress in_software(target.descriptor());
  EXPECT_TRUE(says(run(WorkRequest::send({}).to(in_software)), Errc::unreachable, "software"));
}

TEST_F(Mlx5Requests, CardWithoutDcSaysSo) {
  card.has_dc = false;
  start();
  EXPECT_EQ(feature("DC").support, Support::unsupported);
  EXPECT_TRUE(says(OUTCOME(DcInitiator(side->domain)), Errc::unsupported, "has no DC"));
}

}  // namespace
}  // namespace verbline::test
