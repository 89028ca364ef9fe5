// The tests of one-sided access through a grant.

#include <array>
#include <cstring>

#include "bench/tests.hpp"
#include "pages.hpp"

namespace cli {
namespace {

class WriteLatency final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    source_ = memory(plan_.size);
    target_ = co_await granted_memory(plan_.size, vl::Access::write);
    co_await import_grant();
  }

  vl::Task<> run(std::uint64_t count) override {
    return ping_pong(
        count, [this] { return peer_.write(remote_, 0, source_, {.notify = 0}); },
        [this] { return grant_.next_notice(); });
  }
};

/// A write completes when its bytes are in the target's memory, so no confirmation is needed.
class WriteBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (is_leader_) {
      source_ = memory(plan_.size);
      co_await import_grant();
    } else {
      target_ = co_await granted_memory(plan_.size, vl::Access::write);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    return is_leader_ ? in_window(count, [this] { return peer_.write(remote_, 0, source_); })
                      : nothing();
  }
};

class ReadBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (is_leader_) {
      target_ = memory(plan_.size);
      co_await import_grant();
    } else {
      source_ = co_await granted_memory(plan_.size, vl::Access::read);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    return is_leader_ ? in_window(count, [this] { return peer_.read(remote_, 0, target_); })
                      : nothing();
  }
};

/// Adds 1 to a counter that starts at 0 and is not reset between rounds.
class FetchAdd final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (is_leader_) {
      co_await import_grant();
    } else {
      target_ = co_await granted_memory(plan_.size, vl::Access::atomic);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    added_ += count;
    return is_leader_
               ? in_tasks(count, [this](std::uint64_t operations) { return add(operations); })
               : nothing();
  }

  /// The counter must have reached `added_`, and must have returned each lower number once.
  [[nodiscard]] bool verify(std::uint64_t /*round*/) const override {
    if (is_leader_) {
      return 2 * sum_of_old_values_ == added_ * (added_ - 1);
    }
    std::uint64_t counter = 0;
    std::memcpy(&counter, target_.data(), sizeof counter);
    return counter == added_;
  }

 private:
  vl::Task<> add(std::uint64_t count) {
    for (; count > 0; --count) {
      const std::uint64_t old = co_await peer_.fetch_add(remote_, 0, 1);
      sum_of_old_values_ += old;
    }
  }

  std::uint64_t added_ = 0;
  std::uint64_t sum_of_old_values_ = 0;
};

class Pages final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (is_leader_) {
      source_ = memory(pages::count * plan_.size);
      pieces_ = pages::scatter(source_);
      co_await import_grant();
    } else {
      target_ = co_await granted_memory(pages::pool_slots * plan_.size, vl::Access::write);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    if (is_leader_) {
      return in_window(count, [this] { return peer_.write(remote_, pieces_, {.notify = 0}); });
    }
    return repeat(count, [this] { return grant_.next_notice(); });
  }

  void load(std::uint64_t round) override { pages::fill(source_, round); }

  [[nodiscard]] bool verify(std::uint64_t round) const override {
    return is_leader_ || pages::verify(target_, round);
  }

  [[nodiscard]] std::optional<Bare> bare() override {
    return Bare{"one memcpy", [batch = source_, copy = memory(source_.size())] {
                  std::memcpy(copy.data(), batch.data(), batch.size());
                }};
  }

 private:
  std::vector<vl::Piece> pieces_;
};

using enum BenchTest::Shape;
using enum MemoryKind;

constexpr auto grant_table = std::to_array<BenchTest>({
    {"write_lat", "Writes with a notice, back and forth", ping_pong, 1, 8, shared,
     make<WriteLatency>},
    {"write_bw", "Writes into a grant", stream, 1, mebibyte, shared, make<WriteBandwidth>},
    {"read_bw", "Reads from a grant", stream, 1, mebibyte, shared, make<ReadBandwidth>},
    {"fetch_add", "Atomic additions to a counter in a grant", serial, 1, 8, shared, make<FetchAdd>,
     true},
    {"pages", "Writes of 2,000 scattered pages of --size, with a notice", serial, pages::count,
     pages::usual_size, shared, make<Pages>},
});

}  // namespace

std::span<const BenchTest> grant_tests() { return grant_table; }

}  // namespace cli
