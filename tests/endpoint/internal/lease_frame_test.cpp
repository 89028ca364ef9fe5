#include <array>
#include <deque>
#include <vector>

#include "support/mocked_pair.hpp"
#include "support/system.hpp"
#include "support/wire.hpp"

// Frames that no Verbline sends, from the holder of a lease to its owner.

namespace verbline::test {
namespace {

using detail::AccessStatus;
using detail::FrameType;
using detail::Range;

/// The mock holds a lease of two ranges in a grant of three regions. Every test ends by checking
/// the memory outside the lease, and a peer that was there all along.
class BadHolder : public MockedPair {
 protected:
  static constexpr std::size_t region_size = 16 * kib;
  /// The end of the second region with the start of the third, and then a part of the first.
  static constexpr std::array leased{ByteRange{.offset = 31 * kib, .size = 2 * kib},
                                     ByteRange{.offset = 4 * kib, .size = kib}};
  static constexpr std::size_t leased_size = 3 * kib;
  static constexpr Access all_rights = Access::read | Access::write | Access::atomic;

  BadHolder() {
    for (int count = 0; count < 3; ++count) {
      regions.push_back(route().backing == Backing::registered
                            ? server.context().register_memory(own.emplace_back(region_size))
                            : server.context().allocate(region_size));
      fill_blank(regions.back().bytes());
    }
    whole = server.grant(regions, all_rights, {.strict = route().backing == Backing::strict});
  }

  void TearDown() override {
    for (const MutableBytes part : leased_parts()) {
      fill_blank(part);
    }
    EXPECT_TRUE(is_all_blank());
    MockedPair::TearDown();
  }

  void connect() override {
    MockedPair::connect();
    held = whole.lease(to_mock, leased, all_rights);
    id = id_of(held);
  }

  [[nodiscard]] std::array<MutableBytes, 3> leased_parts() const {
    return {regions[1].bytes().last(kib), regions[2].bytes().first(kib),
            regions[0].bytes().subspan(4 * kib, kib)};
  }

  [[nodiscard]] bool is_all_blank() const {
    return std::ranges::all_of(regions,
                               [](const Region& each) { return !!is_blank(each.bytes()); });
  }

  /// An id for which the mock may ask for regions.
  std::uint64_t import_whole() {
    if (has_shared_keys()) {
      return detail::block_of(id);
    }
    const Descriptor descriptor = whole.descriptor();
    const std::uint64_t grant_id = detail::data_of(descriptor).grant_id;
    mock->send(FrameType::import, grant_id, mock->proof_for(descriptor));
    mock->take(FrameType::imported);
    return grant_id;
  }

  AccessStatus status() { return static_cast<AccessStatus>(mock->take(FrameType::rma_ack).word); }

  AccessStatus put_to(std::uint64_t through, Range range) {
    mock->send(FrameType::target, through);
    mock->send(FrameType::put, range.offset, pattern(range.size), detail::flag::last);
    return status();
  }

  /// Asks for the credit first, as an initiator does.
  void notify(std::uint64_t through, std::size_t data_size, std::uint8_t flags = 0) {
    const detail::CreditRequest wanted{.minimum = detail::notice_cost(data_size),
                                       .target = through};
    mock->send(FrameType::credit_request, 0, bytes_of(wanted),
               flags_of(detail::CreditKind::notices));
    mock->exchange();
    const detail::NoticeBody body{.value = 7, .length = 1, .serial = 1};
    mock->send(FrameType::notice, through, joined(bytes_of(body), pattern(data_size)), flags);
  }

