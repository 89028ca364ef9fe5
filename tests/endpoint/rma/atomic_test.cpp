#include <atomic>
#include <deque>
#include <limits>
#include <thread>

#include "support/traffic.hpp"

namespace verbline::test {
namespace {

constexpr std::uint64_t highest = std::numeric_limits<std::uint64_t>::max();

class Atomics : public PairTest {
 protected:
  Atomics() { word = 0; }

  RemoteMemory import(const Exposed& exposed) {
    return to_server.import(exposed.grant.descriptor());
  }

  std::uint64_t add(std::uint64_t addend) {
    return client.await(to_server.fetch_add(memory, 8, addend));
  }
  std::uint64_t swap(std::uint64_t expected, std::uint64_t desired) {
    return client.await(to_server.compare_swap(memory, 8, expected, desired));
  }

  /// Expects both atomics to end so. The swap is one that would change a blank word.
  void expect_both(const RemoteMemory& through, std::uint64_t offset, Errc code) {
    Buffer canary = blank(8);
    EXPECT_EQ(client.outcome(to_server.compare_swap(through, offset, word_in(canary), 1)), code)
        << "at " << offset;
    EXPECT_EQ(client.outcome(to_server.fetch_add(through, offset, 1)), code) << "at " << offset;
  }

  Exposed target{server, route(), small, Access::atomic};
  std::uint64_t& word = word_in(target.bytes, 8);
  RemoteMemory memory = import(target);
};
ON_ROUTES(Atomics, memory_routes());

TEST_P(Atomics, FetchAddGivesTheOldValueWrapsAndSparesItsNeighbours) {
  EXPECT_EQ(add(0x0102'0304'0506'0708), 0U);
  EXPECT_EQ(word, 0x0102'0304'0506'0708U);
  EXPECT_EQ(add(0), 0x0102'0304'0506'0708U);
  word = highest;
  EXPECT_EQ(add(3), highest);
  EXPECT_EQ(add(highest), 2U);
  EXPECT_EQ(word, 1U);
  EXPECT_TRUE(is_blank(target.bytes.first(8)));
  EXPECT_TRUE(is_blank(target.bytes.subspan(16)));
}

TEST_P(Atomics, CompareSwapStoresOnlyIfAllBitsMatch) {
  EXPECT_EQ(swap(0, highest), 0U);
  EXPECT_EQ(swap(0, 5), highest);
  EXPECT_EQ(swap(highest >> 1U, 5), highest);
  EXPECT_EQ(swap(highest - 1, 5), highest);
  EXPECT_EQ(word, highest);
  EXPECT_EQ(swap(highest, 0), highest);
  EXPECT_EQ(word, 0U);
}

TEST_P(Atomics, EachOfManyInFlightGetsAValueOfItsOwn) {
  EXPECT_EQ(client.await(to_server.compare_swap(memory, 0, word_in(target.bytes), 0)),
            0xcaca'caca'caca'cacaU);
  EXPECT_EQ(client.await(count_up(to_server, memory, 1000)), 999U * 1000 / 2);
  EXPECT_EQ(word_in(target.bytes), 1000U);
}

TEST_P(Atomics, NeedTheirOwnRight) {
  const Exposed other(server, route(), small, Access::read | Access::write);
  expect_both(import(other), 0, Errc::access_denied);
  EXPECT_TRUE(is_blank(other.bytes));
  EXPECT_EQ(add(1), 0U);
}

TEST_P(Atomics, CountFromTheStartOfTheGrantAndStayWithinIt) {
  const Exposed part(server, route(), small, Access::atomic, {.offset = 16, .size = 20});
  const RemoteMemory through = import(part);
  for (const std::uint64_t offset : {16UL, 24UL, 1UL << 32U, highest - 15, highest - 7}) {
    expect_both(through, offset, Errc::access_denied);
  }
  EXPECT_TRUE(is_blank(part.bytes));
  expect_both(through, 8, success);
  EXPECT_TRUE(is_blank(part.bytes.first(24)));
  EXPECT_EQ(word_in(part.bytes, 24), 2U);
  EXPECT_TRUE(is_blank(part.bytes.subspan(32)));
}

TEST_P(Atomics, MisalignedWordIsRefused) {
  for (std::uint64_t offset = 17; offset < 24; ++offset) {
    expect_both(memory, offset, Errc::invalid_argument);
  }
  EXPECT_TRUE(is_blank(target.bytes.subspan(16)));
  EXPECT_EQ(add(1), 0U);
  EXPECT_EQ(OUTCOME(server.grant(target.region, Access::atomic, {.offset = 4})),
            Errc::invalid_argument);
  const Region odd = server.context().register_memory(target.bytes.subspan(1));
  EXPECT_EQ(OUTCOME(server.grant(odd, Access::atomic)), Errc::invalid_argument);
}

TEST_P(Atomics, RevokedGrantRefusesThem) {
  add(1);
  server.await(target.grant.revoke());
  expect_both(memory, 8, Errc::access_denied);
  expect_both(import(target), 8, Errc::access_denied);
  EXPECT_EQ(word, 1U);
  EXPECT_TRUE(works());
}

TEST_P(Atomics, NeedAnImportAndAnOpenEndpoint) {
  expect_both(RemoteMemory(), 8, Errc::invalid_argument);
  add(1);
  to_client.abort();
  EXPECT_EQ(client.outcome(to_server.until_closed()), Errc::peer_lost);
  expect_both(memory, 8, Errc::peer_lost);
  EXPECT_EQ(word, 1U);
}

TEST_P(Atomics, CancelledOneTakesEffectAtMostOnceAndItsAnswerGoesToNoOther) {
  for (const int moment : moments) {
    // On a new import, even the mapped path has to wait.
    memory = moment % 2 == 0 ? import(target) : memory;
    word = 0;
    auto cancelled = client.start(to_server.fetch_add(memory, 8, 1));
    auto destroyed = client.start(to_server.fetch_add(memory, 8, 10));
    step(moment);
    cancelled.cancel();
    destroyed.destroy();
    EXPECT_EQ(client.await(to_server.fetch_add(memory, 0, 0)), word_in(target.bytes));
    ASSERT_TRUE(is_one_of(cancelled.outcome(), {success, Errc::cancelled}));
    settle();
    EXPECT_TRUE(word == 1 || word == 11 || (cancelled.outcome() != success && word % 10 == 0));
    EXPECT_LE(word, 11U);
  }
}

TEST_P(Atomics, EndByTheirDeadlineIfTheOwnerMustActAndDoesNot) {
  add(1);
  server.paused = true;
  EXPECT_EQ(client.outcome(within(5ms, to_server.fetch_add(memory, 8, 1))),
            route().path() == AccessPath::mapped ? success : Errc::timed_out);
}

/// One counter, whose owner takes peers on every route.
class SharedCounter : public RouteTest {
 protected:
  /// The peers start each lap together, so that the fast ones do not finish alone.
  static constexpr std::size_t laps = 20;

  /// Adds 1 so many times, and gives the sum of the old values.
  using Lap = std::function<std::uint64_t()>;

  static void run_laps(Channel& test, const Lap& lap) {
    for (std::size_t done = 0; done < laps; ++done) {
      test.hear();
      test.tell(std::to_string(lap()));
    }
    test.hear();
  }

  void add_endpoint(const Route& way, const Grant& grant, std::size_t count) {
    peers.emplace_back([way, count, descriptor = grant.descriptor()](Channel& test) {
      Node own(way.options());
      Endpoint peer = own.await(own.connect(descriptor));
      const RemoteMemory memory = peer.import(descriptor);
      EXPECT_EQ(peer.transport(), way.transport);
      run_laps(test, [&] { return own.await(count_up(peer, memory, count / laps)); });
    });
  }

  std::uint64_t race() {
    std::uint64_t sum = 0;
    for (std::size_t lap = 0; lap < laps; ++lap) {
      for (const PeerProcess& peer : peers) {
        peer.tell();
      }
      for (PeerProcess& peer : peers) {
        // Every other lap is left to the agent.
        sum += std::stoull(lap % 2 == 0 ? peer.hear() : peer.hear_without_progress());
      }
    }
    owner.progress();
    return sum;
  }

  SharedCounter() { counter = 0; }

  Node owner{{.direct_access = true}, {}, Helped::by_agent};
  Exposed target{owner, route(), small, Access::atomic};
  std::uint64_t& counter = word_in(target.bytes);
  std::deque<PeerProcess> peers;
};
ON_ROUTES(SharedCounter,
          (std::vector<Route>{{.name = "allocated", .backing = Backing::allocated},
                              {.name = "registered", .backing = Backing::registered}}));

TEST_P(SharedCounter, FourProcessesOnMixedRoutesLoseNoAddition) {
  const Grant strict = owner.grant(target.region, Access::atomic, {.strict = true});
  add_endpoint(routes().front(), strict, 100'000);
  for (const Route& way : routes()) {
    add_endpoint(way, target.grant, 100'000);
  }
  const std::uint64_t total = peers.size() * 100'000;
  ASSERT_GE(total, 400'000U);
  EXPECT_EQ(race(), total * (total - 1) / 2) << "a value was given twice";
  EXPECT_EQ(counter, total);
}

TEST_P(SharedCounter, EndpointsQueuePairsAndTheOwnerLoseNoAddition) {
  const auto count = effort<std::size_t>(4000, 100'000);
  std::deque<QueueEnd> ends;
  for (const Route& way : routes()) {
    add_endpoint(way, target.grant, count);
    PeerProcess& peer = peers.emplace_back([&](Channel& test) {
      Node own(way.options());
      QueueEnd end(own, 8);
      const WorkRequest add = WorkRequest::fetch_add(end.region.local(), end.connect(test), 1);
      run_laps(test, [&] {
        for (std::size_t posted = 1; posted <= count / laps; ++posted) {
          posted % 100 == 0 ? static_cast<void>(own.await(end.pair.execute(add)))
                            : end.pair.post(add);
        }
        return word_in(end.bytes);
      });
    });
    QueueEnd& end = ends.emplace_back(owner, 8);
    end.region = end.domain.register_memory(
        target.region, MemoryAccess::local_write | MemoryAccess::remote_atomic);
    end.connect(peer);
  }
  std::uint64_t own_count = 0;
  std::jthread own_thread([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++own_count) {
      std::atomic_ref(counter).fetch_add(1);
    }
  });
  race();
  own_thread.request_stop();
  own_thread.join();
  EXPECT_EQ(counter, own_count + (peers.size() * count));
}

}  // namespace
}  // namespace verbline::test
