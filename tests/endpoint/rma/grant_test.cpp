#include <sys/mman.h>
#include <unistd.h>

#include <limits>
#include <optional>
#include <vector>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

class Grants : public PairTest {
 protected:
  RemoteMemory import(const Exposed& exposed) {
    return to_server.import(exposed.grant.descriptor());
  }

  Outcome write(const RemoteMemory& memory, std::uint64_t offset = 0, std::size_t size = small) {
    return client.outcome(to_server.write(memory, offset, pattern(size)));
  }
  Outcome read(const RemoteMemory& memory, std::uint64_t offset = 0, std::size_t size = small) {
    Buffer buffer(size);
    return client.outcome(to_server.read(memory, offset, buffer));
  }
};
ON_ROUTES(Grants, memory_routes());

TEST_P(Grants, AllowExactlyTheirRights) {
  for (const Access rights :
       {Access::read, Access::write, Access::atomic, Access::read | Access::atomic}) {
    SCOPED_TRACE(to_string(rights));
    const Exposed target(server, route(), large, rights);
    const RemoteMemory memory = import(target);
    EXPECT_EQ(memory.access(), rights);
    for (const std::size_t size : {std::size_t{0}, small, large}) {
      EXPECT_EQ(read(memory, 0, size),
                allows(rights, Access::read) ? success : Errc::access_denied);
      EXPECT_EQ(write(memory, 0, size), rights == Access::write ? success : Errc::access_denied);
    }
    EXPECT_EQ(static_cast<bool>(is_blank(target.bytes)), rights != Access::write);
  }
}

