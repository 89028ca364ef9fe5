#include <sys/time.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <sstream>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/rerun.hpp"
#include "support/system.hpp"

// Access to a peer's allocated memory on shm: its restartable sequences, and its mappings.

namespace verbline::test {
namespace {

class MappedAccess : public testing::Test, protected Pair {
 protected:
  static Route route() { return {.name = "shm", .transport = Transport::shm, .direct = true}; }

  MappedAccess() : Pair(route()) {}

  RemoteMemory opened(const Grant& grant) {
    RemoteMemory memory = to_server.import(grant.descriptor());
    client.await(to_server.read(memory, 0, MutableBytes()));
    return memory;
  }

  static std::size_t region_mappings(std::string_view permissions) {
    std::istringstream maps(read_file("/proc/self/maps"));
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
      count += mentions(line, "/memfd:verbline-region") && mentions(line, permissions) ? 1U : 0U;
    }
    return count;
  }
};

TEST_F(MappedAccess, EverySmallSizeAndAlignmentMovesExactlyItsBytes) {
  const Exposed target(server, route(), kib);
  const RemoteMemory memory = opened(target.grant);
  const Buffer data = pattern(kib);
  for (std::size_t size = 1; size <= 700; ++size) {
    for (const std::size_t offset : {std::size_t{64}, 65 + (size * 7 % 63), std::size_t{127}}) {
      const Bytes part = Bytes(data).subspan(size % 5, size);
      Buffer expected = blank(kib);
      std::ranges::copy(part, &expected[offset]);
      fill_blank(target.bytes);
      client.await(to_server.write(memory, offset, part));
      ASSERT_TRUE(same(target.bytes, expected)) << size << " at " << offset;
      Buffer back = blank(kib);
      client.await(to_server.read(memory, offset, MutableBytes(back).subspan(offset, size)));
      ASSERT_TRUE(same(back, expected)) << size << " at " << offset;
    }
  }
}

TEST_F(MappedAccess, BatchTooLongForTheCacheMovesExactlyItsBytes) {
  const Buffer data = pattern(18 * mib);
  const Exposed target(server, route(), 2 * data.size());
  Buffer expected = blank(target.bytes.size());
  std::vector<Piece> pieces;
  // Aligned and unaligned pieces, on both sides of the sizes at which streaming stores begin.
  constexpr auto sizes = std::to_array<std::size_t>({4096, 1, 960, 1024, 16383, 16385, 600'001});
  for (std::size_t done = 0; done + sizes.back() <= data.size();
       done += pieces.back().data.size()) {
    const std::size_t offset = (2 * done / 64 * 64) + 128 + (pieces.size() % 2 * 5);
    pieces.push_back({offset, Bytes(data).subspan(done, sizes.at(pieces.size() % sizes.size()))});
    std::ranges::copy(pieces.back().data, &expected[offset]);
  }
  client.await(to_server.write(opened(target.grant), pieces));
  EXPECT_TRUE(same(target.bytes, expected));
}

Task<> count_up(Endpoint& peer, const RemoteMemory& memory, std::uint64_t count) {
  for (std::uint64_t value = 0; value < count; value += 2) {
    const std::uint64_t added_to = co_await peer.fetch_add(memory, 0, 1);
    const std::uint64_t swapped = co_await peer.compare_swap(memory, 0, value + 1, value + 2);
    if (added_to != value || swapped != value + 1) {
      ADD_FAILURE() << "at " << value << " the word held " << added_to << " and " << swapped;
      co_return;
    }
  }
}

TEST(RestartedAccess, AppliesEachAtomicOnceAndCopiesEveryByte) {
  PeerProcess([](Channel& /*test*/) {
    const Route route{.name = "shm", .transport = Transport::shm, .direct = true};
    Pair pair(route);
    const Exposed target(pair.server, route, mib, Access::write | Access::atomic);
    const RemoteMemory memory = pair.to_server.import(target.grant.descriptor());
    pair.client.await(pair.to_server.write(memory, 0, Buffer(8)));
    // Each signal restarts the sequence that it interrupts.
    ASSERT_NE(std::signal(SIGUSR1, [](int /*signal*/) {}), SIG_ERR);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    timer_t timer{};
    checked(::timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create");
    const long period = is_verbs_run() ? 2'000'000 : 100'000;
    const itimerspec often{.it_interval = {0, period}, .it_value = {0, period}};
    checked(::timer_settime(timer, 0, &often, nullptr), "timer_settime");

    pair.client.run(count_up(pair.to_server, memory, effort(400'000U, 40'000'000U)));
    for (std::uint64_t round = 0; round < 100; ++round) {
      const Buffer data = pattern(mib - round, round);
      pair.client.run(pair.to_server.write(memory, round, data));
      ASSERT_TRUE(same(target.bytes.subspan(round), data));
    }
  }).join();
}

TEST_F(MappedAccess, ImportsOfOneRegionShareAMappingForEachKindOfRight) {
  const Region region = server.context().allocate(100 * small);
  const std::size_t writable = region_mappings("rw-s");
  std::vector<Grant> grants;
  std::vector<RemoteMemory> memories;
  for (std::uint64_t index = 0; index < 100; ++index) {
    const Access access = index % 2 == 0 ? Access::read | Access::write : Access::read;
    grants.push_back(server.grant(region, access, {.offset = index * small, .size = small}));
    memories.push_back(opened(grants.back()));
    EXPECT_EQ(memories.back().path(), AccessPath::mapped);
  }
  EXPECT_EQ(region_mappings("rw-s"), writable + 1);
  EXPECT_EQ(region_mappings("r--s"), 1U);

  // One import's end leaves the mapping to the others.
  server.await(grants[0].revoke());
  EXPECT_EQ(client.outcome(to_server.write(memories[0], 0, pattern(small))), Errc::access_denied);
  client.await(to_server.write(memories[98], 0, pattern(small)));
  EXPECT_TRUE(same(region.bytes().subspan(98 * small, small), pattern(small)));
  memories.clear();
  EXPECT_EQ(region_mappings("rw-s"), writable);
  EXPECT_EQ(region_mappings("r--s"), 0U);
}

TEST_F(MappedAccess, MoreImportsThanTheLinkHasKeysAllWork) {
  constexpr std::uint64_t count = 17'000;
  const Region region = server.context().allocate(count * 8);
  std::vector<Grant> grants;
  std::vector<RemoteMemory> memories;
  for (std::uint64_t index = 0; index < count; ++index) {
    grants.push_back(server.grant(region, Access::atomic, {.offset = index * 8, .size = 8}));
    memories.push_back(to_server.import(grants.back().descriptor()));
  }
  for (std::uint64_t index = 0; index < count; ++index) {
    client.await(to_server.fetch_add(memories[index], 0, index));
    ASSERT_TRUE(same(region.bytes().subspan(index * 8, 8), bytes_of(index)));
  }
  EXPECT_EQ(memories.front().path(), AccessPath::mapped);
  EXPECT_EQ(memories.back().path(), AccessPath::framed);
  EXPECT_TRUE(works());
}

TEST_F(MappedAccess, IsUsedExactlyWhereInfoSaysSo) {
  const Exposed target(server, route(), large, Access::read | Access::write | Access::atomic);
  const RemoteMemory memory = opened(target.grant);
  const bool has_rseq = !mentions(to_string(client.context().info()), "no restartable sequences");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  const char* tunables = std::getenv("GLIBC_TUNABLES");
  EXPECT_EQ(has_rseq, tunables == nullptr || !mentions(tunables, "rseq=0"));
  EXPECT_EQ(memory.path(), has_rseq ? AccessPath::mapped : AccessPath::kernel);
  client.await(to_server.write(memory, 0, pattern(large)));
  EXPECT_TRUE(same(target.bytes, pattern(large)));
  client.await(to_server.write(memory, 0, Buffer(8)));
  client.await(count_up(to_server, memory, 100));
}

TEST(WithoutRseq, AccessTakesAnotherPathThatCanBeCutOff) {
  rerun_under({"env", "-u", "VERBLINE_TEST_LONG", "GLIBC_TUNABLES=glibc.pthread.rseq=0"},
              "MappedAccess.IsUsedExactlyWhereInfoSaysSo:StoppedHolder.*Ended/shm_allocated");
}

}  // namespace
}  // namespace verbline::test
