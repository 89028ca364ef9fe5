#include "chaos/actor.hpp"

namespace verbline::test {
namespace {

Context context_for(const Route& route) {
  ContextOptions options = route.options();
  options.log_level = LogLevel::warning;
  return Context(options, [](LogLevel /*level*/, std::string_view line) {
    ADD_FAILURE() << "it logged: " << line;
  });
}

}  // namespace

Actor::Actor(Board& shared, std::size_t place, const Route& way, std::uint64_t seed)
    : board(&shared),
      seat(&shared.seats.at(place)),
      route(way),
      dice(seed),
      worker(context_for(way), {.unmatched_budget = dice.one_in(2) ? 256 * kib : 16 * mib,
                                .agent = !dice.one_in(4)}) {}

Task<> Actor::play() {
  Scope serving(worker);
  serving.spawn(serve_messages(*this));
  serving.spawn(serve_queue_pairs(*this));
  for (const Backing backing : {Backing::allocated, Backing::registered, Backing::strict}) {
    serving.spawn(serve_memory(*this, backing));
  }
  const std::size_t services = serving.size();

  // Nothing cancels these, so each of their operations must end by itself.
  co_await when_all(call_with_endpoints(*this), call_with_endpoints(*this),
                    call_with_endpoints(*this), call_with_queue_pairs(*this));
  seat->has_finished = true;

  const auto deadline = std::chrono::steady_clock::now() + patience();
  // A receive that is being given up holds its message for a few milliseconds.
  for (int quiet = 0; quiet < 20 && std::chrono::steady_clock::now() < deadline; ++quiet) {
    if (board->phase != Board::Phase::leaving || guests != 0 || worker.unmatched_bytes() != 0) {
      quiet = 0;
    }
    co_await sleep_for(5ms);
  }
  EXPECT_EQ(guests, 0U);
  EXPECT_EQ(worker.unmatched_bytes(), 0U);
  EXPECT_EQ(serving.size(), services);
  serving.cancel();
  co_await serving.join();
}

void Actor::judge(Deed deed, const Error& error) const {
  const std::error_code code = error.code();
  const bool is_access = deed == Deed::write || deed == Deed::read || deed == Deed::atomic;
  if (code == Errc::cancelled) {
    throw Error(error);
  }
  if (code == Errc::timed_out || code == Errc::aborted) {
    board->tally(Deed::cancelled);
  } else if (code == Errc::access_denied && is_access) {
    board->tally(Deed::denied);
  } else if (code == Errc::peer_lost || code == Errc::closed ||
             (code == Errc::unreachable && (deed == Deed::connect || deed == Deed::queue_pair)) ||
             (deed == Deed::queue_pair &&
              (code == Errc::rejected || code == Status::retries_exceeded ||
               code == Status::flushed))) {
    board->tally(Deed::lost);
  } else if (code != Errc::truncated || deed != Deed::receive) {
    ADD_FAILURE() << deed_names.at(static_cast<std::size_t>(deed)) << ": " << error.what();
  }
}

}  // namespace verbline::test
