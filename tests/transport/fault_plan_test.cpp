#include <limits>
#include <set>

#include "support/traffic.hpp"

namespace verbline::test {
namespace {

constexpr FaultPlan delays{.seed = 1, .delay_chance = 0.3, .max_delay = 500us};

/// Far more than any connection here survives.
constexpr std::uint32_t endless = 100'000;

FaultPlan disconnects(std::uint64_t seed) {
  return {.seed = seed, .disconnect_chance = 0.05, .spared_frames = 4};
}

/// An endpoint, a grant and a queue pair between two nodes, and a stream for each.
struct Links {
  Links(Node& from, Node& to, const Route& route)
      : ends(join(from, to)),
        target(to, route, stream_room, every_right),
        memory(ends.near.import(target.grant.descriptor())),
        near(from, stream_room),
        far(to, stream_room) {
    post_stream_receives(far);
    near.connect(far);
  }

  Task<> messages(std::uint32_t count) { return stream_messages(ends.near, 1, rounds(count)); }
  Task<> transfers(std::uint32_t count) {
    return stream_transfers(ends.near, memory, rounds(count));
  }
  Task<> requests(std::uint32_t count) {
    return stream_requests(near, far.region.remote(), rounds(count));
  }

  Ends ends;
  Exposed target;
  RemoteMemory memory;
  QueueEnd near;
  QueueEnd far;
};

class FaultPlans : public RouteTest {
 protected:
  /// How many messages each of a faulty worker's first three connections delivers.
  static std::vector<std::uint32_t> messages_delivered(const FaultPlan& plan) {
    Node sound(options());
    Node faulty(options(), {.faults = plan});
    std::vector<std::uint32_t> counts(3);
    for (std::uint32_t& count : counts) {
      Ends ends = join(sound, faulty);
      Outcome received;
      for (; count < endless; ++count) {
        std::uint32_t number = endless;
        const auto send = sound.start(ends.near.tag_send(1, bytes_of(count)));
        received = faulty.outcome(ends.far.tag_recv(1, mutable_bytes_of(number)));
        if (received != success) {
          break;
        }
        EXPECT_EQ(number, count);
      }
      EXPECT_EQ(received, Errc::peer_lost);
      EXPECT_EQ(sound.outcome(ends.near.until_closed()), Errc::peer_lost);
    }
    return counts;
  }

  /// How many additions a queue pair completes on a faulty worker's memory.
  static std::uint32_t requests_completed(const FaultPlan& plan) {
    Node sound(options());
    Node faulty(options(), {.faults = plan});
    QueueEnd near(sound, 8, {.retry_timeout = patience() * 2});
    QueueEnd far(faulty, 8);
    near.connect(far);
    const WorkRequest add = WorkRequest::fetch_add(near.region.local(), far.region.remote(), 1);
    std::uint32_t count = 0;
    Outcome outcome = sound.outcome(near.pair.execute(add));
    while (outcome == success && ++count < endless) {
      outcome = sound.outcome(near.pair.execute(add));
    }
    EXPECT_TRUE(failed_as(outcome, Status::retries_exceeded));
    EXPECT_EQ(near.pair.state(), QueuePairState::error);
    EXPECT_EQ(word_in(far.bytes), count) << "the lost request ran, or another ran twice";
    return count;
  }

