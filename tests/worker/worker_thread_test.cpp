#include <atomic>
#include <future>
#include <latch>
#include <memory>
#include <thread>

#include "support/fixture.hpp"
#include "support/peer.hpp"

namespace verbline::test {
namespace {

static_assert(is_plain_value<Notice> && is_plain_value<Result<std::vector<std::string>>> &&
              is_plain_value<std::optional<Shared<Grant>>> && is_plain_value<Result<void>>);
static_assert(!is_plain_value<Endpoint> && !is_plain_value<RemoteMemory> &&
              !is_plain_value<std::vector<RemoteMemory>> && !is_plain_value<Result<Lease>>);

static_assert(!is_plain_value<Bytes> && !is_plain_value<Endpoint*> &&
              !is_plain_value<std::string_view> && !is_plain_value<std::optional<Bytes>>);

auto forever() { return sleep_for(std::chrono::hours::max()); }

class Handles : public RouteTest {
 protected:
  static constexpr std::size_t part = 64 * kib;
  static constexpr std::size_t threads = 4;

  Context context{options()};
  Region pool = context.allocate(threads * part);
  WorkerThread owner{context};
  WorkerThread engine{context};
  Shared<Grant> grant = owner.run(
      [this](Worker& worker) { return worker.grant(pool, Access::read | Access::write); });
  Descriptor descriptor = owner.run([this] { return grant->descriptor(); });
  Shared<Endpoint> peer = engine.run([this](Worker& worker) { return worker.connect(descriptor); });
  Shared<RemoteMemory> memory = engine.run([this] { return peer->import(descriptor); });
};
ON_ROUTES(Handles, routes());

TEST_P(Handles, TransferAdvancesInTheBackground) {
  const Buffer data = pattern(pool.size());
  const Buffer words = pattern(max_notice_data);
  const OperationHandle<Notice> notice = owner.submit([&] { return grant->next_notice(); });
  EXPECT_FALSE(notice.wait_for(1ms));
  const OperationHandle<> write =
      engine.submit([&] { return peer->write(*memory, 0, data, {.notice_data = words}); });
  EXPECT_EQ(notice.get().data, words);
  EXPECT_TRUE(same(pool.bytes(), data));
  EXPECT_TRUE(write.wait_for(patience()));
  EXPECT_TRUE(write.test());
  EXPECT_EQ(OUTCOME(engine.run([&] { return peer->write(*memory, 1, data); })),
            Errc::access_denied);
}

TEST_P(Handles, AreSubmittedTestedAndAbortedFromSeveralThreads) {
  const auto use = [&](std::size_t index) {
    Buffer copy(part);
    for (std::uint64_t round = 0; round < (is_verbs_run() ? 20U : 100U); ++round) {
      auto data = std::make_unique<Buffer>(pattern(part, (index * 1000) + round));
      const auto write = [this, index, peer = peer, bytes = Bytes(*data)] {
        return peer->write(*memory, index * part, bytes);
      };
      const OperationHandle<> doomed = engine.submit(write);
      {
        const std::jthread aborter([doomed] { doomed.abort(); });
        const std::jthread waiter([doomed] { doomed.wait(); });
        for (const auto limit = std::chrono::steady_clock::now() + patience(); !doomed.test();) {
          ASSERT_LT(std::chrono::steady_clock::now(), limit);
          std::this_thread::yield();
        }
      }
      ASSERT_TRUE(is_one_of(OUTCOME(doomed.get()), {success, Errc::cancelled}));
      engine.run([&] { return peer->confirm_cancelled(); });
      engine.run(write);
      engine.run([&] { return peer->read(*memory, index * part, copy); });
      ASSERT_TRUE(same(copy, *data));
      // Nothing may touch the buffer once the handle is gone.
      static_cast<void>(engine.submit(write));
      data.reset();
    }
  };
  std::vector<std::jthread> users;
  users.reserve(threads);
  for (std::size_t index = 0; index < threads; ++index) {
    users.emplace_back(use, index);
  }
}

TEST_P(Handles, LastReferenceToAGrantRevokesItBeforeItReturns) {
  const Buffer data = pattern(small);
  engine.run([&] { return peer->write(*memory, 0, data); });
  std::jthread([last = std::move(grant)]() mutable { last = {}; }).join();
  EXPECT_EQ(OUTCOME(engine.run([&] { return peer->write(*memory, 0, data); })),
            Errc::access_denied);
}

TEST_P(Handles, AndSharedObjectsOutliveTheirThread) {
  const OperationHandle<Notice> notice = owner.submit([&] { return grant->next_notice(); });
  const OperationHandle<> ended = engine.submit([&] { return peer->until_closed(); });
  EXPECT_TRUE(says(OUTCOME(grant->descriptor()), Errc::invalid_argument, "submitted"));
  EXPECT_EQ(OUTCOME(engine.run([&] { return grant->descriptor(); })), Errc::invalid_argument);
  {
    const WorkerThread gone = std::move(owner);
  }
  EXPECT_TRUE(notice.test());
  EXPECT_EQ(OUTCOME(notice.get()), Errc::closed);
  EXPECT_EQ(OUTCOME(ended.get()), Errc::peer_lost);
  EXPECT_EQ(OUTCOME(grant->descriptor()), Errc::invalid_argument);
}

class WorkerThreads : public testing::Test {
 protected:
  WorkerThread thread{Context()};
};

TEST_F(WorkerThreads, AbortDoesNotWaitForTheWorker) {
  std::latch is_blocking(1);
  std::promise<void> go_on;
  const OperationHandle<> running = thread.submit(forever);
  const OperationHandle<> blocker = thread.submit([&] {
    is_blocking.count_down();
    go_on.get_future().wait();
  });
  is_blocking.wait();
  bool was_called = false;
  const OperationHandle<> unstarted = thread.submit([&] { was_called = true; });
  running.abort();
  unstarted.abort();
  EXPECT_FALSE(running.test());
  go_on.set_value();
  EXPECT_EQ(OUTCOME(running.get()), Errc::cancelled);
  EXPECT_EQ(OUTCOME(unstarted.get()), Errc::cancelled);
  EXPECT_FALSE(was_called);
}

TEST_F(WorkerThreads, CallFunctionsInOrderAndDestroyThemOnTheirThread) {
  const std::thread::id id = thread.run([] { return std::this_thread::get_id(); });
  std::vector<int> order;
  std::atomic<int> destroyed = 0;
  for (int number = 0; number < 100; ++number) {
    std::shared_ptr<void> capture(
        nullptr, [&](void* /*nothing*/) { destroyed += std::this_thread::get_id() == id ? 1 : 0; });
    thread.submit([&order, number, capture = std::move(capture)] { order.push_back(number); })
        .detach();
  }
  EXPECT_EQ(thread.run([&] { return order.size(); }), 100U);
  EXPECT_TRUE(std::ranges::is_sorted(order));
  EXPECT_EQ(destroyed, 100);
}

TEST_F(WorkerThreads, PassOnAnyExceptionAndGoOn) {
  EXPECT_THROW(thread.run([] { throw std::range_error("of the caller"); }), std::range_error);
  thread.run([](Worker& worker) { worker.post([] { throw std::range_error("posted"); }); });
  EXPECT_EQ(thread.run([] { return 3; }), 3);
}

TEST_F(WorkerThreads, RefuseToWaitForThemselves) {
  EXPECT_TRUE(says(OUTCOME(thread.run([&] { thread.run([] {}); })), Errc::invalid_argument,
                   "wait for itself"));
}

/// Both threads call their function at the same moment.
void run_together(WorkerThread& first, const std::function<void()>& on_first, WorkerThread& second,
                  const std::function<void()>& on_second) {
  std::latch both(2);
  const auto meet_and_call = [&both](const std::function<void()>& function) {
    return [&both, &function] {
      both.arrive_and_wait();
      function();
    };
  };
  const OperationHandle<> started = first.submit(meet_and_call(on_first));
  second.run(meet_and_call(on_second));
  started.get();
}

/// An object of `thread` that sets `is_destroyed`.
auto watched_object(WorkerThread& thread, std::atomic<bool>& is_destroyed) {
  return thread.run([&] {
    const auto set = [](std::atomic<bool>* flag) { flag->store(true); };
    return std::unique_ptr<std::atomic<bool>, decltype(set)>(&is_destroyed);
  });
}

TEST_F(WorkerThreads, ThatReleaseEachOthersObjectsBothWaitForTheirDestruction) {
  WorkerThread other{Context()};
  std::array<std::atomic<bool>, 2> is_destroyed{};
  auto of_thread = watched_object(thread, is_destroyed[0]);
  auto of_other = watched_object(other, is_destroyed[1]);
  const auto release = [&](auto& object, std::size_t index) {
    object = {};
    EXPECT_TRUE(is_destroyed.at(index));
  };
  run_together(thread, [&] { release(of_other, 1); }, other, [&] { release(of_thread, 0); });
}

TEST_F(WorkerThreads, WaitForAnOperationOfAThreadThatReleasesTheirObject) {
  WorkerThread other{Context()};
  std::atomic<bool> is_destroyed = false;
  auto object = watched_object(thread, is_destroyed);
  const auto call_other = [&] { EXPECT_EQ(other.run([] { return 3; }), 3); };
  run_together(thread, call_other, other, [&] { object = {}; });
  EXPECT_TRUE(is_destroyed);
}

TEST_F(WorkerThreads, ThatDestroyEachOthersHandlesAbortBothOperations) {
  WorkerThread other{Context()};
  std::promise<void> both_ended;
  std::shared_ptr<void> capture(nullptr, [&](void* /*nothing*/) { both_ended.set_value(); });
  OperationHandle<> of_thread = thread.submit([capture] { return forever(); });
  OperationHandle<> of_other = other.submit([capture] { return forever(); });
  capture.reset();
  run_together(thread, [&] { of_other = {}; }, other, [&] { of_thread = {}; });
  EXPECT_EQ(both_ended.get_future().wait_for(patience()), std::future_status::ready);
  // The thread that set the value has left the promise once it answers.
  thread.run([] {});
  other.run([] {});
}

TEST_F(WorkerThreads, ThatWaitForEachOtherGetAnError) {
  WorkerThread other{Context()};
  std::atomic<int> errors = 0;
  const auto call = [&](WorkerThread& target) {
    errors += OUTCOME(target.run([] {})) == Errc::invalid_argument ? 1 : 0;
  };
  run_together(thread, [&] { call(other); }, other, [&] { call(thread); });
  EXPECT_GE(errors, 1);
}

TEST_F(WorkerThreads, MayDestroyAThreadThatHoldsTheirObject) {
  std::optional<WorkerThread> other(std::in_place, Context());
  std::atomic<bool> is_destroyed = false;
  other->submit([object = watched_object(thread, is_destroyed)] { return forever(); }).detach();
  thread.run([&] { other.reset(); });
  EXPECT_TRUE(is_destroyed);
}

TEST_F(WorkerThreads, MayBeDestroyedByAForkedChild) {
  OperationHandle<> pending = thread.submit(forever);
  Shared<Listener> listener =
      thread.run([](Worker& worker) { return worker.listen("127.0.0.1:0"); });
  PeerProcess child(
      [&](Channel& /*test*/) {
        EXPECT_EQ(OUTCOME(pending.wait()), Errc::closed);
        EXPECT_EQ(OUTCOME(thread.run([] {})), Errc::closed);
        pending = {};
        listener = {};
        const WorkerThread gone = std::move(thread);
      },
      PeerProcess::Files::inherited);
  child.join();
  EXPECT_FALSE(pending.test());
  EXPECT_NE(thread.run([&] { return listener->address(); }).port(), 0);
}

TEST(WorkerThread, ReportsBadOptionsAndEmptyHandles) {
  EXPECT_EQ(OUTCOME(WorkerThread(Context(), {.unmatched_budget = 1})), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(OperationHandle<>().test()), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(*Shared<Grant>()), Errc::invalid_argument);
}

}  // namespace
}  // namespace verbline::test
