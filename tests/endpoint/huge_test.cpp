#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "support/fixture.hpp"
#include "support/system.hpp"

// Messages whose length needs more than 32 bits, in a few MiB of real memory. They are zero but for
// some islands of data, which sit where an offset that was cut to 31 or 32 bits would go wrong.

namespace verbline::test {
namespace {

constexpr std::size_t gib = 1024 * mib;
constexpr std::size_t huge = (4 * gib) + 1;
constexpr std::size_t tile = 2 * mib;
constexpr std::array<std::size_t, 4> island_offsets{0, 2 * gib, (4 * gib) - tile, 4 * gib};

class HugeMessages : public PairTest {
 protected:
  void SetUp() override {
    const auto memory =
        static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
    if (departs(Departure::memory_is_pinned) && memory < 3 * huge) {
      GTEST_SKIP() << "it needs more than 12 GiB; the guest gets that from SOFT_ROCE_MEMORY=14G";
    }
  }
};
ON_ROUTES(HugeMessages, routes());

MutableBytes island(MutableBytes message, std::size_t offset) {
  return message.subspan(offset, std::min(tile, huge - offset));
}

/// A huge range of addresses. Pages that are only read take no memory.
class Sparse {
 public:
  Sparse() : bytes_(map(nullptr, huge, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1), huge) {
    ::madvise(bytes_.data(), huge, MADV_HUGEPAGE);
  }
  Sparse(const Sparse&) = delete;
  Sparse& operator=(const Sparse&) = delete;
  ~Sparse() { ::munmap(bytes_.data(), huge); }

  /// Makes all but the islands views of one tile, so that they can be written too.
  void fold() {
    const int file = checked(::memfd_create("tile", MFD_CLOEXEC), "memfd_create");
    checked(::ftruncate(file, tile), "ftruncate");
    for (std::size_t offset = 0; offset < huge; offset += tile) {
      if (std::ranges::count(island_offsets, offset) == 0) {
        map(&bytes_[offset], tile, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file);
      }
    }
    ::close(file);
  }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

  /// The same folding as a list of buffers.
  template <class Span>
  [[nodiscard]] std::vector<Span> tiles() const {
    std::vector<Span> list;
    for (std::size_t offset = 0; offset < huge; offset += tile) {
      list.push_back(
          island(bytes_, std::ranges::count(island_offsets, offset) == 0 ? tile : offset));
    }
    return list;
  }

 private:
  static std::byte* map(void* at, std::size_t size, int flags, int file) {
    void* address = ::mmap(at, size, PROT_READ | PROT_WRITE, flags, file, 0);
    checked(address == MAP_FAILED ? -1 : 0, "mmap");
    return static_cast<std::byte*>(address);
  }

  MutableBytes bytes_;
};

void expect_arrives(Pair& pair, const Sparse& source, const Sparse& target, TagSend send,
                    TagReceive receive) {
  for (const std::size_t offset : island_offsets) {
    fill_pattern(island(source.bytes(), offset), offset + 1);
  }
  fill_blank(island(target.bytes(), tile));
  auto sending = pair.client.start(std::move(send));
  EXPECT_EQ(pair.server.await(pair.server.tag_probe(1)).length, huge);
  EXPECT_EQ(pair.server.await(std::move(receive)).length, huge);
  EXPECT_EQ(sending.outcome(), success);
  for (const std::size_t offset : island_offsets) {
    EXPECT_TRUE(same(island(target.bytes(), offset), island(source.bytes(), offset))) << offset;
  }
  EXPECT_TRUE(same(island(target.bytes(), tile), Buffer(tile)));
}

TEST_P(HugeMessages, ContiguousOneArrivesExactly) {
#ifdef VERBLINE_TEST_TSAN
  GTEST_SKIP() << "ThreadSanitizer would need 16 GiB to shadow these addresses";
#endif
  const Sparse source;
  Sparse target;
  target.fold();
  expect_arrives(*this, source, target, to_server.tag_send(1, source.bytes()),
                 server.tag_recv(1, target.bytes()));
}

TEST_P(HugeMessages, VectoredOneArrivesExactly) {
  const Sparse source;
  const Sparse target;
  const auto sources = source.tiles<Bytes>();
  const auto targets = target.tiles<MutableBytes>();
  expect_arrives(*this, source, target, to_server.tag_send(1, sources),
                 server.tag_recv(1, targets));
}

TEST_P(HugeMessages, TruncationGivesTheWholeLength) {
  const Sparse source;
  Buffer buffer = blank(small);
  auto send = client.start(to_server.tag_send(1, source.bytes()));
  const Outcome outcome = server.outcome(server.tag_recv(1, buffer));
  ASSERT_EQ(outcome, Errc::truncated);
  EXPECT_EQ(outcome.error->length(), huge);
  EXPECT_EQ(send.outcome(), success);
}

TEST_P(HugeMessages, GrantOffsetsKeepAllTheirBits) {
  const Sparse target;
  const Region region = server.context().register_memory(target.bytes());
  const Grant grant = server.grant(region, Access::read | Access::write);
  const RemoteMemory memory = to_server.import(grant.descriptor());
  const Buffer data = pattern(small);
  Buffer last(1);
  client.await(to_server.write(memory, huge - small, data));
  client.await(to_server.read(memory, huge - 1, last));
  EXPECT_TRUE(same(target.bytes().last(small), data));
  EXPECT_TRUE(same(last, Bytes(data).last(1)));
  EXPECT_EQ(client.outcome(to_server.read(memory, huge, last)), Errc::access_denied);
}

}  // namespace
}  // namespace verbline::test
