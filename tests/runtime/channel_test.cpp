#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "runtime/cooperation.hpp"

namespace verbline::test {
namespace {

class Channels : public Cooperation {
 protected:
  using Item = std::unique_ptr<int>;
  using Items = verbline::Channel<Item>;
  using Numbers = std::vector<int>;

  static Item item(int number) { return std::make_unique<int>(number); }

  void put(int number) { EXPECT_TRUE(channel.try_send(item(number))); }

  Task<> receive_one() {
    const Item value = co_await channel.recv();
    received.push_back(*value);
  }

  Task<> receive_with_permit(Semaphore& semaphore, std::size_t count) {
    const auto both = co_await when_all(semaphore.acquire(count), channel.recv());
    received.push_back(*std::get<1>(both));
    co_await yield();
  }

  Task<> receive_or_give_up() {
    const auto any = co_await when_any(channel.recv(), yield());
    if (const std::optional<Item>& value = std::get<0>(any.values)) {
      received.push_back(**value);
    }
  }

  /// Everything that has been received, and then everything that is left in the channel.
  Numbers drain() {
    while (const std::optional<Item> value = channel.try_recv()) {
      received.push_back(**value);
    }
    return received;
  }

  Items channel{2};
  Numbers received;
  std::optional<Outcome> outcome;
};

TEST_F(Channels, CarriesValuesInOrderAndHoldsTheSenderBack) {
  const auto send_all = [](Items& items) -> Task<> {
    for (int number = 0; number < 500; ++number) {
      co_await items.send(item(number));
      EXPECT_LE(items.size(), items.capacity());
    }
    items.close();
  };
  Scope scope(worker);
  scope.spawn(send_all(channel));
  run_ready_tasks();
  EXPECT_EQ(channel.size(), 2U);
  for (int count = 0; count < 500; ++count) {
    worker.run(receive_one());
  }
  EXPECT_TRUE(says(OUTCOME(worker.run(receive_one())), Errc::closed, "the channel is closed"));
  Numbers expected(500);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(received, expected);
}

TEST_F(Channels, CopiesAValueThatIsNotMovedIn) {
  verbline::Channel<std::string> texts(3);
  const std::string text(100, 'x');
  const auto send_two = [](verbline::Channel<std::string>& to, const std::string& kept) -> Task<> {
    co_await to.send(kept);
    co_await to.send(std::string(100, 'y'));
  };
  worker.run(send_two(texts, text));
  EXPECT_TRUE(texts.try_send(text));
  EXPECT_EQ(texts.try_recv(), text);
  EXPECT_EQ(worker.run(texts.recv()), std::string(100, 'y'));
  EXPECT_EQ(texts.try_recv(), text);
  EXPECT_EQ(texts.try_recv(), std::nullopt);
}

TEST_F(Channels, WaitingSendersAreServedInOrder) {
  Scope scope(worker);
  for (int number = 1; number <= 5; ++number) {
    scope.spawn(channel.send(item(number)));
  }
  worker.run(receive_one());
  EXPECT_FALSE(channel.try_send(item(6)));
  EXPECT_EQ(drain(), (Numbers{1, 2, 3, 4, 5}));
  worker.run(scope.join());
}

TEST_F(Channels, WaitingReceiversAreServedInOrderAndMayOutnumberTheCapacity) {
  const auto [first, second, third, sent] = worker.run(
      when_all(channel.recv(), channel.recv(), channel.recv(),
               when_all(channel.send(item(1)), channel.send(item(2)), channel.send(item(3)))));
  EXPECT_EQ((Numbers{*first, *second, *third}), (Numbers{1, 2, 3}));
}

TEST_F(Channels, SendThatFailsQueuesNothingAndCanKeepItsValue) {
  put(1);
  put(2);
  Item kept = item(3);
  EXPECT_FALSE(channel.try_send(std::move(kept)));
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, channel.send(item(4))))), Errc::timed_out);
  // NOLINTNEXTLINE(bugprone-use-after-move): a refused try_send does not move.
  EXPECT_EQ(OUTCOME(worker.run(within(1ms, channel.send_from(kept)))), Errc::timed_out);
  ASSERT_NE(kept, nullptr);
  worker.run(when_all(channel.send_from(kept), receive_one()));
  EXPECT_EQ(kept, nullptr);
  EXPECT_EQ(drain(), (Numbers{1, 2, 3}));
}

TEST_F(Channels, CloseFailsSendersAndKeepsQueuedValues) {
  put(1);
  put(2);
  Scope scope(worker);
  scope.spawn(record(channel.send(item(3)), outcome));
  EXPECT_FALSE(channel.is_closed());
  channel.close();
  channel.close();
  worker.run(scope.join());
  EXPECT_TRUE(channel.is_closed());
  EXPECT_EQ(outcome, Errc::closed);
  worker.run(receive_one());
  EXPECT_EQ(OUTCOME(worker.run(channel.send(item(4)))), Errc::closed);
  EXPECT_EQ(OUTCOME(channel.try_send(item(5))), Errc::closed);
  EXPECT_EQ(drain(), (Numbers{1, 2}));
  EXPECT_EQ(OUTCOME(worker.run(channel.recv())), Errc::closed);
}

TEST_F(Channels, CloseFailsAWaitingReceiverButNotAReceiverThatWasWoken) {
  Scope scope(worker);
  scope.spawn(receive_one());
  scope.spawn(record(channel.recv(), outcome));
  put(1);
  channel.close();
  worker.run(scope.join());
  EXPECT_EQ(received, Numbers{1});
  EXPECT_EQ(outcome, Errc::closed);
}

