#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "support/fixture.hpp"

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

class Async : public testing::Test {
 protected:
  Worker worker{Context()};
  std::string log;
};

Task<int> give(int value) { co_return value; }

Task<int> give_later(int value, std::chrono::milliseconds delay = 1ms) {
  co_await sleep_for(delay);
  co_return value;
}

Task<int> never() { return give_later(0, 24h); }

Task<int> fail_later(Errc code) {
  co_await yield();
  throw Error(code, "as planned");
}

Task<> throw_foreign() {
  co_await yield();
  throw std::range_error("not an Error");
}

Task<> note(std::string& log, char letter, int yields = 0) {
  for (int done = 0; done < yields; ++done) {
    co_await yield();
  }
  log += letter;
}

Task<> note_at(std::string& log, char letter, Clock::time_point time) {
  co_await sleep_until(time);
  log += letter;
}

/// Waits until it is cancelled, and then needs several turns to clean up.
Task<> clean_up_slowly(std::string& log, char letter) {
  const Result<int> result = co_await as_result(never());
  co_await shielded(note(log, letter, 3));
  static_cast<void>(result.value());
}

/// Holds `token` until its frame is destroyed.
Task<> hold([[maybe_unused]] std::shared_ptr<int> token) { co_await never(); }

Task<int> sum_at_once(int count) {
  int sum = 0;
  for (int done = 0; done < count; ++done) {
    sum += co_await give(1);
  }
  co_return sum;
}

TEST_F(Async, TaskDoesNothingUntilItIsAwaited) {
  Task<> task = note(log, 'a');
  static_cast<void>(note(log, 'b'));
  worker.progress();
  EXPECT_EQ(log, "");
  worker.run(std::move(task));
  EXPECT_EQ(log, "a");
}

TEST_F(Async, TaskMayGiveAValueThatOnlyMoves) {
  const auto make = []() -> Task<std::unique_ptr<int>> {
    const int value = co_await give_later(7);
    co_return std::make_unique<int>(value);
  };
  EXPECT_EQ(*worker.run(make()), 7);
  EXPECT_EQ(*worker.polling(make()), 7);
}

TEST_F(Async, ExceptionsComeOutOfRunWithTheirOwnType) {
  EXPECT_THROW(worker.run(throw_foreign()), std::range_error);
  EXPECT_TRUE(says(OUTCOME(worker.run(fail_later(Errc::rejected))), Errc::rejected, "as planned"));
  EXPECT_EQ(worker.run(give_later(1)), 1);
}

TEST_F(Async, AwaitingTwiceIsAnError) {
  const auto twice = []() -> Task<> {
    Task<int> task = give(1);
    co_await task;
    co_await task;
  };
  EXPECT_EQ(OUTCOME(worker.run(twice())), Errc::invalid_argument);
}

TEST_F(Async, AssigningToATaskDestroysItsFrame) {
  const auto token = std::make_shared<int>();
  Task<> task = hold(token);
  task = note(log, 'a');
  EXPECT_EQ(token.use_count(), 1);
  worker.run(std::move(task));
  EXPECT_EQ(log, "a");
}

TEST_F(Async, AMillionAwaitsThatEndAtOnceDoNotOverflowTheStack) {
  EXPECT_EQ(worker.run(sum_at_once(1'000'000)), 1'000'000);
}

TEST_F(Async, TaskThatNeverWaitsStarvesNeitherTimersNorOtherTasks) {
  const auto busy = []() -> Task<> {
    for (;;) {
      co_await give(1);
    }
  };
  EXPECT_EQ(OUTCOME(worker.run(within(5ms, busy()))), Errc::timed_out);
  EXPECT_EQ(worker.run(when_any(busy(), give_later(1))).index, 1U);
}

TEST_F(Async, AsResultGivesAValueOrAnError) {
  const Result<int> good = worker.run(as_result(give_later(3)));
  EXPECT_TRUE(good);
  EXPECT_EQ(*good, 3);
  EXPECT_FALSE(good.code());

  const Result<int> bad = worker.run(as_result(fail_later(Errc::closed)));
  EXPECT_FALSE(bad);
  EXPECT_EQ(bad.code(), Errc::closed);
  EXPECT_EQ(bad.value_or(9), 9);
  EXPECT_EQ(OUTCOME(bad.value()), Errc::closed);

  EXPECT_TRUE(worker.run(as_result(note(log, 'a'))));
  EXPECT_THROW(static_cast<void>(worker.run(as_result(throw_foreign()))), std::range_error);
}

TEST_F(Async, ErrorCodesEqualTheirStandardCounterparts) {
  EXPECT_EQ(make_error_code(Errc::cancelled), std::errc::operation_canceled);
  EXPECT_EQ(make_error_code(Errc::timed_out), std::errc::timed_out);
  EXPECT_EQ(make_error_code(Errc::access_denied), std::errc::permission_denied);
  EXPECT_EQ(make_error_code(Errc::invalid_argument), std::errc::invalid_argument);
  EXPECT_NE(make_error_code(Errc::cancelled), std::errc::operation_not_permitted);
}

