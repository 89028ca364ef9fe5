#include <algorithm>
#include <iostream>
#include <optional>
#include <thread>

#include "chaos/actor.hpp"
#include "support/departures.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// Several processes do random things to each other, while the test kills, stops and resumes them.
// The seed fixes their choices, but not how those interleave.

namespace verbline::test {
namespace {

using Clock = std::chrono::steady_clock;

class Chaos : public RouteTest {
 protected:
  void seat(std::size_t place) {
    actors.at(place).emplace([this, place, seed = dice.word()](Channel& /*test*/) {
      static_cast<void>(content(0, 1));
      // OpenSSL keeps what it sets up for the first connection, and so does the library.
      std::thread([] { EXPECT_TRUE(Pair(route()).works()); }).join();
      const std::set<int> fds = open_fds();
      const std::size_t heap = heap_bytes();
      // A thread keeps some blocks for its next use, until it ends.
      std::thread([&] {
        Actor actor(*board, place, route(), seed);
        EXPECT_EQ(OUTCOME(actor.worker.run(actor.play())), success);
      }).join();
      EXPECT_EQ(open_fds(), fds);
      EXPECT_FALSE(mentions(read_file("/proc/self/maps"), "/memfd:verbline"));
      EXPECT_LT(heap_bytes(), heap + heap_slack());
    });
    is_stopped.at(place) = false;
  }

  void disturb(std::size_t place) {
    PeerProcess& actor = *actors.at(place);
    if (dice.one_in(6)) {
      board->seats.at(place).port = 0;
      seat(place);
      ++kills;
    } else if (std::exchange(is_stopped.at(place), false)) {
      actor.resume();
    } else if (std::ranges::count(is_stopped, true) < 2) {
      actor.stop();
      is_stopped.at(place) = !dice.one_in(2);
      if (!is_stopped.at(place)) {
        std::this_thread::sleep_for(1ms * dice.below(30));
        actor.resume();
      }
      ++stops;
    }
  }

  [[nodiscard]] bool has_seen_everything() const {
    return kills != 0 && stops != 0 &&
           std::ranges::none_of(board->tallies, [](const auto& tally) { return tally == 0; });
  }

  void finish() {
    board->phase = Board::Phase::finishing;
    for (std::size_t place = 0; place < actor_count; ++place) {
      actors.at(place)->resume();
    }
    const auto deadline = Clock::now() + patience();
    for (const Board::Seat& each : board->seats) {
      while (!each.has_finished && Clock::now() < deadline) {
        std::this_thread::sleep_for(5ms);
      }
      EXPECT_TRUE(each.has_finished) << "an operation has never ended";
    }
    idle->join();
    board->phase = Board::Phase::leaving;
    for (std::optional<PeerProcess>& actor : actors) {
      actor->join();
    }
  }

  std::shared_ptr<Board> board = Board::create();
  Dice dice{test_seed()};
  std::array<std::optional<PeerProcess>, actor_count> actors;
  std::optional<PeerProcess> idle;
  std::array<bool, actor_count> is_stopped{};
  int kills = 0;
  int stops = 0;
};
ON_ROUTES(Chaos, routes());

TEST_P(Chaos, EveryOperationEndsAndNoByteIsWrongLateOrLeftBehind) {
  for (std::size_t place = 0; place < actor_count; ++place) {
    seat(place);
  }
  idle.emplace([this](Channel& /*test*/) { stand_idle(*board, route()); });
  const auto end = Clock::now() + effort(3s, 60s);
  while (!HasFailure() && Clock::now() < (has_seen_everything() ? end : end + patience())) {
    std::this_thread::sleep_for(1ms * dice.below(120));
    // On a slow machine, the processes are then left in peace to do what they have not done yet.
    const std::size_t place = dice.below(actor_count);
    if (Clock::now() < end || kills == 0 || stops == 0) {
      disturb(place);
    } else if (std::exchange(is_stopped.at(place), false)) {
      actors.at(place)->resume();
    }
  }
  finish();
  std::cout << "seed=" << test_seed() << " kills=" << kills << " stops=" << stops;
  for (std::size_t deed = 0; deed < deed_names.size(); ++deed) {
    std::cout << ' ' << deed_names.at(deed) << '=' << board->tallies.at(deed);
  }
  Ledger::Totals totals;
  for (const Board::Seat& each : board->seats) {
    const Ledger::Totals more = board->ledger.totals(host_of(each.address.read().value()));
    totals = {.delivered = totals.delivered + more.delivered, .lost = totals.lost + more.lost};
  }
  const Ledger::Totals notices = board->notices.totals(Board::any_host);
  std::cout << " delivered_once=" << totals.delivered << " noticed_once=" << notices.delivered
            << '\n';
  EXPECT_EQ(notices.lost, 0U) << "a write through a lease succeeded without its notice";
  EXPECT_NE(notices.delivered, 0U);
  EXPECT_EQ(totals.lost, 0U);
  EXPECT_NE(totals.delivered, 0U);
  EXPECT_TRUE(has_seen_everything());
}

}  // namespace
}  // namespace verbline::test
