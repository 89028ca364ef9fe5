#include <optional>
#include <stop_token>
#include <string>

#include "runtime/cooperation.hpp"

namespace verbline::test {
namespace {

class Events : public Cooperation {
 protected:
  Task<> note_when_set(char letter) {
    co_await event.wait();
    log += letter;
  }

  Event event;
  std::optional<Outcome> outcome;
};

TEST_F(Events, SetWakesEveryWaiterInOrderButNotInsideTheCall) {
  Scope scope(worker);
  for (const char letter : {'a', 'b', 'c'}) {
    scope.spawn(note_when_set(letter));
  }
  run_ready_tasks();
  EXPECT_FALSE(event.is_set());
  event.set();
  EXPECT_EQ(log, "");
  worker.run(scope.join());
  EXPECT_EQ(log, "abc");
}

TEST_F(Events, StaysSetUntilReset) {
  event.set();
  worker.run(when_all(event.wait(), event.wait()));
  EXPECT_TRUE(event.is_set());
  event.reset();
  EXPECT_FALSE(event.is_set());
  EXPECT_TRUE(says(OUTCOME(worker.run(within(1ms, event.wait()))), Errc::timed_out, "Event::wait"));
}

TEST_F(Events, ResetDoesNotTakeBackAWakeUp) {
  Scope scope(worker);
  scope.spawn(note_when_set('a'));
  event.set();
  event.reset();
  scope.spawn(note_when_set('b'));
  run_ready_tasks();
  EXPECT_EQ(log, "a");
}

TEST_F(Events, CancelledAndDestroyedWaitersLeaveTheOthersWaiting) {
  Scope stays(worker);
  const std::stop_source stop;
  stays.spawn(record(until_stopped(stop.get_token(), event.wait()), outcome));
  Scope(worker).spawn(note_when_set('a'));
  stays.spawn(note_when_set('b'));
  stop.request_stop();
  run_ready_tasks();
  EXPECT_EQ(outcome, Errc::cancelled);
  EXPECT_EQ(worker.run(when_any(event.wait(), yield())).index, 1U);
  event.set();
  worker.run(stays.join());
  EXPECT_EQ(log, "b");
}

TEST_F(Events, DestroyingItFailsWaitsThatHaveStartedAndWaitsThatHaveNot) {
  std::optional<Event> doomed(std::in_place);
  Scope scope(worker);
  scope.spawn(record(doomed->wait(), outcome));
  auto late = doomed->wait();
  doomed.reset();
  worker.run(scope.join());
  EXPECT_TRUE(says(outcome.value_or(Outcome()), Errc::closed, "the event was destroyed"));
  EXPECT_EQ(OUTCOME(worker.run(std::move(late))), Errc::closed);
}

TEST_F(Events, DestroyingTheWorkerFailsAWait) {
  std::optional<Worker> doomed(std::in_place, Context());
  Scope scope(*doomed);
  scope.spawn(record(event.wait(), outcome));
  doomed.reset();
  EXPECT_TRUE(says(outcome.value_or(Outcome()), Errc::closed, "the worker"));
  event.set();
}

}  // namespace
}  // namespace verbline::test
