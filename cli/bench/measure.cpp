#include "bench/measure.hpp"

#include <algorithm>
#include <vector>

namespace cli {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::uint64_t max_samples = 100'000;
constexpr int single_rounds = 2;

/// Runs the rounds of one benchmark. Each round moves new data, and verifies it after the timing.
class Rounds {
 public:
  Rounds(Side& side, vl::Endpoint& peer) : side_(side), peer_(peer) {}

  /// Runs one round, and returns the time that `work` took.
  vl::Task<Microseconds> run(vl::Task<> work) {
    side_.load(++round_);
    co_await barrier();
    const Clock::time_point start = Clock::now();
    co_await work;
    const Microseconds elapsed = Clock::now() - start;
    co_await barrier();
    verified_ = side_.verify(round_) && verified_;
    co_return elapsed;
  }

  /// Waits until the other side has reached the same point, and merges the two verification
  /// results.
  vl::Task<> barrier() {
    const std::uint8_t ours = verified_ ? 1 : 0;
    std::uint8_t theirs = 0;
    co_await vl::when_all(peer_.tag_recv(barrier_tag, vl::mutable_bytes_of(theirs)),
                          peer_.tag_send(barrier_tag, vl::bytes_of(ours)));
    verified_ = verified_ && theirs == 1;
  }

  [[nodiscard]] bool verified() const noexcept { return verified_; }

 private:
  Side& side_;
  vl::Endpoint& peer_;
  std::uint64_t round_ = 0;
  bool verified_ = true;
};

/// Times operations one by one. The mean comes from a separate loop, which reading the clock for
/// each operation would slow down.
vl::Task<> take_samples(Side& side, std::vector<Clock::duration>& samples) {
  Clock::time_point last = Clock::now();
  for (Clock::duration& sample : samples) {
    co_await side.run(1);
    const Clock::time_point now = Clock::now();
    sample = now - std::exchange(last, now);
  }
}

/// Uses the nearest-rank method.
double percentile_us(std::vector<Clock::duration>& samples, std::size_t percent) {
  const std::size_t rank = ((samples.size() * percent) + 99) / 100;
  const auto sample = samples.begin() + static_cast<std::ptrdiff_t>(rank - 1);
  std::ranges::nth_element(samples, sample);
  return Microseconds(*sample).count();
}

/// Times the second of two passes. The first pass only faults the pages in.
Microseconds time_bare(const Bare& bare, std::uint64_t count) {
  Clock::time_point start;
  for (int pass = 0; pass < 2; ++pass) {
    start = Clock::now();
    for (std::uint64_t each = 0; each < count; ++each) {
      bare.once();
    }
  }
  return Clock::now() - start;
}

}  // namespace

vl::Task<Figures> measure(const BenchTest& test, SideContext context, Seconds timeout) {
  const Plan& plan = context.plan;
  const double messages_each =
      test.shape == BenchTest::Shape::ping_pong || test.shape == BenchTest::Shape::two_streams ? 2
                                                                                               : 1;
  const std::unique_ptr<Side> side = test.make_side(context);
  co_await vl::within(timeout, side->prepare());
  Rounds rounds(*side, context.peer);

  co_await rounds.run(side->run((plan.iterations / 10) + 1));
  const Microseconds elapsed = co_await rounds.run(side->run(plan.iterations));

  Figures figures;
  figures.test = test.name;
  figures.transport = to_string(context.peer.transport());
  figures.encrypted = context.peer.is_encrypted();
  figures.plan = plan;
  figures.latency_us = elapsed.count() / static_cast<double>(plan.iterations) / messages_each;
  figures.mmsg_per_s = 1 / figures.latency_us;
  figures.gb_per_s = figures.mmsg_per_s * static_cast<double>(plan.size * test.pieces) / 1e3;

  if (!test.streams()) {
    std::vector<Clock::duration> samples(std::min(plan.iterations, max_samples));
    vl::Task<> work = context.is_leader ? take_samples(*side, samples) : side->run(samples.size());
    co_await rounds.run(std::move(work));
    figures.percentiles = {percentile_us(samples, 50) / messages_each,
                           percentile_us(samples, 99) / messages_each};
  }

  // Many operations into one buffer could hide each other's missing bytes, so also verify single
  // operations.
  for (int round = 0; round < single_rounds; ++round) {
    co_await rounds.run(side->run(1));
  }
  if (const std::optional<Bare> bare = context.is_leader ? side->bare() : std::nullopt) {
    figures.bare = {bare->name, figures.gb_per_s * (elapsed / time_bare(*bare, plan.iterations))};
  }
  co_await rounds.barrier();
  figures.verified = rounds.verified();
  co_return figures;
}

}  // namespace cli
