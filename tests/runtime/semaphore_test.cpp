#include <algorithm>
#include <optional>
#include <string>

#include "runtime/cooperation.hpp"

namespace verbline::test {
namespace {

class Semaphores : public Cooperation {
 protected:
  Task<> note_with_permit(char letter, std::size_t count = 1) {
    const Permit permit = co_await semaphore.acquire(count);
    log += letter;
  }

  Permit take(std::size_t count) { return worker.run(semaphore.acquire(count)); }

  Semaphore semaphore{3};
  std::optional<Outcome> outcome;
};

TEST_F(Semaphores, LimitsHowManyTasksRunAtOnce) {
  const auto work = [](Semaphore& limit, int& now, int& peak) -> Task<> {
    const Permit permit = co_await limit.acquire();
    peak = std::max(peak, ++now);
    co_await yield();
    --now;
  };
  int running = 0;
  int most = 0;
  Scope scope(worker);
  for (int task = 0; task < 20; ++task) {
    scope.spawn(work(semaphore, running, most));
  }
  worker.run(scope.join());
  EXPECT_EQ(most, 3);
  EXPECT_EQ(semaphore.available(), 3U);
}

TEST_F(Semaphores, PermitReturnsItsUnitsOnce) {
  Permit first = take(2);
  Permit second = take(1);
  EXPECT_FALSE(semaphore.try_acquire());
  second = std::move(first);
  EXPECT_EQ(second.count(), 2U);
  EXPECT_EQ(semaphore.available(), 1U);
  first = Permit();
  second.release();
  second.release();
  EXPECT_EQ(second.count(), 0U);
  EXPECT_EQ(semaphore.available(), 3U);
  EXPECT_EQ(semaphore.try_acquire(3).value_or(Permit()).count(), 3U);
}

TEST_F(Semaphores, SmallRequestsDoNotOvertakeALargeRequest) {
  Permit held = take(1);
  Scope scope(worker);
  scope.spawn(note_with_permit('a', 3));
  scope.spawn(note_with_permit('b'));
  EXPECT_FALSE(semaphore.try_acquire());
  run_ready_tasks();
  held.release();
  EXPECT_EQ(log, "");
  scope.spawn(note_with_permit('c'));
  worker.run(scope.join());
  EXPECT_EQ(log, "abc");
}

TEST_F(Semaphores, RequestThatTimesOutLetsTheNextThrough) {
  const Permit held = take(1);
  Scope scope(worker);
  scope.spawn(record(within(1ms, semaphore.acquire(3)), outcome));
  scope.spawn(note_with_permit('a'));
  worker.run(scope.join());
  EXPECT_EQ(outcome, Errc::timed_out);
  EXPECT_EQ(log, "a");
  EXPECT_EQ(semaphore.available(), 2U);
}

TEST_F(Semaphores, WakeUpWinsOverACancellationInTheSameTurn) {
  Permit held = take(3);
  Scope scope(worker);
  scope.spawn(note_with_permit('a', 3));
  held.release();
  scope.cancel();
  worker.run(scope.join());
  EXPECT_EQ(log, "a");
  EXPECT_EQ(semaphore.available(), 3U);
}

TEST_F(Semaphores, UnitsOfATaskThatIsDestroyedAfterItsWakeUpGoToTheNext) {
  Permit held = take(3);
  Scope stays(worker);
  {
    Scope doomed(worker);
    doomed.spawn(note_with_permit('a', 3));
    stays.spawn(note_with_permit('b', 3));
    held.release();
  }
  worker.run(stays.join());
  EXPECT_EQ(log, "b");
  EXPECT_EQ(semaphore.available(), 3U);
}

TEST_F(Semaphores, FailedWhenAllReturnsItsUnitsWhileTheOperationStillExists) {
  const auto check = [](Semaphore& units) -> Task<> {
    auto both = as_result(when_all(units.acquire(2), fail_next_turn()));
    const auto result = co_await both;
    EXPECT_EQ(result.code(), Errc::rejected);
    EXPECT_EQ(units.available(), 3U);
  };
  worker.run(check(semaphore));
}

TEST_F(Semaphores, DestroyingItFailsWaitsAndLeavesPermitsHarmless) {
  std::optional<Semaphore> doomed(std::in_place, 2);
  Permit held = worker.run(doomed->acquire());
  std::optional<Outcome> behind;
  Scope scope(worker);
  scope.spawn(record(doomed->acquire(2), outcome));
  scope.spawn(record(doomed->acquire(1), behind));
  auto late = doomed->acquire();
  doomed.reset();
  held.release();
  worker.run(scope.join());
  EXPECT_TRUE(says(outcome.value_or(Outcome()), Errc::closed, "the semaphore was destroyed"));
  EXPECT_EQ(behind, Errc::closed);
  EXPECT_EQ(OUTCOME(worker.run(std::move(late))), Errc::closed);
}

TEST_F(Semaphores, RequestThatCouldNeverSucceedIsRefused) {
  EXPECT_TRUE(says(OUTCOME(semaphore.acquire(4)), Errc::invalid_argument, "only 3"));
  EXPECT_EQ(OUTCOME(semaphore.try_acquire(4)), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(Semaphore(0)), Errc::invalid_argument);
}

}  // namespace
}  // namespace verbline::test
