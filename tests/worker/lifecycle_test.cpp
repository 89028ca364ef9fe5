#include <memory>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "support/fixture.hpp"

// The states of a worker, and its callback.

namespace verbline::test {
namespace {

using enum WorkerState;
using States = std::vector<WorkerState>;

Task<> fail_after_a_while() {
  co_await yield();
  throw std::runtime_error("no disk");
}

Task<> fail_at_once() {
  throw std::runtime_error("no disk");
  co_return;
}

Task<> take_ages() { co_await sleep_for(24h); }

Task<> wait_for_word(Worker& worker, Outcome& outcome) {
  const Result<TagInfo> word = co_await as_result(worker.tag_recv(1, MutableBytes()));
  outcome = word ? Outcome() : Outcome{word.error()};
}

Task<> stop_from_a_task(Worker& worker) {
  co_await yield();
  worker.stop();
  co_await worker.until_state(idle);
}

/// A worker that begins idle, and the states that its callback has been told of.
class Lifecycle : public testing::Test {
 protected:
  Lifecycle() {
    node.on_state_change(
        [this, home = std::this_thread::get_id()](WorkerState previous, WorkerState next) {
          EXPECT_EQ(std::this_thread::get_id(), home);
          EXPECT_EQ(previous, seen.empty() ? idle : seen.back());
          EXPECT_FALSE(std::exchange(inside_, true)) << "the callback was entered twice";
          seen.push_back(next);
          const std::shared_ptr<void> leave(nullptr, [this](void*) { inside_ = false; });
          react(next);
        });
  }

  /// The states since this was last called, once nothing more happens.
  States news() {
    settle();
    return {seen.begin() + std::exchange(told_, std::ssize(seen)), seen.end()};
  }

  void expect_no_disk(const std::function<void()>& make_progress) {
    try {
      make_progress();
      ADD_FAILURE() << "nothing was thrown";
    } catch (const std::runtime_error& error) {
      EXPECT_STREQ(error.what(), "no disk");
    }
    EXPECT_EQ(node.state(), idle);
  }

  States seen;
  std::function<void(WorkerState)> react = [](WorkerState /*next*/) {};
  Node node{Context(), {.start_running = false}, Helped::by_agent};
  /// A node's own `start` is that of an operation.
  Worker& worker = node;