TEST_F(Channels, CancellationAndValueInTheSameTurnLoseNothingInEitherOrder) {
  Scope scope(worker);
  scope.spawn(receive_one());
  put(1);
  scope.cancel();
  worker.run(scope.join());
  EXPECT_EQ(received, Numbers{1});

  scope.spawn(receive_one());
  scope.cancel();
  put(2);
  worker.run(scope.join());
  EXPECT_EQ(received, Numbers{1});
  EXPECT_EQ(drain(), (Numbers{1, 2}));
}

TEST_F(Channels, WhenAnyReturnsBothValuesThatArriveTogether) {
  const auto receive_any = [](Items& first, Items& second, Numbers& numbers) -> Task<> {
    const auto any = co_await when_any(first.recv(), second.recv());
    numbers = {*std::get<0>(any.values).value(), *std::get<1>(any.values).value()};
  };
  Items other(1);
  Scope scope(worker);
  scope.spawn(receive_any(channel, other, received));
  put(1);
  EXPECT_TRUE(other.try_send(item(2)));
  worker.run(scope.join());
  EXPECT_EQ(received, (Numbers{1, 2}));
}

TEST_F(Channels, ValuesOfDestroyedTasksReturnInOrderToAChannelThatHasFilled) {
  {
    Scope doomed(worker);
    doomed.spawn(receive_one());
    doomed.spawn(within(1h, channel.recv()));
    for (int number = 1; number <= 4; ++number) {
      put(number);
    }
  }
  EXPECT_EQ(channel.size(), 4U);
  EXPECT_FALSE(channel.try_send(item(5)));
  EXPECT_EQ(drain(), (Numbers{1, 2, 3, 4}));
}

TEST_F(Channels, ValueOfADestroyedTaskWakesTheNextReceiver) {
  Scope stays(worker);
  {
    Scope doomed(worker);
    doomed.spawn(channel.recv());
    stays.spawn(receive_one());
    put(1);
  }
  worker.run(stays.join());
  EXPECT_EQ(received, Numbers{1});
}

TEST_F(Channels, FailedWhenAllPutsItsValuesBack) {
  put(1);
  put(2);
  const auto check = [](Items& items) -> Task<> {
    auto all = as_result(when_all(items.recv(), items.recv(), fail_next_turn()));
    const auto result = co_await all;
    EXPECT_EQ(result.code(), Errc::rejected);
    EXPECT_EQ(items.size(), 2U);
  };
  worker.run(check(channel));
  EXPECT_EQ(drain(), (Numbers{1, 2}));
}

TEST_F(Channels, DestroyingItFailsWaitsAndDestroysValues) {
  const auto token = std::make_shared<int>();
  std::optional<verbline::Channel<std::shared_ptr<int>>> full(std::in_place, 1);
  std::optional<Items> empty(std::in_place, 1);
  std::optional<Outcome> woken;
  std::optional<Outcome> waiting;
  Scope scope(worker);
  scope.spawn(full->send(token));
  scope.spawn(record(full->send(token), outcome));
  scope.spawn(record(empty->recv(), woken));
  scope.spawn(record(empty->recv(), waiting));
  EXPECT_TRUE(empty->try_send(item(1)));
  auto late = full->recv();
  full.reset();
  empty.reset();
  worker.run(scope.join());
  EXPECT_TRUE(says(outcome.value_or(Outcome()), Errc::closed, "the channel was destroyed"));
  EXPECT_EQ(woken, success);
  EXPECT_EQ(waiting, Errc::closed);
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_EQ(OUTCOME(worker.run(std::move(late))), Errc::closed);
}

TEST_F(Channels, CapacityOfZeroIsRefused) { EXPECT_EQ(OUTCOME(Items(0)), Errc::invalid_argument); }

TEST_F(Channels, RandomCancellationsLoseAndRepeatNoValueAndNoUnit) {
  constexpr std::size_t steps = 20000;
  Semaphore semaphore(3);
  std::vector<Item> sources(steps);
  Numbers made;
  std::mt19937 random(1);
  std::array<std::unique_ptr<Scope>, 4> scopes;
  for (std::size_t step = 0; step < steps; ++step) {
    std::unique_ptr<Scope>& scope = scopes.at(random() % scopes.size());
    if (scope == nullptr) {
      scope = std::make_unique<Scope>(worker);
    }
    const auto choice = random() % 12;
    if (choice < 4) {
      made.push_back(static_cast<int>(step));
      sources[step] = item(made.back());
      scope->spawn(channel.send_from(sources[step]));
    } else if (choice == 4) {
      scope->spawn(receive_one());
    } else if (choice == 5) {
      scope->spawn(receive_with_permit(semaphore, 1 + (random() % 3)));
    } else if (choice == 6) {
      scope->spawn(receive_or_give_up());
    } else if (choice == 7) {
      scope->cancel();
    } else if (choice < 10) {
      scope.reset();
    } else {
      worker.progress();
    }
  }
  scopes = {};
  EXPECT_GT(received.size(), steps / 20);
  Numbers found = drain();
  for (const Item& unsent : sources) {
    if (unsent != nullptr) {
      found.push_back(*unsent);
    }
  }
  std::ranges::sort(found);
  EXPECT_EQ(found, made);
  EXPECT_EQ(semaphore.available(), 3U);
}

}  // namespace
}  // namespace verbline::test
