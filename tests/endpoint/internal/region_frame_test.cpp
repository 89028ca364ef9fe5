#include <vector>

#include "support/mocked_pair.hpp"
#include "support/system.hpp"
#include "support/wire.hpp"

// Frames that no Verbline sends, in which an owner describes its regions and leases.

namespace verbline::test {
namespace {

using detail::FrameType;
using detail::Imported;
using detail::LeasedSlice;

/// The mock is the owner. Every test ends by checking a peer that was there all along.
class BadOwner : public MockedPair {
 protected:
  static constexpr std::uint64_t first_id = detail::first_lease_block + 1;
  static constexpr auto both_rights = static_cast<std::uint64_t>(Access::read | Access::write);
  static constexpr std::size_t slices_per_frame = 300;

  RemoteMemory import_grant() {
    RemoteMemory memory = to_mock.import(detail::make_descriptor(
        {.kind = Descriptor::Kind::grant,
         .worker = {.worker_id = MockPeer::worker_id(), .transports = {}, .addresses = {}}}));
    mock->take(FrameType::import);
    return memory;
  }

  static Imported described(std::uint64_t size, std::uint64_t count, std::uint64_t region_size,
                            std::uint64_t rights = both_rights) {
    return {
        .size = size, .rights = rights, .memory = {}, .regions = count, .region_size = region_size};
  }

  /// The key is zero. The mock opens no key, so its table shows that key as open for ever.
  void describe_lease(std::uint64_t id, std::span<const LeasedSlice> slices,
                      std::uint8_t flags = detail::flag::last, std::uint64_t rights = both_rights) {
    const detail::LeaseHead head{.key = 0, .rights = rights, .deadline = INT64_MAX};
    mock->send(FrameType::lease, id, joined(bytes_of(head), bytes_of(slices)), flags);
  }

  RemoteMemory leased_memory(std::uint64_t id) {
    const detail::LeaseKeyData key{
        .worker_id = MockPeer::worker_id(), .lease_id = id, .size = kib, .rights = both_rights};
    return to_mock.leased_memory(value_of<LeaseKey>(bytes_of(key)));
  }

  /// A worker without shared keys has no use for `lease` frames, and skips them.
  testing::AssertionResult is_dropped_or_skipped(std::string_view why) {
    if (has_shared_keys()) {
      return is_dropped(why);
    }
    await_handled();
    return testing::AssertionResult(to_mock.is_open());
  }

