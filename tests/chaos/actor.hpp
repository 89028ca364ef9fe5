#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "chaos/board.hpp"
#include "chaos/payload.hpp"
#include "support/fixture.hpp"
#include "support/scenario.hpp"

namespace verbline::test {

/// A message's tag, or an active message's header, says what it must hold.
struct Label {
  /// No send of an `ordered` message is ever cancelled, so none may be missing. The receive of an
  /// `unsized` one may be too short, so those alone are not in the ledger.
  enum class Kind : std::uint8_t { ordered, loose, unsized };
  static constexpr auto kind_mask = static_cast<TagMask>(std::uint64_t{3} << 62U);

  static Label of(Tag tag) {
    return {.kind = static_cast<Kind>(tag >> 62U),
            .connection = static_cast<std::uint32_t>((tag >> 40U) & 0xf'ffffU),
            .sequence = (tag >> 32U) & 0xffU,
            .size = tag & UINT32_MAX};
  }
  [[nodiscard]] Tag tag() const {
    return (static_cast<std::uint64_t>(kind) << 62U) | (std::uint64_t{connection} << 40U) |
           (sequence << 32U) | size;
  }
  [[nodiscard]] Bytes payload() const { return content(tag(), size); }

  Kind kind = Kind::loose;
  /// Its connection's number in the ledger, and its own. Ordered messages count from 0, and the
  /// others from `max_ordered`.
  std::uint32_t connection = 0;
  std::uint64_t sequence = 0;
  std::size_t size = 0;
};

inline constexpr std::size_t max_ordered = 20;

inline constexpr AmId question_id = 1;
inline constexpr AmId answer_id = 2;
inline constexpr AmId echo_id = 3;
inline constexpr AmId lease_id = 4;

/// One process of a chaos run. It serves all the others, and itself, while it calls on them.
struct Actor {
  Actor(Board& shared, std::size_t place, const Route& way, std::uint64_t seed);

  /// Until the board says to leave.
  Task<> play();

  [[nodiscard]] bool is_playing() const { return board->phase == Board::Phase::playing; }
  [[nodiscard]] Board::Seat& any_seat() { return board->seats[dice.below(actor_count)]; }

  /// Small ones are as likely as large.
  std::size_t any_size() { return dice.below(std::min(longest_payload, 64UL << dice.below(16))); }
  std::chrono::microseconds moment() { return std::chrono::microseconds(dice.size_up_to(20'000)); }

  /// Awaits `operation`, and fails the test if that ends in a way that chaos does not explain.
  template <class A>
  Task<Result<typename A::Value>> await(Deed deed, A operation) {
    Result<typename A::Value> result = co_await as_result(std::move(operation));
    result ? board->tally(deed) : judge(deed, result.error());
    co_return result;
  }

  /// The same, but now and then it cancels the operation.
  template <class A>
  Task<Result<typename A::Value>> attempt(Deed deed, A operation) {
    const std::chrono::microseconds limit = dice.one_in(5) ? moment() : 24h;
    return await(deed, within(limit, std::move(operation)));
  }

  void judge(Deed deed, const Error& error) const;

  Board* board;
  Board::Seat* seat;
  Route route;
  Dice dice;
  Quarantine quarantine;
  Worker worker;
  /// How many of the connections that came to it, and of their calls and leases, have not ended.
  std::size_t guests = 0;
};

/// These run until they are cancelled.
Task<> serve_messages(Actor& actor);
Task<> serve_memory(Actor& actor, Backing backing);
Task<> serve_queue_pairs(Actor& actor);

/// These end by themselves, soon after the playing has.
Task<> call_with_endpoints(Actor& actor);
Task<> call_with_queue_pairs(Actor& actor);

/// Makes `count` calls with `echo_id`, one after the other, and checks their responses.
Task<> make_calls(Actor& actor, Endpoint& peer, std::size_t count);
Task<> answer_call(Actor& actor, ActiveMessage request);

/// Keeps connections to every actor, and hardly ever polls them, until the playing has ended.
void stand_idle(Board& board, const Route& route);

}  // namespace verbline::test
