#include <unistd.h>

#include <random>
#include <thread>

#include "layers.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Access read_write = Access::read | Access::write;

/// On a card, only a lease with few and large ranges is registered.
AccessPath lease_path(const Route& route) {
  return route.on_card() ? AccessPath::framed : route.path();
}

class Leases : public PairTest {
 protected:
  /// The client's view of `lease`, once it has learnt all that it can about the lease.
  RemoteMemory borrow(const Lease& lease) {
    settle();
    return to_server.leased_memory(lease.key());
  }

  Lease lease_of(ByteRange range, Access access = read_write, LeaseOptions how = {}) {
    return layers.grant.lease(to_client, range, access, how);
  }

  Layers layers{server, route(), {64 * kib, mib, 64 * kib}, read_write | Access::atomic};
  Buffer data = pattern(small);
};
ON_ROUTES(Leases, memory_routes());

TEST_P(Leases, JoinTheirRangesAndReachNothingElse) {
  const std::vector<ByteRange> ranges{
      {layers.size - 5, 5}, {60 * kib, 700 * kib}, {9, 0}, {1, 100}};
  // The first round runs before the client knows the grant's regions.
  for (std::uint64_t round = 0; round < 2; ++round) {
    layers.fill(blank(layers.size));
    Lease lease = layers.grant.lease(to_client, ranges, read_write);
    const LeaseKey key = lease.key();
    EXPECT_EQ(key.size(), (700 * kib) + 105);
    const RemoteMemory memory =
        round == 0 ? to_server.leased_memory(value_of<LeaseKey>(bytes_of(key))) : borrow(lease);
    const Buffer all = pattern(memory.size(), round);
    client.await(to_server.write(memory, 0, all, {.notify = 3}));
    EXPECT_EQ(server.await(lease.next_notice()), (Notice{to_client.id(), 3, all.size()}));
    EXPECT_FALSE(layers.grant.try_next_notice());
    Buffer copy = blank(all.size());
    client.await(to_server.read(memory, 0, copy));
    EXPECT_TRUE(same(copy, all));
    EXPECT_TRUE(says(client.outcome(to_server.write(memory, 1, all)), Errc::access_denied,
                     "not all in the lease"));
    EXPECT_TRUE(same(layers.contents(), scattered(layers.size, ranges, all)));
    EXPECT_TRUE(round == 0 || memory.path() == route().path());
  }
}

TEST_P(Leases, NeedNoRoundTripAfterTheirKeyHasArrived) {
  const Lease first = lease_of({0, small});
  settle();
  const Lease lease = lease_of({kib, small});
  const LeaseKey key = lease.key();
  server.await(to_client.am_send(1, bytes_of(key)));
  server.paused = true;
  const ActiveMessage message = client.await(to_server.am_recv(1));
  const RemoteMemory memory = to_server.leased_memory(value_of<LeaseKey>(message.header()));
  auto write = client.start(to_server.write(memory, 0, data));
  if (lease_path(route()) == AccessPath::framed) {
    // The bytes are on their way, and do not wait for any answer of the owner.
    EXPECT_TRUE(write.waits());
    client.paused = true;
    server.paused = false;
    drive_until([&] { return same(layers.regions[0].bytes().subspan(kib, small), data); });
    client.paused = false;
  }
  EXPECT_EQ(write.outcome(), success);
}

TEST_P(Leases, OfTheMostRangesWork) {
  std::vector<ByteRange> ranges;
  ranges.reserve(max_lease_ranges);
  for (std::size_t index = 0; index < max_lease_ranges; ++index) {
    ranges.push_back({index * 16, 8});
  }
  const Lease lease = layers.grant.lease(to_client, ranges, Access::write);
  const RemoteMemory memory = borrow(lease);
  const Buffer all = pattern(memory.size());
  client.await(to_server.write(memory, 0, all));
  EXPECT_EQ(memory.path(), lease_path(route()));
  EXPECT_TRUE(same(layers.contents(), scattered(layers.size, ranges, all)));
}

TEST_P(Leases, GiveOnlyTheirOwnRightsWhateverTheKeyClaims) {
  const Lease lease = lease_of({0, small}, Access::read);
  const LeaseKey key = lease.key();
  auto words = value_of<std::array<std::uint64_t, 4>>(bytes_of(key));
  words[2] = mib;
  words[3] = 7;
  for (int round = 0; round < 2; ++round) {
    const RemoteMemory memory = to_server.leased_memory(value_of<LeaseKey>(bytes_of(words)));
    EXPECT_EQ(client.outcome(to_server.write(memory, 0, data)), Errc::access_denied);
    EXPECT_EQ(client.outcome(to_server.fetch_add(memory, 0, 1)), Errc::access_denied);
    EXPECT_EQ(client.outcome(to_server.read(memory, 1, data)), Errc::access_denied);
    settle();
  }
  EXPECT_TRUE(is_blank(layers.contents()));
}

