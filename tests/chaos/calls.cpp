#include <optional>

#include "chaos/actor.hpp"

// Both sides of `Endpoint::call`.

namespace verbline::test {
namespace {

/// The start of the header of a request, and of its response. It says what both must hold.
struct CallLabel {
  enum class Side : std::uint8_t { request, response };

  [[nodiscard]] Buffer header(Side side) const {
    const auto index = static_cast<std::size_t>(side);
    const Bytes rest = content(nonce + 2 + index, header_sizes.at(index) - sizeof *this);
    Buffer bytes(header_sizes.at(index));
    std::ranges::copy(rest, std::ranges::copy(bytes_of(*this), bytes.begin()).out);
    return bytes;
  }

  [[nodiscard]] Bytes payload(Side side) const {
    const auto index = static_cast<std::size_t>(side);
    return content(nonce + index, payload_sizes.at(index));
  }

  std::uint64_t nonce = 0;
  std::array<std::uint64_t, 2> header_sizes{};
  std::array<std::uint64_t, 2> payload_sizes{};
  /// Zero unless the caller gives up soon, in which case the request may go unanswered.
  std::uint64_t timeout_in_us = 0;
};
using Side = CallLabel::Side;

std::size_t any_header_size(Dice& dice) {
  if (dice.one_in(8)) {
    return max_am_header;
  }
  return sizeof(CallLabel) + dice.size_up_to(max_am_header - sizeof(CallLabel)) - 1;
}

/// Checks the header and, unless the fetch fails or is left out, the payload.
Task<> check(Actor& actor, ActiveMessage& message, CallLabel label, Side side) {
  EXPECT_TRUE(same(message.header(), label.header(side)));
  EXPECT_EQ(message.payload_size(), label.payload(side).size());
  if (const std::optional<Bytes> payload = message.payload()) {
    EXPECT_TRUE(same(*payload, label.payload(side)));
  } else if (!actor.dice.one_in(8)) {
    const Loan loan(actor.quarantine, message.payload_size());
    const Deed deed = side == Side::request ? Deed::long_request : Deed::long_response;
    const Result<void> fetched = co_await actor.attempt(deed, message.fetch(loan.bytes()));
    if (fetched) {
      EXPECT_TRUE(same(loan.bytes(), label.payload(side)));
    }
  }
}

Task<> make_call(Actor& actor, Endpoint& peer) {
  Dice& dice = actor.dice;
  const CallLabel label{.nonce = dice.word() / 2,
                        .header_sizes = {any_header_size(dice), any_header_size(dice)},
                        .payload_sizes = {actor.any_size(), actor.any_size()},
                        .timeout_in_us = dice.one_in(3) ? dice.size_up_to(20'000) : 0};
  const CallOptions options{
      .timeout = label.timeout_in_us != 0 ? std::chrono::microseconds(label.timeout_in_us) : 24h};
  std::optional<Loan> header(std::in_place, actor.quarantine, label.header(Side::request));
  std::optional<Loan> payload(std::in_place, actor.quarantine, label.payload(Side::request));
  Result<ActiveMessage> response = co_await actor.await(
      Deed::call, peer.call(echo_id, header->bytes(), payload->bytes(), options));
  // The call has ended, so the library must not read these while the response is fetched.
  header.reset();
  payload.reset();
  if (response) {
    EXPECT_FALSE(response->is_call());
    co_await check(actor, *response, label, Side::response);
  } else if (response.error().code() == Errc::timed_out) {
    actor.board->tally(Deed::call_timed_out);
  }
}

}  // namespace

Task<> make_calls(Actor& actor, Endpoint& peer, std::size_t count) {
  for (; count != 0 && peer.is_open(); --count) {
    const std::uint64_t late = peer.counters().late_responses;
    co_await make_call(actor, peer);
    if (peer.counters().late_responses != late) {
      actor.board->tally(Deed::late_response);
    }
  }
}

Task<> answer_call(Actor& actor, ActiveMessage request) {
  const auto label = value_of<CallLabel>(request.header().first(sizeof(CallLabel)));
  co_await check(actor, request, label, Side::request);
  if (label.timeout_in_us != 0 && actor.dice.one_in(8)) {
    co_return;
  }
  if (actor.dice.one_in(3)) {
    // Later calls are answered meanwhile, and this call may time out.
    co_await sleep_for(actor.moment());
  }
  const Loan header(actor.quarantine, label.header(Side::response));
  const Loan payload(actor.quarantine, label.payload(Side::response));
  const Result<void> sent =
      co_await actor.await(Deed::respond, request.respond(header.bytes(), payload.bytes()));
  if (sent && actor.dice.one_in(16)) {
    // No call accepts this header, and no call may get a second response.
    static_cast<void>(co_await actor.await(Deed::respond, request.respond(bytes_of(label.nonce))));
  }
}

}  // namespace verbline::test