  /// Slices that cannot be joined.
  static std::vector<LeasedSlice> many_slices() {
    return std::vector(slices_per_frame, LeasedSlice{.region = 0, .offset = 0, .size = 1});
  }
};
ON_ROUTES(BadOwner, routes());

TEST_P(BadOwner, GoodDescriptionOfTwoRegionsOpensTheImport) {
  const RemoteMemory memory = import_grant();
  mock->send(FrameType::imported, 0, raw(described(100, 2, 40)));
  mock->take(FrameType::import_region);
  EXPECT_EQ(memory.path(), AccessPath::unknown);
  mock->send(FrameType::imported, 0, raw(described(100, 2, 60)));
  await_handled();
  EXPECT_EQ(memory.path(), AccessPath::framed);
  EXPECT_EQ(memory.size(), 100U);
}

TEST_P(BadOwner, ImpossibleFirstRegionEndsTheConnection) {
  int index = 0;
  for (const Imported& first :
       {described(100, 0, 100), described(100, 0, 1), described(100'000, max_grant_regions + 1, 1),
        described(100, UINT64_MAX, 1), described(100, 1, 99), described(100, 1, 101),
        described(100, 2, 100), described(100, 2, UINT64_MAX), described(UINT64_MAX, 1, UINT64_MAX),
        described(100, 1, 100, 8)}) {
    const RemoteMemory memory = import_grant();
    auto waiting = server.start(to_mock.write(memory, 0, Bytes()));
    mock->send(FrameType::imported, 0, bytes_of(first));
    EXPECT_TRUE(is_dropped("cannot be")) << index++;
    EXPECT_EQ(waiting.outcome(), Errc::protocol_error);
  }
}

TEST_P(BadOwner, RegionThatContradictsTheFirstEndsTheConnection) {
  int index = 0;
  for (const Imported& second :
       {described(100, 2, 59), described(100, 2, 61), described(100, 2, 0 - std::uint64_t{40}),
        described(200, 2, 160), described(100, 3, 30), described(100, 1, 30),
        described(100, 2, 60, static_cast<std::uint64_t>(Access::read))}) {
    const RemoteMemory memory = import_grant();
    mock->send(FrameType::imported, 0, raw(described(100, 2, 40)));
    mock->take(FrameType::import_region);
    mock->send(FrameType::imported, 0, bytes_of(second));
    EXPECT_TRUE(is_dropped("cannot be")) << index++;
  }
}

TEST_P(BadOwner, MoreRegionsThanWereAskedForEndTheConnection) {
  const RemoteMemory memory = import_grant();
  mock->send(FrameType::imported, 0, raw(described(100, 1, 100)));
  mock->send(FrameType::imported, 0, raw(described(100, 1, 100)));
  EXPECT_TRUE(is_dropped("never made"));
}

TEST_P(BadOwner, RefusalOfALaterRegionRefusesTheImport) {
  const RemoteMemory memory = import_grant();
  auto waiting = server.start(to_mock.write(memory, 0, Bytes()));
  mock->send(FrameType::imported, 0, raw(described(100, 3, 40)));
  mock->take(FrameType::import_region);
  mock->take(FrameType::import_region);
  mock->send(FrameType::rma_ack, static_cast<std::uint64_t>(detail::AccessStatus::revoked));
  mock->send(FrameType::imported, 0, raw(described(100, 3, 60)));
  await_handled();
  EXPECT_EQ(waiting.outcome(), Errc::access_denied);
  EXPECT_EQ(memory.path(), AccessPath::unknown);
}

TEST_P(BadOwner, LeaseFrameOfAWrongSizeOrIdIsNotAccepted) {
  for (const std::size_t size : {0U, 23U, 25U, 47U}) {
    mock->send(FrameType::lease, first_id, Buffer(size));
    EXPECT_TRUE(is_dropped_or_skipped("a lease in")) << size;
  }
  for (const std::uint64_t id : {std::uint64_t{0}, std::uint64_t{1}, detail::first_lease_block}) {
    describe_lease(id, {});
    EXPECT_TRUE(is_dropped_or_skipped("a lease in")) << id;
  }
}

TEST_P(BadOwner, ImpossibleLeaseIsNotAccepted) {
  describe_lease(first_id, {}, detail::flag::last, 8);
  EXPECT_TRUE(is_dropped_or_skipped("cannot be"));
  const LeasedSlice half{.size = std::uint64_t{1} << 62U};
  for (const std::array<LeasedSlice, 2>& slices :
       {std::array{half, half}, std::array{half, LeasedSlice{.size = UINT64_MAX}},
        std::array{half, LeasedSlice{.offset = UINT64_MAX, .size = 2}}}) {
    describe_lease(first_id, slices);
    EXPECT_TRUE(is_dropped_or_skipped("cannot be"));
  }
}

TEST_P(BadOwner, LeaseThatNeverEndsTakesBoundedMemory) {
  const std::vector<LeasedSlice> slices = many_slices();
  const std::size_t heap = heap_bytes();
  // A worker that kept all these slices would need 192 MiB.
  for (std::size_t count = 0; count < 6 * mib; count += slices.size()) {
    describe_lease(first_id, slices, 0);
  }
  await_handled();
  EXPECT_LT(heap_bytes(), heap + (130 * mib));
}

TEST_P(BadOwner, LeasesOfManyBlocksWhoseImportsGetNoAnswerTakeBoundedMemory) {
  const std::size_t heap = heap_bytes();
  for (std::uint64_t block = 0; block < 50'000; ++block) {
    describe_lease(first_id + (block * detail::leases_per_block), {});
  }
  await_handled();
  EXPECT_LT(heap_bytes(), heap + (2 * mib));
}

/// The worker has shared keys, and the mock describes one region that the kernel could copy to.
class BadOwnerOfKeys : public BadOwner {
 protected:
  /// The path of a lease of one slice, after a write through that lease has started.
  AccessPath path_of(LeasedSlice slice, std::uint8_t flags = detail::flag::last,
                     std::uint64_t rights = both_rights) {
    describe_lease(++last_id, std::span(&slice, 1), flags, rights);
    if (last_id == first_id) {
      mock->take(FrameType::import_region);
      Imported only = described(memory.size(), 1, memory.size());
      only.memory = {.address = reinterpret_cast<std::uintptr_t>(memory.data()), .key = 1};
      mock->send(FrameType::imported, 0, bytes_of(only));
    }
    await_handled();
    const RemoteMemory remote = leased_memory(last_id);
    const auto started = server.start(to_mock.write(remote, 0, Bytes()));
    settle();
    return remote.path();
  }

  Buffer memory = blank(kib);
  std::uint64_t last_id = first_id - 1;
};
ON_ROUTES(BadOwnerOfKeys,
          std::vector<Route>({{.name = "shm", .transport = Transport::shm, .direct = true}}));

TEST_P(BadOwnerOfKeys, LeaseThatDoesNotFitItsRegionsIsUsedOnlyInFrames) {
  EXPECT_EQ(path_of({.region = 0, .offset = 0, .size = kib}), AccessPath::kernel);
  EXPECT_EQ(path_of({.region = 1, .offset = 0, .size = 1}), AccessPath::framed);
  EXPECT_EQ(path_of({.region = UINT64_MAX, .offset = 0, .size = 1}), AccessPath::framed);
  EXPECT_EQ(path_of({.region = 0, .offset = 1, .size = kib}), AccessPath::framed);
  EXPECT_EQ(path_of({.region = 0, .offset = INT64_MAX, .size = INT64_MAX}), AccessPath::framed);
  EXPECT_EQ(path_of({.region = 0, .offset = 0, .size = kib}, 0), AccessPath::framed);
  EXPECT_EQ(path_of({.region = 0, .offset = 0, .size = kib}, detail::flag::last, 7),
            AccessPath::framed);
}

TEST_P(BadOwnerOfKeys, BlocksOfManyRegionsTakeBoundedMemory) {
  Imported each = described(max_grant_regions, max_grant_regions, 1);
  each.memory = {.address = reinterpret_cast<std::uintptr_t>(memory.data()), .key = 1};
  for (std::uint64_t block = 0; block < 5; ++block) {
    describe_lease(first_id + (block * detail::leases_per_block), {});
    // The worker asks for no more than the first region of the fifth block.
    for (std::size_t region = 0; region < (block < 4 ? max_grant_regions : 1); ++region) {
      mock->take(FrameType::import_region);
      mock->send(FrameType::imported, 0, bytes_of(each));
    }
  }
  await_handled();
  mock->send(FrameType::imported, 0, bytes_of(each));
  EXPECT_TRUE(is_dropped("never made"));
}

TEST_P(BadOwnerOfKeys, BlockWithoutAKeyIsImportedAgain) {
  describe_lease(++last_id, {});
  mock->take(FrameType::import_region);
  mock->send(FrameType::imported, 0, raw(described(kib, 1, kib)));
  for (int count = 0; count < 32; ++count) {
    describe_lease(++last_id, {});
  }
  EXPECT_EQ(mock->take(FrameType::import_region).word, detail::block_of(last_id));
}

}  // namespace
}  // namespace verbline::test
