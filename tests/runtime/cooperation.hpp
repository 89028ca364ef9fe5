#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <verbline/verbline.hpp>

#include "support/fixture.hpp"

namespace verbline::test {

/// The fixture of events, semaphores and channels.
class Cooperation : public testing::Test {
 protected:
  /// Runs the tasks until all of them wait.
  void run_ready_tasks() {
    for (int turn = 0; turn < 1000; ++turn) {
      if (worker.progress() == 0) {
        return;
      }
    }
    ADD_FAILURE() << "the tasks never came to wait";
  }

  /// Awaits `operation`, and records how it ended.
  template <Operation A>
  static Task<> record(A operation, std::optional<Outcome>& outcome) {
    const auto result = co_await as_result(std::move(operation));
    outcome = result ? Outcome{} : Outcome{result.error()};
  }

  /// Fails after the other operands of a `when_all` have had a turn.
  static Task<> fail_next_turn() {
    co_await yield();
    throw Error(Errc::rejected, "as planned");
  }

  Worker worker{Context()};
  std::string log;
};

}  // namespace verbline::test