 private:
  std::ptrdiff_t told_ = 0;
  bool inside_ = false;
};

TEST_F(Lifecycle, StatesPrintByNameAndAWorkerRunsByDefault) {
  std::ostringstream text;
  text << idle << ' ' << starting << ' ' << running << ' ' << stopping;
  EXPECT_EQ(text.str(), "idle starting running stopping");
  EXPECT_EQ(Worker(Context()).state(), running);
}

TEST_F(Lifecycle, GoesRoundInOrderAndOnlyProgressEndsStartingAndStopping) {
  for (int round = 0; round < 3; ++round) {
    worker.stop();
    EXPECT_EQ(node.state(), idle);
    worker.start();
    EXPECT_EQ(node.state(), starting);
    EXPECT_EQ(OUTCOME(worker.start()), Errc::invalid_argument);
    EXPECT_EQ(news(), (States{starting, running}));
    EXPECT_EQ(OUTCOME(worker.start()), Errc::invalid_argument);
    worker.stop();
    worker.stop();
    EXPECT_EQ(node.state(), stopping);
    EXPECT_EQ(OUTCOME(worker.start()), Errc::invalid_argument);
    EXPECT_EQ(news(), (States{stopping, idle}));
  }
}

TEST_F(Lifecycle, IdleWorkerRefusesOperationsButRunsTasksAndTimers) {
  Node other;
  const Region region = node.context().allocate(small);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(OUTCOME(node.address()), Errc::closed);
    EXPECT_EQ(OUTCOME(node.listen("127.0.0.1:0")), Errc::closed);
    EXPECT_EQ(OUTCOME(node.grant(region, Access::read)), Errc::closed);
    EXPECT_EQ(node.outcome(node.connect(other.address())), Errc::closed);
    EXPECT_EQ(node.outcome(node.accept()), Errc::closed);
    EXPECT_EQ(node.outcome(node.tag_recv(1, MutableBytes())), Errc::closed);
    bool ran = false;
    node.post([&] { ran = true; });
    node.run(sleep_for(1ms));
    EXPECT_TRUE(ran);
    worker.start();
    node.run(stop_from_a_task(node));
  }
}

TEST_F(Lifecycle, UntilEndsInAStateOrOncePastIt) {
  EXPECT_EQ(node.outcome(node.until_state(idle)), success);
  auto started = node.start(node.until_state(starting));
  auto stopped = node.start(node.until_state(stopping));
  auto ran = node.start(node.until_state(running));
  EXPECT_TRUE(started.waits());
  worker.start();
  worker.stop();
  EXPECT_EQ(news(), (States{starting, stopping, idle}));
  EXPECT_TRUE(started.done() && stopped.done());
  EXPECT_TRUE(ran.waits());
  ran.cancel();
  EXPECT_EQ(ran.outcome(), Errc::cancelled);
}

TEST_F(Lifecycle, IsUsableAndStaysStartingUntilItsSetupHasEnded) {
  Outcome word;
  worker.start(wait_for_word(node, word));
  Node other;
  Ends ends = join(other, node);
  EXPECT_EQ(news(), States{starting});
  other.await(ends.near.tag_send(1, Bytes()));
  node.await(node.until_state(running));
  EXPECT_EQ(word, success);
}

TEST_F(Lifecycle, StopDuringTheSetupFailsWhatThatAwaits) {
  Outcome word;
  worker.start(wait_for_word(node, word));
  settle();
  worker.stop();
  EXPECT_EQ(news(), (States{starting, stopping, idle}));
  EXPECT_TRUE(is_one_of(word, {Errc::closed, Errc::cancelled}));
}

TEST_F(Lifecycle, StopCancelsASetupThatWaitsForSomethingElse) {
  worker.start(take_ages());
  settle();
  worker.stop();
  EXPECT_EQ(news(), (States{starting, stopping, idle}));
}

TEST_F(Lifecycle, FailedSetupStopsTheWorkerAndComesOutOfProgressOnceItIsIdle) {
  for (const auto setup : {fail_after_a_while, fail_at_once}) {
    worker.start(setup());
    expect_no_disk(settle);
    EXPECT_EQ(news(), (States{starting, stopping, idle}));
    worker.start(setup());
    expect_no_disk([&] { node.run(within(patience(), node.until_state(running))); });
    EXPECT_EQ(news(), (States{starting, stopping, idle}));
  }
  worker.start();
  EXPECT_EQ(news(), (States{starting, running}));
}

TEST_F(Lifecycle, CallbackMayStop) {
  react = [&](WorkerState /*next*/) { worker.stop(); };
  worker.start();
  EXPECT_EQ(news(), (States{starting, stopping, idle}));
  react = [&](WorkerState next) { next == running ? worker.stop() : void(); };
  worker.start();
  EXPECT_EQ(news(), (States{starting, running, stopping, idle}));
}

TEST_F(Lifecycle, CallbackMayStartAgain) {
  react = [&](WorkerState next) { next == idle ? worker.start() : void(); };
  worker.start();
  node.await(node.until_state(running));
  node.await(stop_from_a_task(node));
  EXPECT_EQ(news(), (States{starting, running, stopping, idle, starting, running}));
  react = [](WorkerState /*next*/) {};
}

TEST_F(Lifecycle, CallbackThatThrowsStopsTheWorker) {
  for (const WorkerState bad : {starting, running, stopping, idle}) {
    SCOPED_TRACE(bad);
    react = [bad](WorkerState next) { next == bad ? throw std::runtime_error("no disk") : void(); };
    worker.start();
    if (bad == stopping || bad == idle) {
      settle();
      worker.stop();
    }
    expect_no_disk(settle);
    EXPECT_EQ(news(), bad == starting ? (States{starting, stopping, idle})
                                      : (States{starting, running, stopping, idle}));
  }
}

TEST(Destruction, SetupTaskMayDestroyItsWorkerUnderProgress) {
  auto worker = std::make_unique<Worker>(Context(), WorkerOptions{.start_running = false});
  bool went_on = false;
  const auto destroy = [](std::unique_ptr<Worker>& own, bool& after) -> Task<> {
    co_await yield();
    own.reset();
    after = true;
  };
  worker->start(destroy(worker, went_on));
  for (int turn = 0; turn < 100 && worker != nullptr; ++turn) {
    worker->progress();
  }
  EXPECT_TRUE(went_on);
}

TEST(Destruction, EndpointThatATaskTakesMeanwhileMayOutliveTheWorker) {
  Endpoint late;
  auto worker = std::make_unique<Worker>(Context());
  const auto take = [](Worker& own, Endpoint& slot) -> Task<> {
    const Result<TagInfo> received = co_await as_result(own.tag_recv(1, MutableBytes()));
    EXPECT_FALSE(received);
    slot = own.endpoint(PeerId{1});
  };
  Scope scope(*worker);
  scope.spawn(take(*worker, late));
  worker.reset();
  EXPECT_EQ(late.id(), PeerId{1});
  EXPECT_FALSE(late.is_open());
}

}  // namespace
}  // namespace verbline::test