TEST_P(Grants, PartOfARegionCountsOffsetsFromItsStartAndEndsAtItsEnd) {
  const Exposed target(server, route(), 64 * kib, Access::read | Access::write,
                       {.offset = 5001, .size = 10'000});
  const RemoteMemory memory = import(target);
  EXPECT_EQ(memory.size(), 10'000U);
  EXPECT_EQ(write(memory, 0, 10'000), success);
  EXPECT_EQ(write(memory, 10'000, 1), Errc::access_denied);
  EXPECT_EQ(read(memory, 9999, 2), Errc::access_denied);
  EXPECT_EQ(write(memory, std::numeric_limits<std::uint64_t>::max(), 1), Errc::access_denied);
  EXPECT_TRUE(is_blank(target.bytes.first(5001)));
  EXPECT_TRUE(same(target.bytes.subspan(5001, 10'000), pattern(10'000)));
  EXPECT_TRUE(is_blank(target.bytes.subspan(15'001)));
}

TEST_P(Grants, RangeMustLieInTheRegion) {
  const Exposed target(server, route(), 100);
  const auto grant = [&](GrantOptions part) {
    return server.grant(target.region, Access::read, part);
  };
  const Grant tail = grant({.offset = 30});
  const Grant empty = grant({.offset = 100});
  EXPECT_EQ(tail.descriptor().size(), 70U);
  EXPECT_EQ(empty.descriptor().size(), 0U);
  EXPECT_EQ(OUTCOME(grant({.offset = 101})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(grant({.offset = 1, .size = 100})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(grant({.offset = 2, .size = ~std::uint64_t{0}})), Errc::invalid_argument);
}

TEST_P(Grants, EmptyRegionWorksAtTheHighestLogLevel) {
  ContextOptions talkative = options();
  talkative.log_level = LogLevel::debug;
  Node owner(talkative);
  Exposed target(owner, route(), 0);
  to_server = client.await(client.connect(target.grant.descriptor()));
  const RemoteMemory memory = import(target);
  EXPECT_EQ(write(memory, 0, 0), success);
  EXPECT_EQ(read(memory, 0, 0), success);
  EXPECT_EQ(write(memory, 0, 1), Errc::access_denied);
  EXPECT_EQ(owner.outcome(target.grant.revoke()), success);
}

TEST_P(Grants, DescriptorAloneIsEnoughToConnectAndWrite) {
  Exposed target(server, route(), small);
  to_server = client.await(client.connect(Descriptor::parse(target.grant.descriptor().token())));
  const Buffer data = pattern(small);
  client.await(to_server.write(import(target), 0, data, {.notify = 42}));
  const Notice notice = server.await(target.grant.next_notice());
  EXPECT_TRUE(same(target.bytes, data));
  to_client = server.await(server.accept());
  EXPECT_EQ(notice.sender, to_client.id());
  EXPECT_TRUE(delivers(server, to_client, client, large));
}

TEST_P(Grants, HolderMaySendMessagesOnlyIfTheGrantAllowsIt) {
  const Exposed mute(server, route(), small);
  to_server = client.await(client.connect(mute.grant.descriptor()));
  EXPECT_EQ(client.outcome(to_server.tag_send(1, Bytes())), Errc::access_denied);
  EXPECT_EQ(write(import(mute)), success);
  EXPECT_FALSE(server.try_tag_probe(1));

  const Exposed open(server, route(), small, Access::read, {.allow_messages = true});
  to_server = client.await(client.connect(open.grant.descriptor()));
  EXPECT_TRUE(delivers(client, to_server, server));
}

TEST_P(Grants, ImportAndItsUseMustMatchTheEndpoint) {
  const Exposed own(client, route(), small);
  EXPECT_EQ(OUTCOME(import(own)), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(to_server.import(server.address())), Errc::invalid_argument);

  const Exposed target(server, route(), small);
  Ends other = join(client, server);
  EXPECT_EQ(write(other.near.import(target.grant.descriptor())), Errc::invalid_argument);
  EXPECT_TRUE(is_blank(target.bytes));
}

TEST_P(Grants, RevokedGrantRefusesALateWrite) {
  Exposed target(server, route(), large);
  const Descriptor descriptor = target.grant.descriptor();
  const RemoteMemory memory = import(target);
  ASSERT_EQ(read(memory), success);
  client.paused = true;
  server.await(target.grant.revoke());
  client.paused = false;
  for (const std::size_t size : {small, large, std::size_t{0}}) {
    EXPECT_EQ(write(memory, 0, size), Errc::access_denied);
    EXPECT_EQ(read(memory, 0, size), Errc::access_denied);
  }
  EXPECT_EQ(write(to_server.import(descriptor)), Errc::access_denied);
  EXPECT_EQ(client.outcome(client.connect(descriptor)), Errc::access_denied);
  EXPECT_TRUE(is_blank(target.bytes));
  EXPECT_EQ(server.outcome(target.grant.revoke()), success);
  EXPECT_TRUE(works());
}

TEST_P(Grants, RevokingOneLeavesAnotherOverTheSameBytes) {
  Exposed target(server, route(), small);
  const Grant second = server.grant(target.region, Access::write);
  to_server = client.await(client.connect(target.grant.descriptor()));
  const RemoteMemory old = import(target);
  const RemoteMemory kept = to_server.import(second.descriptor());
  ASSERT_EQ(write(old), success);
  server.await(target.grant.revoke());
  EXPECT_EQ(write(old), Errc::access_denied);
  EXPECT_EQ(write(kept), success);
}

TEST_P(Grants, OldDescriptorNeverWorksHoweverManyGrantsFollow) {
  Exposed target(server, route(), small);
  const Descriptor descriptor = target.grant.descriptor();
  const RemoteMemory old = import(target);
  ASSERT_EQ(write(old), success);
  for (int round = 0; round < effort(600, 70'000); ++round) {
    target.grant =
        server.grant(target.region, Access::write, {.strict = route().backing == Backing::strict});
    const RemoteMemory fresh = import(target);
    ASSERT_EQ(write(fresh), success);
    ASSERT_EQ(fresh.path(), route().path());
    ASSERT_EQ(write(old), Errc::access_denied);
    ASSERT_EQ(write(to_server.import(descriptor)), Errc::access_denied);
  }
}

TEST_P(Grants, ThousandsMayBeImportedAtOnce) {
  constexpr std::size_t count = 5000;
  const Exposed target(server, route(), count);
  const Buffer data = pattern(count);
  std::vector<Grant> grants;
  std::vector<Transfer> writes;
  for (std::size_t at = 0; at < count; ++at) {
    grants.push_back(
        server.grant(target.region, Access::write,
                     {.offset = at, .size = 1, .strict = route().backing == Backing::strict}));
    writes.push_back(to_server.write(to_server.import(grants.back().descriptor()), 0,
                                     Bytes(data).subspan(at, 1)));
  }
  client.await(when_all(std::move(writes)));
  EXPECT_TRUE(same(target.bytes, data));
}

TEST_P(Grants, NoticesThatHadArrivedSurviveRevoke) {
  Exposed target(server, route(), small);
  client.await(to_server.write(import(target), 0, Bytes(), {.notify = 7}));
  client.await(to_server.flush());
  server.await(target.grant.revoke());
  EXPECT_EQ(server.await(target.grant.next_notice()).value, 7U);
  EXPECT_EQ(server.outcome(target.grant.next_notice()), Errc::revoked);
}

TEST_P(Grants, DestroyingTheGrantOrItsRegionRevokes) {
  for (const bool region : {false, true}) {
    Exposed target(server, route(), small);
    const Descriptor descriptor = target.grant.descriptor();
    const RemoteMemory memory = import(target);
    ASSERT_EQ(write(memory), success);
    auto notice = server.start(target.grant.next_notice());
    settle();
    if (region) {
      target.region = Region();
      target.own = Buffer();
    } else {
      target.grant = Grant();
    }
    EXPECT_EQ(write(memory), Errc::access_denied);
    EXPECT_EQ(read(memory), Errc::access_denied);
    EXPECT_EQ(client.outcome(client.connect(descriptor)), Errc::access_denied);
    EXPECT_EQ(notice.outcome(), Errc::revoked);
  }
}

TEST_P(Grants, RevokeAtAnyMomentStopsEveryByte) {
  constexpr std::size_t size = 8 * mib;
  const Buffer data = pattern(size);
  Buffer copy(size);
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    Exposed sink(server, route(), size);
    Exposed source(server, route(), size);
    auto writing = client.start(to_server.write(import(sink), 0, data));
    fill_blank(copy);
    auto reading = client.start(to_server.read(import(source), 0, copy));
    step(moment);
    client.paused = true;
    server.run(sink.grant.revoke());
    fill_blank(sink.bytes);
    server.run(source.grant.revoke());
    fill_pattern(source.bytes);
    client.paused = false;
    ASSERT_TRUE(is_one_of(writing.outcome(), {success, Errc::access_denied}));
    ASSERT_TRUE(is_one_of(reading.outcome(), {success, Errc::access_denied}));
    ASSERT_TRUE(delivers(client, to_server, server));
    ASSERT_TRUE(is_blank(sink.bytes));
    ASSERT_TRUE(is_blank(copy));
  }
}

TEST_P(Grants, RegionMayBeDestroyedOnAnotherThreadDuringTransfers) {
  Buffer data = pattern(large);
  for (int round = 0; round < 20; ++round) {
    Exposed target(server, route(), large);
    const RemoteMemory memory = import(target);
    ASSERT_EQ(write(memory), success);
    PeerThread other([&](Channel& /*test*/) {
      target.region = Region();
      fill_blank(target.own);
    });
    Outcome outcome;
    while (outcome == success) {
      outcome = client.outcome(round % 2 == 0 ? to_server.write(memory, 0, data)
                                              : to_server.read(memory, 0, data));
    }
    other.join();
    ASSERT_EQ(outcome, Errc::access_denied);
    ASSERT_TRUE(is_blank(target.own));
  }
}

TEST_P(Grants, SeveralWorkersMayGrantOneRegion) {
  const Exposed target(server, route(), 2 * small);
  Node second(server.context());
  const Grant half = second.grant(target.region, Access::write, {.offset = small});
  EXPECT_EQ(write(import(target)), success);
  to_server = client.await(client.connect(half.descriptor()));
  EXPECT_EQ(write(to_server.import(half.descriptor())), success);
  EXPECT_TRUE(same(target.bytes.first(small), pattern(small)));
  EXPECT_TRUE(same(target.bytes.last(small), pattern(small)));
}

using Regions = PairTest;
ON_ROUTES(Regions, routes());

TEST_P(Regions, AllocatedMemoryIsZeroedAndPageAligned) {
  for (const std::size_t size : {std::size_t{1}, (4 * kib) + 1, large}) {
    const Region region = server.context().allocate(size);
    EXPECT_EQ(reinterpret_cast<std::intptr_t>(region.data()) % ::sysconf(_SC_PAGESIZE), 0);
    EXPECT_TRUE(same(region.bytes(), Buffer(size)));
    fill_pattern(region.bytes());
  }
  EXPECT_EQ(OUTCOME(server.context().allocate(~std::size_t{0})), std::errc::not_enough_memory);
}

TEST_P(Regions, ReadOnlyMemoryCanBeGrantedForReadingAlone) {
  static constexpr std::string_view constant = "in a page that cannot be written";
  const Region region = server.context().register_read_only(bytes_of(constant));
  EXPECT_EQ(OUTCOME(server.grant(region, Access::write)), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(server.grant(region, Access::read | Access::atomic)), Errc::invalid_argument);
  const Grant grant = server.grant(region, Access::read);
  Buffer copy(constant.size());
  client.await(to_server.read(to_server.import(grant.descriptor()), 0, copy));
  EXPECT_EQ(text_of(copy), constant);
}

TEST_P(Regions, NewMemoryAtAnOldAddressNeedsItsOwnGrant) {
  constexpr std::size_t size = 64 * kib;
  void* address = nullptr;
  std::optional<RemoteMemory> old;
  Buffer copy(size);
  for (std::uint64_t round = 0; round < 5; ++round) {
    address = ::mmap(address, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (round == 0 ? 0 : MAP_FIXED), -1, 0);
    ASSERT_NE(address, MAP_FAILED);
    const Region region =
        server.context().register_memory({static_cast<std::byte*>(address), size});
    fill_pattern(region.bytes(), round);
    const Grant grant = server.grant(region, Access::read);
    const RemoteMemory memory = to_server.import(grant.descriptor());
    client.await(to_server.read(memory, 0, copy));
    EXPECT_TRUE(same(copy, pattern(size, round)));
    if (old) {
      EXPECT_EQ(client.outcome(to_server.read(*old, 0, copy)), Errc::access_denied);
    }
    old = memory;
  }
  ::munmap(address, size);
}

}  // namespace
}  // namespace verbline::test