TEST_F(Async, SleepLastsAtLeastItsSpan) {
  const auto began = Clock::now();
  worker.run(sleep_for(20ms));
  EXPECT_GE(Clock::now() - began, 20ms);
  worker.run(sleep_for(-1h));
  worker.run(sleep_until(Clock::time_point::min()));
}

TEST_F(Async, SleepsEndInTheOrderOfTheirDeadlines) {
  const auto base = Clock::now() + 2ms;
  Scope scope(worker);
  for (const char letter : std::string_view("gbjeahdkcfi")) {
    scope.spawn(note_at(log, letter, base + ((letter - 'a') * 100us)));
  }
  worker.run(scope.join());
  EXPECT_EQ(log, "abcdefghijk");
}

TEST_F(Async, WithinGivesTheResultOrTimesOut) {
  EXPECT_EQ(worker.run(within(1h, give_later(4))), 4);
  EXPECT_EQ(worker.run(within(0ms, give(5))), 5);
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, never()))), Errc::timed_out);
  EXPECT_EQ(OUTCOME(worker.run(within(-1ms, never()))), Errc::timed_out);
  EXPECT_EQ(OUTCOME(worker.run(within(Clock::now(), never()))), Errc::timed_out);
}

TEST_F(Async, LongestDeadlinesDoNotOverflow) {
  EXPECT_EQ(worker.run(within(std::chrono::hours::max(), give_later(1))), 1);
  EXPECT_EQ(worker.run(within(Clock::time_point::max(), give_later(1))), 1);
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, sleep_for(std::chrono::hours::max())))),
            Errc::timed_out);
}

TEST_F(Async, TheEarlierOfNestedDeadlinesCounts) {
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, within(1h, never())))), Errc::timed_out);
  EXPECT_EQ(OUTCOME(worker.run(within(1h, within(1ms, never())))), Errc::timed_out);
}

TEST_F(Async, TaskGoesOnAfterOneOfItsOwnOperationsTimesOut) {
  const auto retry = []() -> Task<int> {
    const Result<int> first = co_await as_result(within(1ms, never()));
    EXPECT_EQ(first.code(), Errc::timed_out);
    co_return co_await give_later(2);
  };
  EXPECT_EQ(worker.run(retry()), 2);
}

TEST_F(Async, CancelledTaskStartsOnlyWhatIsShielded) {
  const auto stubborn = [](std::string& notes) -> Task<> {
    static_cast<void>(co_await as_result(never()));
    const Result<void> refused = co_await as_result(note(notes, 'a'));
    EXPECT_EQ(refused.code(), Errc::timed_out);
    co_await shielded(note(notes, 'b', 2));
    const Result<int> bounded = co_await as_result(shielded(within(1ms, never())));
    EXPECT_EQ(bounded.code(), Errc::timed_out);
  };
  worker.run(within(1ms, stubborn(log)));
  EXPECT_EQ(log, "b");
}

TEST_F(Async, StopThatWasRequestedBeforeKeepsTheOperationFromStarting) {
  std::stop_source source;
  source.request_stop();
  EXPECT_EQ(OUTCOME(worker.run(until_stopped(source.get_token(), note(log, 'a')))),
            Errc::cancelled);
  EXPECT_EQ(log, "");
  EXPECT_EQ(worker.run(until_stopped(std::stop_token(), give_later(1))), 1);
}

TEST_F(Async, StopFromAnotherThreadEndsTheWaitOrLosesTheRaceCleanly) {
  for (int round = 0; round < 300; ++round) {
    std::stop_source source;
    const std::jthread stopper([&] { source.request_stop(); });
    const bool may_win = round % 2 == 0;
    const Outcome outcome = OUTCOME(
        worker.run(until_stopped(source.get_token(), may_win ? give_later(1, 0ms) : never())));
    ASSERT_TRUE(is_one_of(outcome, {Errc::cancelled, may_win ? success : Errc::cancelled}));
  }
}

TEST_F(Async, WhenAllStartsInOrderAndGivesEveryValue) {
  const auto [first, second, third, fourth] =
      worker.run(when_all(give_later(1), note(log, 'a'), give(3), note(log, 'b')));
  EXPECT_EQ(first, 1);
  EXPECT_EQ(third, 3);
  EXPECT_EQ(log, "ab");
}

TEST_F(Async, WhenAllOfAVectorKeepsItsOrder) {
  std::vector<Task<int>> tasks;
  tasks.push_back(give_later(1, 2ms));
  tasks.push_back(give(2));
  tasks.push_back(give_later(3));
  EXPECT_EQ(worker.run(when_all(std::move(tasks))), (std::vector{1, 2, 3}));
  EXPECT_TRUE(worker.run(when_all(std::vector<Task<int>>())).empty());
}

TEST_F(Async, WhenAllThrowsTheFirstFailureOnceTheRestHaveEnded) {
  EXPECT_EQ(OUTCOME(worker.run(when_all(clean_up_slowly(log, 'a'), fail_later(Errc::rejected)))),
            Errc::rejected);
  EXPECT_EQ(log, "a");
}

