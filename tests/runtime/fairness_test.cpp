#include "support/fixture.hpp"

// Many transfers that start together leave room for timers and for other tasks.

namespace verbline::test {
namespace {

class ManyTransfers : public PairTest {
 protected:
  static constexpr std::size_t total = 128 * mib;

  ManyTransfers() { client.await(to_server.write(memory, 0, buffer)); }

  /// Reads and writes of `size` bytes each, which add up to `total`.
  std::vector<Transfer> transfers(std::size_t size) {
    std::vector<Transfer> all;
    all.reserve(total / size);
    const MutableBytes part = MutableBytes(buffer).first(size);
    for (std::size_t index = 0; index < total / size; ++index) {
      all.push_back(index % 2 == 0 ? to_server.read(memory, 0, part)
                                   : to_server.write(memory, mib, part));
    }
    return all;
  }

  /// What the client's CPU has copied. Other paths move bytes only as fast as the link takes them.
  [[nodiscard]] std::uint64_t copied() const {
    const EndpointCounters counters = to_server.counters();
    return counters.mapped_bytes + counters.kernel_bytes;
  }

  /// Drives the nodes until `done`, and checks that no turn since `before` copies much.
  void expect_short_turns(std::uint64_t before, const std::function<bool()>& done) {
    drive_until([&] {
      const std::uint64_t now = copied();
      EXPECT_LE(now - std::exchange(before, now), 8 * mib);
      return done();
    });
  }

  Exposed target{server, route(), 2 * mib};
  RemoteMemory memory = to_server.import(target.grant.descriptor());
  Buffer buffer = Buffer(mib);
};
ON_ROUTES(ManyTransfers, memory_routes());

Task<> transfer_alone(Transfer transfer) { co_await std::move(transfer); }

Task<> transfer_after_sleep(Transfer transfer) {
  co_await sleep_for(0s);
  co_await std::move(transfer);
}

TEST_P(ManyTransfers, InOneWhenAllAreSpreadOverTurns) {
  for (const std::size_t size : {4 * kib, 64 * kib, mib}) {
    const std::uint64_t before = copied();
    auto all = client.start(when_all(transfers(size)));
    expect_short_turns(before, [&] { return all.done(); });
    EXPECT_EQ(all.outcome(), success);
  }
}

TEST_P(ManyTransfers, InTasksOfTheirOwnAreSpreadOverTurns) {
  for (const auto task : {transfer_alone, transfer_after_sleep}) {
    const std::uint64_t before = copied();
    Scope scope(client);
    for (Transfer& transfer : transfers(mib)) {
      scope.spawn(task(std::move(transfer)));
    }
    expect_short_turns(before, [&] { return scope.size() == 0; });
    EXPECT_EQ(client.outcome(scope.join()), success);
  }
}

TEST_P(ManyTransfers, EndByADeadlineThatHasPassed) {
  EXPECT_EQ(client.outcome(within(1us, when_all(transfers(mib)))), Errc::timed_out);
  EXPECT_TRUE(works());
}

}  // namespace
}  // namespace verbline::test