TEST_P(Leases, AllowAtomics) {
  layers.fill(Buffer(layers.size));
  const std::vector<ByteRange> ranges{{64 * kib, 8}, {8, 8}};
  const Lease lease = layers.grant.lease(to_client, ranges, Access::atomic);
  const RemoteMemory memory = borrow(lease);
  client.await(to_server.fetch_add(memory, 0, 5));
  client.await(to_server.fetch_add(memory, 8, 6));
  EXPECT_EQ(value_of<std::uint64_t>(layers.regions[1].bytes().first(8)), 5U);
  EXPECT_EQ(value_of<std::uint64_t>(layers.regions[0].bytes().subspan(8, 8)), 6U);
}

TEST_P(Leases, AreRevokedAloneOrWithTheirGrant) {
  Lease first = lease_of({0, small});
  Lease second = lease_of({0, small});
  const RemoteMemory through_first = borrow(first);
  const RemoteMemory through_second = borrow(second);
  const RemoteMemory through_grant = to_server.import(layers.grant.descriptor());
  client.await(to_server.write(through_first, 0, data));
  auto first_notice = server.start(first.next_notice());
  auto second_notice = server.start(second.next_notice());
  first.revoke();
  EXPECT_EQ(first_notice.outcome(), Errc::revoked);
  EXPECT_TRUE(says(client.outcome(to_server.write(through_first, 0, data)), Errc::access_denied,
                   "lease is revoked"));
  EXPECT_EQ(client.outcome(to_server.write(through_second, 0, data)), success);
  EXPECT_EQ(client.outcome(to_server.write(through_grant, 0, data)), success);

  server.await(layers.grant.revoke());
  EXPECT_EQ(second_notice.outcome(), Errc::revoked);
  EXPECT_EQ(client.outcome(to_server.write(through_second, 0, data)), Errc::access_denied);
  EXPECT_EQ(OUTCOME(lease_of({0, small})), Errc::revoked);
  EXPECT_TRUE(works());
}

TEST_P(Leases, OfLargeRangesTakeTheGrantsPathUntilTheyAreRevoked) {
  const Buffer all = pattern(32 * kib);
  for (const bool has_heard : {false, true}) {
    Lease lease = lease_of({100 * kib, all.size()});
    const RemoteMemory memory = borrow(lease);
    client.await(to_server.write(memory, 0, all));
    EXPECT_EQ(memory.path(), route().path());
    lease.revoke();
    layers.fill(blank(layers.size));
    // A later lease of the same bytes must not revive the earlier lease's key.
    const Lease later = lease_of({100 * kib, all.size()});
    if (has_heard) {
      settle();
    }
    EXPECT_EQ(client.outcome(to_server.write(memory, 0, all)), Errc::access_denied);
    EXPECT_TRUE(is_blank(layers.contents()));
    EXPECT_EQ(client.outcome(to_server.write(borrow(later), 0, all)), success);
  }
}

TEST_P(Leases, AreRevokedWhenAnotherThreadDestroysARegion) {
  Lease lease = lease_of({0, small});
  const RemoteMemory memory = borrow(lease);
  auto notice = server.start(lease.next_notice());
  server.paused = true;
  std::jthread([&] { layers.regions[2] = Region(); }).join();
  auto write = client.start(to_server.write(memory, 0, data));
  settle();
  server.paused = false;
  EXPECT_EQ(write.outcome(), Errc::access_denied);
  EXPECT_EQ(notice.outcome(), Errc::revoked);
  EXPECT_TRUE(is_blank(layers.regions[0].bytes()));
}