  void expect_no_access(std::uint64_t through, AccessStatus refusal) {
    SCOPED_TRACE(through);
    for (const Range range : {Range{.offset = 0, .size = 8}, Range{.offset = 0, .size = 0}}) {
      EXPECT_EQ(put_to(through, range), refusal);
      mock->send(FrameType::read, through, bytes_of(range));
      EXPECT_EQ(status(), refusal);
    }
    mock->send(FrameType::atomic, through, raw(detail::AtomicBody{.operand = 1}));
    EXPECT_EQ(status(), refusal);
    notify(through, small, detail::flag::direct);
    notify(through, small);
    EXPECT_EQ(status(), AccessStatus::revoked);
    EXPECT_EQ(mock->bytes_got(), 0U);
    EXPECT_FALSE(whole.try_next_notice());
    EXPECT_FALSE(held.try_next_notice());
    EXPECT_TRUE(is_all_blank());
  }

  std::deque<Buffer> own;
  std::vector<Region> regions;
  Grant whole;
  Lease held;
  std::uint64_t id = 0;
};
ON_ROUTES(BadHolder, memory_routes());

TEST_P(BadHolder, GoodFramesOfTheMockAreServed) {
  EXPECT_EQ(put_to(id, {.offset = 0, .size = leased_size}), AccessStatus::allowed);
  const Buffer sent = pattern(leased_size);
  for (std::size_t part = 0; part < 3; ++part) {
    EXPECT_TRUE(same(leased_parts().at(part), Bytes(sent).subspan(part * kib, kib)));
  }
  notify(id, max_notice_data);
  EXPECT_EQ(status(), AccessStatus::allowed);
  EXPECT_TRUE(same(server.await(held.next_notice()).data, pattern(max_notice_data)));
  mock->send(FrameType::read, id, raw(Range{.offset = 0, .size = leased_size}));
  EXPECT_EQ(mock->take(FrameType::read_response).size, leased_size);
}

TEST_P(BadHolder, RangeThatLeavesTheLeaseOrWrapsIsRefused) {
  for (const Range range :
       {Range{.offset = leased_size, .size = 1}, Range{.offset = leased_size - 1, .size = 2},
        Range{.offset = 0, .size = 16 * kib}, leased[0], Range{.offset = UINT64_MAX, .size = 2}}) {
    EXPECT_EQ(put_to(id, range), AccessStatus::out_of_bounds) << range.offset;
    mock->send(FrameType::read, id, raw(std::array{Range{.offset = 0, .size = 1}, range}));
    EXPECT_EQ(status(), AccessStatus::out_of_bounds) << range.offset;
  }
  for (const std::uint64_t offset : {std::uint64_t{leased_size}, UINT64_MAX - 7}) {
    mock->send(FrameType::atomic, id, raw(detail::AtomicBody{.offset = offset, .operand = 1}));
    EXPECT_EQ(status(), AccessStatus::out_of_bounds) << offset;
  }
  EXPECT_EQ(mock->bytes_got(), 0U);
  EXPECT_TRUE(is_all_blank());
}

TEST_P(BadHolder, LeaseHasOnlyItsOwnRights) {
  const Lease read_only = whole.lease(to_mock, leased, Access::read);
  EXPECT_EQ(put_to(id_of(read_only), {.offset = 0, .size = 8}), AccessStatus::no_right);
  mock->send(FrameType::atomic, id_of(read_only), raw(detail::AtomicBody{.operand = 1}));
  EXPECT_EQ(status(), AccessStatus::no_right);
  EXPECT_TRUE(is_all_blank());
}

TEST_P(BadHolder, LeaseBlockGivesNoAccessEvenAfterItsRegionsAreImported) {
  const std::uint64_t block = detail::block_of(id);
  expect_no_access(block, AccessStatus::no_right);
  for (std::uint64_t index = 0; index < regions.size(); ++index) {
    mock->send(FrameType::import_region, block, bytes_of(index));
    if (has_shared_keys()) {
      mock->take(FrameType::imported);
    } else {
      EXPECT_EQ(status(), AccessStatus::revoked);
    }
  }
  expect_no_access(block, AccessStatus::no_right);
}

TEST_P(BadHolder, IdsThatAreNotItsOwnGiveNoAccess) {
  Lease of_client = whole.lease(to_client, leased, all_rights);
  const std::uint64_t grant_id = detail::data_of(whole.descriptor()).grant_id;
  for (const std::uint64_t other : {id_of(of_client), detail::block_of(id_of(of_client)), id + 1,
                                    grant_id, detail::first_lease_block, UINT64_MAX}) {
    mock->send(FrameType::import, other, detail::Digest{});
    EXPECT_EQ(status(), AccessStatus::revoked);
    mock->send(FrameType::import_region, other, raw(std::uint64_t{0}));
    EXPECT_EQ(status(), AccessStatus::revoked);
    expect_no_access(other, AccessStatus::revoked);
  }
  EXPECT_FALSE(of_client.try_next_notice());
}

TEST_P(BadHolder, LeaseOfAnEarlierConnectionGivesNoAccess) {
  const std::uint64_t earlier = id;
  const Lease kept = std::move(held);
  connect();
  expect_no_access(earlier, AccessStatus::revoked);
}

TEST_P(BadHolder, WriteThatOutlastsItsLeaseReachesNoLaterLease) {
  mock->send(FrameType::target, id);
  mock->send(FrameType::put, 0, pattern(small));
  await_handled();
  EXPECT_TRUE(same(leased_parts()[0].first(small), pattern(small)));
  held = Lease();
  fill_blank(leased_parts()[0]);
  held = whole.lease(to_mock, {.offset = 0, .size = region_size}, all_rights);
  mock->send(FrameType::put, small, pattern(small), detail::flag::last);
  EXPECT_EQ(status(), AccessStatus::revoked);
  expect_no_access(id, AccessStatus::revoked);
}

TEST_P(BadHolder, RegionThatTheGrantLacksEndsTheConnection) {
  for (const std::uint64_t index : {std::uint64_t{3}, std::uint64_t{1} << 32U, UINT64_MAX}) {
    mock->send(FrameType::import_region, import_whole(), bytes_of(index));
    EXPECT_TRUE(is_dropped("a grant that has 3")) << index;
  }
}

TEST_P(BadHolder, LeaseIdNamesNoRegions) {
  mock->send(FrameType::import_region, id, raw(std::uint64_t{0}));
  EXPECT_EQ(status(), AccessStatus::revoked);
}

TEST_P(BadHolder, RequestsForRegionsPastAFullWindowEndTheConnection) {
  // No link holds the answers to these reads, so the later requests stay unanswered.
  const Lease all = whole.lease(to_mock, {.offset = 0, .size = 3 * region_size}, Access::read);
  const std::vector ranges(detail::max_ranges_per_read, Range{.offset = 0, .size = 48 * kib});
  for (int count = 0; count < 8; ++count) {
    mock->send(FrameType::read, id_of(all), bytes_of(ranges));
  }
  for (std::size_t count = 0; count < detail::request_window / detail::import_weight; ++count) {
    mock->send(FrameType::import_region, detail::block_of(id), raw(std::uint64_t{0}));
  }
  EXPECT_TRUE(is_dropped("window"));
}

TEST_P(BadHolder, WrongSizeEndsTheConnection) {
  for (const FrameType type : {FrameType::import_region, FrameType::usage, FrameType::notice}) {
    for (const std::size_t size : {std::size_t{0}, std::size_t{23}, 16 * kib}) {
      mock->send(type, detail::block_of(id), pattern(size));
      EXPECT_TRUE(is_dropped(" " + std::to_string(size) + " bytes")) << static_cast<int>(type);
    }
  }
}

TEST_P(BadHolder, NoticeWithTooMuchDataEndsTheConnectionAndIsNotDelivered) {
  for (const std::uint8_t flags : {std::uint8_t{0}, detail::flag::direct}) {
    notify(id, max_notice_data + 1, flags);
    Lease ended = std::move(held);
    EXPECT_TRUE(is_dropped("a notice of"));
    EXPECT_EQ(server.outcome(ended.next_notice()), Errc::protocol_error);
  }
}

TEST_P(BadHolder, RevokeCollectsNoNoticeWithTooMuchData) {
  await_handled();
  notify(id, max_notice_data + 1, detail::flag::direct);
  mock->flush();
  held.revoke();
  EXPECT_EQ(server.outcome(held.next_notice()), Errc::revoked);
  EXPECT_TRUE(is_dropped("a notice of"));
}

TEST_P(BadHolder, DataOfUnreadNoticesCountsAgainstTheBudget) {
  const std::size_t budget = WorkerOptions().unmatched_budget;
  const Buffer body = pattern(sizeof(detail::NoticeBody) + max_notice_data);
  for (std::size_t sent = 0; sent <= budget; sent += max_notice_data) {
    mock->send(FrameType::notice, id, body);
  }
  mock->await_hang_up();
  EXPECT_LE(server.unmatched_bytes(), budget);
  EXPECT_TRUE(is_dropped("credit"));
}

TEST_P(BadHolder, UsageCountsOnlyForGrantsOfItsConnectionAndTakesNoMemory) {
  const Lease of_client = whole.lease(to_client, leased, all_rights);
  const AccessCounters claim{.bytes_read = 1, .bytes_written = 2, .atomics = 3, .refusals = 4};
  const auto report_unknown_ids = [&](std::uint64_t first) {
    for (std::uint64_t other = first; other < first + 20'000; ++other) {
      mock->send(FrameType::usage, other, bytes_of(claim));
    }
    await_handled();
  };
  // These include the id of the grant itself, which the mock has not imported.
  report_unknown_ids(0);
  const std::size_t heap = heap_bytes();
  report_unknown_ids(detail::block_of(id_of(of_client)));
  EXPECT_LT(heap_bytes(), heap + (256 * kib));
  EXPECT_EQ(whole.counters().reported, AccessCounters());

  mock->send(FrameType::usage, detail::block_of(id), bytes_of(claim));
  await_handled();
  EXPECT_EQ(whole.counters().reported, claim);
  EXPECT_EQ(whole.counters().served, AccessCounters());
}

TEST_P(BadHolder, UsageNeverMakesACounterDecrease) {
  for (const std::uint64_t bytes : {UINT64_MAX - 1, std::uint64_t{3}}) {
    mock->send(FrameType::usage, detail::block_of(id), raw(AccessCounters{.bytes_read = bytes}));
  }
  await_handled();
  EXPECT_EQ(whole.counters().reported.bytes_read, UINT64_MAX);
  EXPECT_EQ(to_mock.counters().reported_bytes_read, UINT64_MAX);
}

TEST(HalfAFrame, OfAWriteStopsWhenItsLeaseIsDestroyed) {
  const Route tcp{.name = "tcp", .transport = Transport::tcp};
  Node server(tcp.options());
  MockPeer mock(tcp.options(), server.address());
  const Endpoint peer = server.await(server.accept());
  Exposed exposed(server, tcp, 64 * kib);
  Lease held = exposed.grant.lease(peer, {.offset = 0, .size = 64 * kib}, Access::write);
  const Buffer sent = pattern(64 * kib);
  mock.send(FrameType::target, id_of(held));
  mock.send_start(detail::frame(FrameType::put, 0, sent.size(), detail::flag::last),
                  Bytes(sent).first(32 * kib));
  drive_until([&] { return !is_blank(exposed.bytes); });
  held = Lease();
  fill_blank(exposed.bytes);
  // The header of this frame is a part of the first frame's payload.
  mock.send(FrameType::ping, 0, Bytes(sent).first((32 * kib) - sizeof(detail::FrameHeader)));
  EXPECT_EQ(static_cast<AccessStatus>(mock.take(FrameType::rma_ack).word), AccessStatus::revoked);
  EXPECT_TRUE(is_blank(exposed.bytes));
}

}  // namespace
}  // namespace verbline::test
