#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// Accesses to registered memory on shm, whose owner is polling on another thread and so copies too.

namespace verbline::test {
namespace {

class KernelPath : public testing::Test {
 protected:
  static constexpr std::size_t page = 4 * kib;
  static constexpr std::size_t size = 4 * mib;

  KernelPath() {
    endpoint = node.await(node.connect(descriptor_));
    remote = endpoint.import(descriptor_);
    node.await(endpoint.read(remote, 0, MutableBytes(local).first(page)));
  }
  ~KernelPath() override {
    is_over_ = true;
    owner_.join();
    ::munmap(memory.data(), size);
  }

  void SetUp() override {
    if (remote.path() != AccessPath::kernel) {
      GTEST_SKIP() << "the kernel does not allow copies between processes here";
    }
  }

  void protect(int rights) const { checked(::mprotect(memory.data(), size, rights), "mprotect"); }

  /// Writes and reads a batch of `count` pieces, often enough for every way of copying to be tried.
  /// `remote_offset` and `local_offset` give the places of each piece.
  template <class RemoteOffset, class LocalOffset>
  void expect_round_trips(std::size_t count, std::size_t length, RemoteOffset remote_offset,
                          LocalOffset local_offset) {
    std::vector<Piece> writes;
    std::vector<MutablePiece> reads;
    for (std::size_t index = 0; index < count; ++index) {
      const MutableBytes part = MutableBytes(local).subspan(local_offset(index), length);
      writes.push_back({remote_offset(index), part});
      reads.push_back({remote_offset(index), part});
    }
    Buffer expected(size);
    for (std::uint64_t round = 0; round < 60; ++round) {
      for (std::size_t index = 0; index < count; ++index) {
        fill_pattern(reads[index].data, (round * count) + index);
        std::ranges::copy(reads[index].data, &expected[reads[index].offset]);
      }
      node.await(endpoint.write(remote, writes));
      for (const MutablePiece& piece : reads) {
        fill_blank(piece.data);
      }
      node.await(endpoint.read(remote, reads));
      for (const MutablePiece& piece : reads) {
        ASSERT_TRUE(same(piece.data, Bytes(expected).subspan(piece.offset, length))) << round;
      }
    }
  }

  MutableBytes memory{static_cast<std::byte*>(::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                      size};
  Buffer local = Buffer(size);
  Node node{{.transports = Transport::shm}};
  Endpoint endpoint;
  RemoteMemory remote;

 private:
  std::atomic<bool> is_over_ = false;
  PeerThread owner_{[this](Channel& test) {
    Node owner({.transports = Transport::shm});
    const Region region = owner.context().register_memory(memory);
    const Grant grant = owner.grant(region, Access::read | Access::write);
    test.tell(grant.descriptor());
    while (!is_over_) {
      owner.progress();
    }
  }};
  Descriptor descriptor_ = owner_.hear_descriptor();
};

TEST_F(KernelPath, FailsAnAccessWhoseMemoryAnotherThreadProtectsMeanwhile) {
  // The owner's help is worth most for scattered pieces.
  std::vector<Piece> writes;
  std::vector<MutablePiece> reads;
  for (std::size_t offset = 0; offset < size; offset += page) {
    reads.push_back({offset, MutableBytes(local).subspan(offset / 2, page / 2)});
    writes.push_back({offset, reads.back().data});
  }
  for (int round = 0; round < 60; ++round) {
    protect(PROT_READ | PROT_WRITE);
    const std::jthread other([&] {
      std::this_thread::sleep_for(1ms + (37us * round));
      protect(PROT_NONE);
    });
    const auto deadline = std::chrono::steady_clock::now() + patience();
    Outcome outcome;
    do {
      outcome = round % 2 == 0 ? node.outcome(endpoint.write(remote, writes))
                               : node.outcome(endpoint.read(remote, reads));
    } while (outcome == success && std::chrono::steady_clock::now() < deadline);
    ASSERT_EQ(outcome, Errc::memory_fault);
    // The failed access was repeated in frames, which the owner may still be serving. Those must
    // not meet a change of protection, and this read is answered after them.
    ASSERT_EQ(node.outcome(endpoint.read(remote, 0, MutableBytes(local).first(page))),
              Errc::memory_fault);
  }
}

TEST_F(KernelPath, MovesScatteredPages) {
  expect_round_trips(
      200, page, [](std::size_t index) { return index * 389 % 1000 * page; },
      [](std::size_t index) { return index * page; });
}

TEST_F(KernelPath, MovesShortPiecesThatAreScatteredOnBothSides) {
  expect_round_trips(
      600, 100, [](std::size_t index) { return index * 389 % 1000 * 333; },
      [](std::size_t index) { return index * 101; });
}

TEST_F(KernelPath, MovesRangesThatLieAFewBytesApartInTheirPages) {
  const std::size_t start = page - (reinterpret_cast<std::uintptr_t>(local.data()) % page);
  for (const std::size_t shift : {page - 16, page + 16}) {
    expect_round_trips(
        1, (600 * kib) + 1, [&](std::size_t) { return shift; }, [&](std::size_t) { return start; });
  }
}

TEST_F(KernelPath, FailsAnAccessToAProtectedPageWhicheverSideCopiesIt) {
  for (std::size_t round = 0; round < 60; ++round) {
    protect(PROT_READ | PROT_WRITE);
    node.await(endpoint.write(remote, 0, local));
    checked(::mprotect(&memory[round * 17 * page], page, PROT_NONE), "mprotect");
    ASSERT_EQ(node.outcome(endpoint.write(remote, 0, local)), Errc::memory_fault);
    ASSERT_EQ(node.outcome(endpoint.read(remote, 0, local)), Errc::memory_fault);
  }
}

TEST_F(KernelPath, LetsTheLaterPieceWinWhereABatchOverlaps) {
  expect_round_trips(
      128, page, [](std::size_t index) { return index % 64 * 2 * page; },
      [](std::size_t index) { return index * page; });
}

}  // namespace
}  // namespace verbline::test
