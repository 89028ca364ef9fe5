#include <verbline/interop/asio.hpp>
// After the above, which includes what Asio 1.22 forgets to.
#include <optional>
#include <stdexcept>

#include "support/fixture.hpp"
#include "support/peer.hpp"

namespace verbline::test {
namespace {

class Asio : public testing::Test {
 protected:
  /// Runs the context until `coroutine` has ended, and throws what that throws.
  void run(asio::awaitable<void> coroutine) {
    bool ended = false;
    asio::co_spawn(
        context, std::move(coroutine),
        asio::bind_cancellation_slot(signal.slot(), [&](const std::exception_ptr& failure) {
          ended = true;
          if (failure) {
            std::rethrow_exception(failure);
          }
        }));
    while (!ended) {
      ASSERT_NE(context.run_one_for(patience()), 0U);
    }
  }

  asio::io_context context;
  asio::cancellation_signal signal;
  Worker worker{Context()};
  std::optional<AsioDriver> driver{std::in_place, context, worker};
};

asio::awaitable<void> echo_once(AsioDriver& driver, Worker& worker, int count) {
  Endpoint client = co_await driver.run(worker.accept());
  Buffer buffer(large);
  for (; count > 0; --count) {
    const TagInfo info = co_await driver.run(client.tag_recv(1, buffer));
    co_await driver.run(client.tag_send(1, Bytes(buffer).first(info.length)));
  }
  co_await driver.run(client.until_closed());
}

TEST_F(Asio, ContextSleepsAndIsWokenForEachMessage) {
  const Descriptor address = worker.address();
  const PeerThread peer([&](Channel& /*test*/) {
    Node node;
    Endpoint server = node.await(node.connect(address));
    for (std::size_t count = 0; count < 200; ++count) {
      const Buffer sent = pattern(count % 50 == 0 ? large : count);
      Buffer back(sent.size());
      node.await(when_all(server.tag_send(1, sent), server.tag_recv(1, back)));
      ASSERT_TRUE(same(back, sent));
    }
    node.await(server.close());
  });
  run(echo_once(*driver, worker, 200));
  // With nothing to do, it stops queueing turns.
  int turns = 0;
  while (context.poll_one() != 0) {
    ASSERT_LT(++turns, 1000);
  }
}

template <class A>
asio::awaitable<void> await_one(AsioDriver& driver, A operation) {
  co_await driver.run(std::move(operation));
}

Task<> throw_later() {
  co_await sleep_for(1ms);
  throw std::domain_error("its own");
}

TEST_F(Asio, ExceptionOfATaskReachesTheCoroutine) {
  EXPECT_THROW(run(await_one(*driver, throw_later())), std::domain_error);
}

TEST_F(Asio, CancellationEndsTheOperationAndConsumesNothing) {
  Buffer buffer = blank(small);
  asio::steady_timer timer(context, 1ms);
  timer.async_wait([&](auto /*error*/) { signal.emit(asio::cancellation_type::terminal); });
  EXPECT_EQ(OUTCOME(run(await_one(*driver, worker.tag_recv(1, buffer)))), Errc::cancelled);
  Endpoint self = worker.run(worker.connect(worker.address()));
  worker.run(self.tag_send(1, Bytes()));
  EXPECT_EQ(worker.run(worker.tag_probe(1)).length, 0U);
}

TEST_F(Asio, CancellationThatComesJustAfterTheMessageConsumesNothing) {
  Endpoint self = worker.run(worker.connect(worker.address()));
  Buffer buffer = blank(small);
  const Buffer data = pattern(small);
  asio::steady_timer timer(context, 1ms);
  timer.async_wait([&](auto /*error*/) {
    worker.run(self.tag_send(1, data));
    worker.run(self.flush());
    worker.run(yield());
    EXPECT_TRUE(same(buffer, data));
    signal.emit(asio::cancellation_type::terminal);
  });
  EXPECT_EQ(OUTCOME(run(await_one(*driver, worker.tag_recv(1, buffer)))), Errc::cancelled);
  Buffer again = blank(small);
  worker.run(within(patience(), worker.tag_recv(1, again)));
  EXPECT_TRUE(same(again, data));
}

TEST_F(Asio, DestroyedDriverCancelsWhatIsAwaitedAndLetsTheContextEnd) {
  Buffer buffer = blank(small);
  asio::co_spawn(context, await_one(*driver, worker.tag_recv(1, buffer)), asio::detached);
  context.poll();
  driver.reset();
  context.run_for(patience());
  EXPECT_TRUE(context.stopped());
  Endpoint self = worker.run(worker.connect(worker.address()));
  const Buffer data = pattern(small);
  worker.run(self.tag_send(1, data));
  worker.run(worker.tag_probe(1));
  EXPECT_TRUE(is_blank(buffer));
}

}  // namespace
}  // namespace verbline::test