TEST_P(Leases, KeepTheNoticesOfSuccessfulWritesAfterARevoke) {
  Lease lease = lease_of({0, small});
  const RemoteMemory memory = borrow(lease);
  const Buffer words = pattern(300);
  server.paused = true;
  auto write = client.start(to_server.write(memory, 0, data, {.notice_data = words}));
  settle();
  lease.revoke();
  server.paused = false;
  const std::optional<Notice> notice = lease.try_next_notice();
  EXPECT_EQ(write.outcome() == success, notice.has_value());
  EXPECT_EQ(notice.has_value(), lease_path(route()) != AccessPath::framed);
  EXPECT_TRUE(!notice || notice->data == words);
  settle();
  EXPECT_EQ(server.outcome(lease.next_notice()), Errc::revoked);
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(Leases, EndAtTheirDeadlineEvenIfTheOwnerIsNotRunning) {
  const Clock::time_point deadline = Clock::now() + 50ms;
  Lease lease = lease_of({0, small}, read_write, {.deadline = deadline});
  const RemoteMemory memory = borrow(lease);
  server.paused = true;
  client.await(sleep_until(deadline));
  auto write = client.start(to_server.write(memory, 0, data));
  settle();
  server.paused = false;
  EXPECT_EQ(write.outcome(), Errc::access_denied);
  EXPECT_TRUE(says(server.outcome(lease.next_notice()), Errc::timed_out, "deadline"));
  EXPECT_TRUE(is_blank(layers.contents()));
  const GrantCounters counters = layers.grant.counters();
  EXPECT_EQ(counters.leases_expired, 1U);
  EXPECT_EQ(counters.open_leases, 0U);
}

TEST_P(Leases, EndWithTheirConnection) {
  Lease lease = lease_of({0, small});
  client.await(to_server.write(borrow(lease), 0, data, {.notify = 1}));
  to_server.abort();
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
  EXPECT_EQ(server.await(lease.next_notice()).value, 1U);
  EXPECT_EQ(server.outcome(lease.next_notice()), Errc::peer_lost);
  Lease too_late = lease_of({0, small});
  EXPECT_EQ(server.outcome(too_late.next_notice()), Errc::peer_lost);
  EXPECT_EQ(layers.grant.counters().open_leases, 0U);
}

TEST_P(Leases, WorkOnlyOnTheirOwnConnection) {
  const Lease lease = lease_of({0, small});
  Ends other = join(client, server);
  const Lease others = layers.grant.lease(other.far, ByteRange{kib, small}, read_write);
  EXPECT_EQ(client.outcome(other.near.write(other.near.leased_memory(lease.key()), 0, data)),
            Errc::access_denied);
  EXPECT_TRUE(is_blank(layers.contents()));
  EXPECT_TRUE(says(OUTCOME(to_client.leased_memory(lease.key())), Errc::invalid_argument,
                   "another worker's"));
  EXPECT_TRUE(says(OUTCOME(to_server.leased_memory({})), Errc::invalid_argument, "no lease"));
}

TEST_P(Leases, AreRefusedWithTheCause) {
  constexpr Errc invalid = Errc::invalid_argument;
  EXPECT_TRUE(says(OUTCOME(lease_of({layers.size, 1})), invalid, "outside the grant"));
  EXPECT_TRUE(says(OUTCOME(lease_of({UINT64_MAX, 2})), invalid, "outside the grant"));
  EXPECT_TRUE(says(OUTCOME(lease_of({8, 4}, Access::atomic)), invalid, "multiples of 8"));
  EXPECT_TRUE(says(OUTCOME(layers.grant.lease(to_server, ByteRange(), Access::read)), invalid,
                   "another worker's"));
  const std::vector<ByteRange> too_many(max_lease_ranges + 1);
  EXPECT_TRUE(
      says(OUTCOME(layers.grant.lease(to_client, too_many, Access::read)), invalid, "most"));
  Exposed readable(server, route(), small, Access::read);
  EXPECT_TRUE(says(OUTCOME(readable.grant.lease(to_client, ByteRange(), Access::write)), invalid,
                   "cannot give 'write'"));
  EXPECT_EQ(OUTCOME(Lease().key()), invalid);
  EXPECT_EQ(layers.grant.counters().leases_made, 0U);
}

TEST_P(Leases, CountFromTheStartOfAGrantOfPartOfARegion) {
  Exposed part(server, route(), 8 * kib, read_write, {.offset = 5000, .size = 1000});
  const Lease lease = part.grant.lease(to_client, ByteRange{100, small}, read_write);
  client.await(to_server.write(borrow(lease), 0, data));
  const std::array ranges{ByteRange{5100, small}};
  EXPECT_TRUE(same(part.bytes, scattered(8 * kib, ranges, data)));
}

TEST_P(Leases, OutliveTheirWorker) {
  Lease lease = lease_of({0, small}, read_write, {.deadline = Clock::now() + 1h});
  const RemoteMemory memory = borrow(lease);
  client.await(to_server.write(memory, 0, data));
  auto notice = server.start(lease.next_notice());
  server.stop();
  EXPECT_EQ(notice.outcome(), Errc::closed);
  EXPECT_EQ(client.outcome(to_server.write(memory, 0, data)), Errc::peer_lost);
  lease.revoke();
}

TEST_P(Leases, MoreThanALinkHasKeysForAllWork) {
  std::vector<Lease> leases(17'000);
  for (std::size_t index = 0; index < leases.size(); ++index) {
    leases[index] = lease_of({index * small, small});
  }
  for (const std::size_t index : {std::size_t{0}, leases.size() - 1}) {
    client.await(to_server.write(borrow(leases[index]), 0, data));
    const Buffer all = layers.contents();
    EXPECT_TRUE(same(Bytes(all).subspan(index * small, small), data));
  }
}

TEST_P(Leases, LeaveNoMemoryBehindOnEitherSide) {
  const auto use_leases = [&](int count) {
    for (int round = 0; round < count; ++round) {
      const Lease lease = lease_of({0, small}, read_write, {.deadline = Clock::now() + 1h});
      step(1);
      ASSERT_EQ(client.outcome(to_server.read(to_server.leased_memory(lease.key()), 0, data)),
                success);
    }
  };
  use_leases(200);
  const std::size_t before = heap_bytes();
  use_leases(is_verbs_run() ? 1000 : 4000);
  EXPECT_LT(heap_bytes(), before + (64 * kib));
}

using LeaseHolder = RouteTest;
ON_ROUTES(LeaseHolder, memory_routes());

TEST_P(LeaseHolder, ThatIsStoppedWritesNothingAfterTheLeaseHasEnded) {
  PeerProcess holder([](Channel& test) {
    Node own(options());
    Endpoint owner = own.await(own.connect(test.hear_descriptor()));
    const Buffer rubbish = pattern(mib);
    for (;;) {
      ::alarm(static_cast<unsigned>(3 * patience().count()));
      const ActiveMessage message = own.await(owner.am_recv(1));
      const RemoteMemory memory = owner.leased_memory(value_of<LeaseKey>(message.header()));
      const Bytes bytes = Bytes(rubbish).first(memory.size());
      Outcome outcome = own.outcome(owner.write(memory, 0, bytes));
      test.tell();
      while (outcome == success) {
        outcome = own.outcome(owner.write(memory, 0, bytes));
      }
      ASSERT_EQ(outcome, Errc::access_denied);
      test.tell();
    }
  });
  Node owner(options());
  Layers layers(owner, route(), {mib, mib});
  holder.tell(owner.address());
  Endpoint peer = owner.await(owner.accept());
  std::mt19937_64 random(test_seed());
  for (int round = 0; round < effort(is_verbs_run() ? 15 : 90, 3000) && !HasFailure(); ++round) {
    ::alarm(static_cast<unsigned>(3 * patience().count()));
    const std::size_t size = std::size_t{8} << (random() % 17);
    const std::array ranges{ByteRange{mib, size}, ByteRange{0, size}};
    const bool expires = round % 3 == 2;
    Lease lease = layers.grant.lease(peer, ranges, Access::write,
                                     {.deadline = Clock::now() + (expires ? 5ms : 1h)});
    const LeaseKey key = lease.key();
    owner.await(peer.am_send(1, bytes_of(key)));
    holder.hear();
    owner.run(sleep_for(random() % 300 * 1us));
    holder.stop();
    if (expires) {
      EXPECT_EQ(owner.outcome(lease.next_notice()), Errc::timed_out);
    } else if (round % 3 == 1) {
      lease.revoke();
    } else {
      lease = Lease();
    }
    layers.fill(blank(layers.size));
    holder.resume();
    holder.hear();
    settle();
    EXPECT_TRUE(is_blank(layers.contents())) << "in round " << round;
  }
  holder.kill();
}

TEST_P(LeaseHolder, IsCutOffByTheProgressThreadWhileTheOwnerIsBusy) {
  Node owner(options(), {}, Helped::by_agent);
  Node client(options());
  Ends ends = join(client, owner);
  Exposed target(owner, route(), small);
  Lease lease = target.grant.lease(ends.far, ByteRange{0, small}, Access::write,
                                   {.deadline = Clock::now() + 30ms});
  auto notice = owner.start(lease.next_notice());
  owner.paused = true;
  for (const auto limit = Clock::now() + patience(); target.grant.counters().open_leases != 0;) {
    ASSERT_LT(Clock::now(), limit);
    client.await(sleep_for(50ms));
  }
  owner.paused = false;
  EXPECT_EQ(notice.outcome(), Errc::timed_out);
}

}  // namespace
}  // namespace verbline::test