  /// Runs every kind of stream from `from` to `to`, whose program may look away meanwhile.
  static void expect_streams_intact(Node& from, Node& to, bool absent) {
    constexpr std::uint32_t count = 15;
    Links links(from, to, route());

    to.paused = absent;
    auto messages = from.start(links.messages(count));
    auto requests = from.start(links.requests(count));
    EXPECT_EQ(from.outcome(links.transfers(count)), success);
    EXPECT_EQ(requests.outcome(), success);
    to.paused = false;
    EXPECT_EQ(to.await(take_stream_messages(to, 1)), count);
    EXPECT_EQ(to.await(take_stream_sends(links.far)), count);
    EXPECT_EQ(messages.outcome(), success);
    EXPECT_EQ(links.memory.path(), AccessPath::framed);
    EXPECT_EQ(from.outcome(links.ends.near.close()), success);
  }
};
ON_ROUTES(FaultPlans, routes());

TEST_P(FaultPlans, SameSeedBreaksEachConnectionAtTheSameMessage) {
  std::set<std::uint32_t> seen;
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    const std::vector<std::uint32_t> counts = messages_delivered(disconnects(seed));
    EXPECT_EQ(messages_delivered(disconnects(seed)), counts);
    seen.insert(counts.begin(), counts.end());
  }
  EXPECT_GT(seen.size(), 3U) << "both the seed and the connection must make a difference";
}

TEST_P(FaultPlans, SameSeedBreaksAQueuePairAtTheSameRequest) {
  if (departs(Departure::no_fault_plan)) {
    GTEST_SKIP() << "a card's queue pairs have no frames to break on";
  }
  std::set<std::uint32_t> seen;
  for (std::uint64_t seed = 1; seed <= 5; ++seed) {
    const std::uint32_t count = requests_completed(disconnects(seed));
    EXPECT_EQ(requests_completed(disconnects(seed)), count);
    seen.insert(count);
  }
  EXPECT_GT(seen.size(), 1U);
}

TEST_P(FaultPlans, SparedFramesGetThroughOnEachConnection) {
  for (const std::uint32_t count :
       messages_delivered({.disconnect_chance = 1, .spared_frames = 20})) {
    // A few frames may be the protocol's own.
    EXPECT_GE(count, 15U);
    EXPECT_LE(count, 20U);
  }
}

TEST_P(FaultPlans, DelaysKeepDataIntactAndInOrderOnEitherSide) {
  Node sound(options());
  Node faulty(options(), {.faults = delays});
  expect_streams_intact(sound, faulty, false);
  expect_streams_intact(faulty, sound, false);
}

TEST_P(FaultPlans, DelaysEndWhileTheProgramIsAbsent) {
  Node sound(options());
  Node faulty(options(), {.faults = delays}, Helped::by_agent);
  expect_streams_intact(sound, faulty, true);
}

TEST_P(FaultPlans, DelayHoldsUpOnlyWhatTheWorkerReceivesAndADeadlineEndsTheWait) {
  Node sound(options());
  Node faulty(options(), {.faults = {.delay_chance = 1, .max_delay = 24h, .spared_frames = 5}});
  Ends ends = join(sound, faulty);
  for (Tag tag = 0; tag <= 5; ++tag) {
    sound.await(ends.near.tag_send(tag, Bytes()));
  }
  EXPECT_EQ(faulty.outcome(faulty.tag_recv(0, MutableBytes())), success);
  EXPECT_EQ(faulty.outcome(within(10ms, faulty.tag_recv(5, MutableBytes()))), Errc::timed_out);
  EXPECT_TRUE(delivers(faulty, ends.far, sound));
}

TEST_P(FaultPlans, DisconnectFailsEverythingInFlightOnBothSides) {
  for (std::uint64_t seed = 0; seed < effort(10U, 500U); ++seed) {
    SCOPED_TRACE(seed);
    FaultPlan plan = disconnects(seed);
    plan.delay_chance = 0.1;
    plan.max_delay = 200us;
    Node from(options(), {.faults = seed % 2 == 0 ? plan : FaultPlan()});
    Node to(options(), {.faults = seed % 2 == 1 ? plan : FaultPlan()});
    Links links(from, to, route());

    const auto taking_messages = to.start(take_stream_messages(to, 1));
    const auto taking_sends = to.start(take_stream_sends(links.far));
    auto messages = from.start(links.messages(endless));
    auto transfers = from.start(links.transfers(endless));
    const bool spared = departs(Departure::no_fault_plan);
    const Outcome requests = from.outcome(links.requests(spared ? 20 : endless));
    EXPECT_EQ(messages.outcome(), Errc::peer_lost);
    EXPECT_EQ(transfers.outcome(), Errc::peer_lost);
    EXPECT_EQ(to.outcome(links.ends.far.until_closed()), Errc::peer_lost);
    // The oldest request gets the blame, and that may be a posted one.
    if (spared) {
      EXPECT_EQ(requests, success);
    } else if (!failed_as(requests, Status::retries_exceeded)) {
      EXPECT_TRUE(failed_as(requests, Status::flushed));
      EXPECT_EQ(from.await(links.near.completions.next()).status, Status::retries_exceeded);
    }
  }
}

TEST(FaultPlanOptions, ChanceOutsideZeroToOneIsRefused) {
  const Context context;
  using Limits = std::numeric_limits<double>;
  for (const double chance : {-0.001, 1.001, Limits::infinity(), Limits::quiet_NaN()}) {
    EXPECT_TRUE(says(OUTCOME(Worker(context, {.faults = {.delay_chance = chance}})),
                     Errc::invalid_argument, "delay_chance"));
    EXPECT_TRUE(says(OUTCOME(Worker(context, {.faults = {.disconnect_chance = chance}})),
                     Errc::invalid_argument, "disconnect_chance"));
  }
  EXPECT_EQ(OUTCOME(Worker(context, {.faults = {.delay_chance = 1, .disconnect_chance = 1}})),
            success);
}

TEST(FaultPlanOptions, DelayBelowZeroOrBeyondADayIsRefused) {
  for (const std::chrono::microseconds delay : {-1us, 24h + 1us}) {
    EXPECT_TRUE(says(OUTCOME(Worker(Context(), {.faults = {.max_delay = delay}})),
                     Errc::invalid_argument, "max_delay"));
  }
}

}  // namespace
}  // namespace verbline::test
