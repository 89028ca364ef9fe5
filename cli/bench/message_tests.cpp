// The tests of tagged messages, active messages and streams.

#include <algorithm>
#include <array>
#include <cstring>

#include "bench/tests.hpp"
#include "pattern.hpp"

namespace cli {
namespace {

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
    (is_leader_ ? source_ : target_) = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    const auto send = [&peer = peer_, data = source_] { return peer.tag_send(data_tag, data); };
    const auto receive = [&worker = worker_, buffer = target_] {
      return worker.tag_recv(data_tag, buffer);
    };
    return then_confirm(is_leader_ ? in_window(count, send) : in_window(count, receive));
  }
};

class TagsBothWays final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    source_ = memory(plan_.size);
    target_ = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override { return then_confirm(exchange(count)); }

 private:
  vl::Task<> exchange(std::uint64_t count) {
    const auto send = [this] { return peer_.tag_send(data_tag, source_); };
    const auto receive = [this] { return worker_.tag_recv(data_tag, target_); };
    co_await vl::when_all(in_window(count, receive), in_window(count, send));
  }
};

/// Each message uses the next buffer of a pool that is larger than any cache, and the receiver
/// reads the message.
class ColdTags final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    pool_ = memory(std::max<std::uint64_t>(pool_size / plan_.size, 1) * plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    return then_confirm(in_tasks(count, [this](std::uint64_t operations) {
      return is_leader_ ? send(operations) : receive(operations);
    }));
  }

  void load(std::uint64_t round) override {
    fill_pattern(pool_, is_leader_ ? round : ~round);
    next_ = reached_ = 0;
  }

  [[nodiscard]] bool verify(std::uint64_t round) const override {
    return holds_pattern(pool_.first(reached_), round);
  }

  [[nodiscard]] std::optional<Bare> bare() override {
    const vl::MutableBytes copies = memory(pool_.size());
    fill_pattern(copies, 0);
    return Bare{"memcpy and read, by one thread", [this, copies] {
                  const vl::Bytes message = next();
                  std::byte* copy = copies.data() + (message.data() - pool_.data());
                  std::memcpy(copy, message.data(), message.size());
                  read({copy, message.size()});
                }};
  }

 private:
  static constexpr std::size_t pool_size = 256 * mebibyte;

  vl::MutableBytes next() noexcept {
    const vl::MutableBytes buffer = pool_.subspan(next_ == pool_.size() ? 0 : next_, plan_.size);
    next_ = static_cast<std::size_t>(buffer.data() - pool_.data()) + buffer.size();
    reached_ = std::max(reached_, next_);
    return buffer;
  }

  /// Reads one byte of each cache line, which causes as much memory traffic as reading every byte.
  void read(vl::Bytes message) noexcept {
    std::byte seen{};
    for (std::size_t offset = 0; offset < message.size(); offset += 64) {
      seen ^= message[offset];
    }
    seen_ = seen;
  }

  vl::Task<> send(std::uint64_t count) {
    for (; count > 0; --count) {
      co_await peer_.tag_send(data_tag, next());
    }
  }

  vl::Task<> receive(std::uint64_t count) {
    for (; count > 0; --count) {
      const vl::MutableBytes buffer = next();
      co_await worker_.tag_recv(data_tag, buffer);
      read(buffer);
    }
  }

  vl::MutableBytes pool_;
  std::size_t next_ = 0;
  std::size_t reached_ = 0;
  volatile std::byte seen_{};
};

/// The base of the active-message tests. The payload is copied to the receiver's buffer, as for a
/// tagged message.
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

  vl::Task<> run(std::uint64_t count) override {
    return is_leader_ ? ask(count) : take(count, true);
  }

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
    (is_leader_ ? source_ : target_) = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    if (is_leader_) {
      const auto start = [&peer = peer_, data = source_] { return peer.am_send(id, {}, data); };
      return then_confirm(in_window(count, start));
    }
    return then_confirm(
        in_tasks(count, [this](std::uint64_t operations) { return take(operations, false); }));
  }
};

class StreamBandwidth final : public Side {
 public:
  using Side::Side;

  vl::Task<> prepare() override {
    (is_leader_ ? source_ : target_) = memory(plan_.size);
    co_return;
  }

  vl::Task<> run(std::uint64_t count) override {
    return then_confirm(
        is_leader_ ? in_window(count, [this] { return peer_.stream_send(source_); })
                   : in_window(count, [this] { return peer_.stream_recv_exactly(target_); }));
  }
};

using enum BenchTest::Shape;
using enum MemoryKind;

constexpr auto message_table = std::to_array<BenchTest>({
    {"tag_lat", "Tagged messages, back and forth", ping_pong, 1, 8, user, make<TagLatency>},
    {"tag_bw", "Tagged messages, one way", stream, 1, mebibyte, user, make<TagBandwidth>},
    {"tag_both", "Tagged messages, both ways at once", two_streams, 1, mebibyte, user,
     make<TagsBothWays>},
    {"tag_cold", "Tagged messages through 256 MiB, each read on arrival", stream, 1, mebibyte, user,
     make<ColdTags>},
    {"am_lat", "Active messages, back and forth", ping_pong, 1, 8, user, make<ActiveLatency>},
    {"am_bw", "Active messages, one way", stream, 1, mebibyte, user, make<ActiveBandwidth>},
    {"stream_bw", "Sends into the byte stream", stream, 1, mebibyte, user, make<StreamBandwidth>},
});

}  // namespace

std::span<const BenchTest> message_tests() { return message_table; }

}  // namespace cli
