#include "bench/tests.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "pages.hpp"

namespace cli {
namespace {

/// For a side whose worker does all there is to do.
vl::Task<> nothing() { co_return; }

class TagLatency final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    source_ = memory(plan_.size);
    target_ = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    return ping_pong(
        count, [this] { return peer_.tag_send(data_tag, source_); },
        [this] { return worker_.tag_recv(data_tag, target_); });
  }
};

class TagBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    (leads_ ? source_ : target_) = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    const auto send = [&peer = peer_, data = source_] { return peer.tag_send(data_tag, data); };
    const auto receive = [&worker = worker_, buffer = target_] {
      return worker.tag_recv(data_tag, buffer);
    };
    return then_confirm(leads_ ? in_window(count, send) : in_window(count, receive));
  }
};

/// The payload goes to the receiver's buffer, as that of a tagged message does.
class ActiveSide : public Side {
 public:
  using Side::Side;

 protected:
  static constexpr vl::AmId id = 0;

  vl::Task<> take(std::uint64_t count, bool answers) {
    for (; count > 0; --count) {
      vl::ActiveMessage message = co_await worker_.am_recv(id);
      if (const auto payload = message.payload(); payload && payload->size() == target_.size()) {
        std::ranges::copy(*payload, target_.begin());
      } else {
        co_await message.fetch(target_);
      }
      if (answers) {
        co_await peer_.am_send(id, {}, source_);
      }
    }
  }
};

class ActiveLatency final : public ActiveSide {
 public:
  using ActiveSide::ActiveSide;

  vl::Task<> prepare() override {
    source_ = memory(plan_.size);
    target_ = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override { return leads_ ? ask(count) : take(count, true); }

 private:
  vl::Task<> ask(std::uint64_t count) {
    co_await peer_.am_send(id, {}, source_);
    co_await take(count - 1, true);
    co_await take(1, false);
  }
};

class ActiveBandwidth final : public ActiveSide {
 public:
  using ActiveSide::ActiveSide;

  vl::Task<> prepare() override {
    (leads_ ? source_ : target_) = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    if (leads_) {
      const auto start = [&peer = peer_, data = source_] { return peer.am_send(id, {}, data); };
      return then_confirm(in_window(count, start));
    }
    return then_confirm(
        in_lanes(count, [this](std::uint64_t share) { return take(share, false); }));
  }
};

class StreamBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    (leads_ ? source_ : target_) = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    return then_confirm(
        leads_ ? in_window(count, [this] { return peer_.stream_send(source_); })
               : in_window(count, [this] { return peer_.stream_recv_exactly(target_); }));
  }
};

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

/// A write completes when its bytes are in the target's memory, so no message need say so.
class WriteBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (leads_) {
      source_ = memory(plan_.size);
      co_await import_grant();
    } else {
      target_ = co_await granted_memory(plan_.size, vl::Access::write);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    return leads_ ? in_window(count, [this] { return peer_.write(remote_, 0, source_); })
                  : nothing();
  }
};

class ReadBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (leads_) {
      target_ = memory(plan_.size);
      co_await import_grant();
    } else {
      source_ = co_await granted_memory(plan_.size, vl::Access::read);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    return leads_ ? in_window(count, [this] { return peer_.read(remote_, 0, target_); })
                  : nothing();
  }
};

/// Adds 1 to a counter that starts at 0 and runs on from round to round.
class FetchAdd final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    if (leads_) {
      co_await import_grant();
    } else {
      target_ = co_await granted_memory(plan_.size, vl::Access::atomic);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    added_ += count;
    return leads_ ? in_lanes(count, [this](std::uint64_t share) { return add(share); }) : nothing();
  }

  /// The counter must have reached `added_`, and have given each number below that once.
  [[nodiscard]] bool verify(std::uint64_t /*round*/) const override {
    if (leads_) {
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
    if (leads_) {
      source_ = memory(pages::count * plan_.size);
      pieces_ = pages::scatter(source_);
      co_await import_grant();
    } else {
      target_ = co_await granted_memory(pages::pool_slots * plan_.size, vl::Access::write);
    }
  }

  vl::Task<> run(std::uint64_t count) override {
    if (leads_) {
      return in_window(count, [this] { return peer_.write(remote_, pieces_, {.notify = 0}); });
    }
    return repeat(count, [this] { return grant_.next_notice(); });
  }

  void load(std::uint64_t round) override { pages::fill(source_, round); }

  [[nodiscard]] bool verify(std::uint64_t round) const override {
    return leads_ || pages::landed(target_, round);
  }

 private:
  std::vector<vl::Piece> pieces_;
};

template <class T>
std::unique_ptr<Side> make(const Setting& setting) {
  return std::make_unique<T>(setting);
}

using enum BenchTest::Shape;
using enum MemoryKind;

constexpr auto tests = std::to_array<BenchTest>({
    {"tag_lat", "Tagged messages, back and forth", ping_pong, 1, 8, user, make<TagLatency>},
    {"tag_bw", "Tagged messages, one way", stream, 1, mebibyte, user, make<TagBandwidth>},
    {"am_lat", "Active messages, back and forth", ping_pong, 1, 8, user, make<ActiveLatency>},
    {"am_bw", "Active messages, one way", stream, 1, mebibyte, user, make<ActiveBandwidth>},
    {"stream_bw", "Sends into the byte stream", stream, 1, mebibyte, user, make<StreamBandwidth>},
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

std::span<const BenchTest> bench_tests() { return tests; }

}  // namespace cli