TEST_F(Async, WhenAllOfResultsKeepsEachOutcome) {
  const auto [bad, good] =
      worker.run(when_all(as_result(fail_later(Errc::rejected)), as_result(give_later(2))));
  EXPECT_EQ(bad.code(), Errc::rejected);
  EXPECT_EQ(*good, 2);
}

TEST_F(Async, WhenAnyGivesTheWinnerOnceTheRestHaveEnded) {
  const auto any = worker.run(when_any(clean_up_slowly(log, 'a'), give_later(2)));
  EXPECT_EQ(any.index, 1U);
  EXPECT_FALSE(std::get<0>(any.values));
  EXPECT_EQ(std::get<1>(any.values), 2);
  EXPECT_EQ(log, "a");
}

TEST_F(Async, WhenAnyThrowsTheFirstFailureIfNoneSucceeds) {
  EXPECT_EQ(OUTCOME(worker.run(when_any(never(), fail_later(Errc::rejected)))), Errc::rejected);
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, when_any(never(), never())))), Errc::timed_out);
}

TEST_F(Async, SpawnRunsATaskUntilItFirstWaits) {
  Scope scope(worker);
  scope.spawn(note(log, 'c', 2));
  scope.spawn(note(log, 'b', 1));
  scope.spawn(note(log, 'a'));
  scope.spawn(give_later(1));
  EXPECT_EQ(log, "a");
  EXPECT_EQ(scope.size(), 3U);
  worker.run(scope.join());
  EXPECT_EQ(log, "abc");
  EXPECT_EQ(scope.size(), 0U);
}

TEST_F(Async, JoinWaitsForTasksThatTasksSpawn) {
  const auto parent = [](Scope& scope, std::string& notes) -> Task<> {
    co_await yield();
    scope.spawn(note(notes, 'a', 5));
  };
  Scope scope(worker);
  scope.spawn(parent(scope, log));
  worker.run(scope.join());
  EXPECT_EQ(log, "a");
}

TEST_F(Async, FailureInAScopeDisturbsNoOtherTaskUntilJoin) {
  Scope scope(worker);
  scope.spawn(fail_later(Errc::rejected));
  scope.spawn(clean_up_slowly(log, 'b'));
  worker.run(note(log, 'a', 20));
  EXPECT_EQ(scope.size(), 1U);
  EXPECT_EQ(OUTCOME(worker.run(scope.join())), Errc::rejected);
  EXPECT_EQ(log, "ab");

  scope.spawn(note(log, 'c', 1));
  worker.run(scope.join());
  EXPECT_EQ(log, "abc");
}

TEST_F(Async, CancelledScopeJoinsWithoutFailureAndIsThenAsNew) {
  Scope scope(worker);
  scope.spawn(clean_up_slowly(log, 'a'));
  scope.cancel();
  scope.spawn(never());
  worker.run(scope.join());
  scope.spawn(note(log, 'b', 1));
  worker.run(scope.join());
  EXPECT_EQ(log, "ab");
}

TEST_F(Async, CancellingAJoinCancelsTheTasks) {
  Scope scope(worker);
  scope.spawn(clean_up_slowly(log, 'a'));
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, scope.join()))), Errc::timed_out);
  EXPECT_EQ(log, "a");
}

TEST_F(Async, TaskMayCancelItsOwnScope) {
  const auto quit = [](Scope& scope) -> Task<> {
    scope.cancel();
    co_await never();
  };
  Scope scope(worker);
  scope.spawn(never());
  scope.spawn(quit(scope));
  worker.run(scope.join());
  EXPECT_EQ(scope.size(), 0U);
}

TEST_F(Async, DestroyingAScopeDestroysItsTasksAndAllThatTheyAwait) {
  const auto token = std::make_shared<int>();
  std::stop_source source;
  {
    Scope scope(worker);
    scope.spawn(within(1ms, until_stopped(source.get_token(), when_all(hold(token), hold(token)))));
    scope.spawn(note(log, 'a', 1));
    EXPECT_EQ(token.use_count(), 3);
    source.request_stop();
  }
  EXPECT_EQ(token.use_count(), 1);
  worker.run(sleep_for(2ms));
  EXPECT_EQ(log, "");
}

TEST_F(Async, FailureThatNobodyJoinsIsLogged) {
  testing::internal::CaptureStderr();
  {
    Scope scope(worker);
    scope.spawn(fail_later(Errc::rejected));
    worker.run(note(log, 'a', 5));
  }
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "as planned"));
}

TEST_F(Async, TaskMayBeDestroyedWhileItAwaitsOneThatLivesElsewhere) {
  Task<int> plain = never();
  auto limited = within(1h, never());
  const auto await_it = [](auto& operation) -> Task<> { co_await operation; };
  {
    Scope scope(worker);
    scope.spawn(await_it(plain));
    scope.spawn(await_it(limited));
  }
  worker.run(sleep_for(1ms));
  EXPECT_EQ(OUTCOME(worker.run(std::move(plain))), Errc::invalid_argument);
}

}  // namespace
}  // namespace verbline::test
