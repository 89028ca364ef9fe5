// The tests of queue pairs. Each corresponds to one of the endpoint tests.

#include <array>

#include "bench/tests.hpp"
#include "exchange.hpp"

namespace cli {
namespace {

class QueueSide : public Side {
 public:
  using Side::Side;

 protected:
  /// Registers `source_` and `target_`, and connects the queue pair. `peer_address_` becomes the
  /// address of the other side's target, or of its source if it has no target.
  vl::Task<> connect() {
    using enum vl::MemoryAccess;
    from_region_ = domain_.register_memory(source_, remote_read);
    to_region_ = domain_.register_memory(target_, local_write | remote_write);
    from_ = from_region_.local();
    to_ = to_region_.local();
    const vl::RemoteAddress ours = (target_.empty() ? from_region_ : to_region_).remote();
    co_await send_text(peer_, grant_tag, pair_.descriptor().token());
    pair_.connect(vl::Descriptor::parse(co_await receive_text(peer_, grant_tag)));
    const std::array<std::uint64_t, 2> sent{ours.address, ours.key};
    std::array<std::uint64_t, 2> received{};
    co_await peer_.tag_send(grant_tag, vl::bytes_of(sent));
    co_await peer_.tag_recv(grant_tag, vl::mutable_bytes_of(received));
    peer_address_ = {received[0], static_cast<std::uint32_t>(received[1])};
  }

  vl::ProtectionDomain domain_{worker_};
  vl::CompletionQueue completions_{worker_};
  vl::QueuePair pair_{domain_, {.send_completions = &completions_}};
  vl::LocalBuffer from_{0, 0, 0};
  vl::LocalBuffer to_{0, 0, 0};
  vl::RemoteAddress peer_address_;

 private:
  vl::MemoryRegion from_region_;
  vl::MemoryRegion to_region_;
};

/// One send in `signal_interval` is signalled. With an interval of 1, each send's completion is
/// awaited before its reply is, as in perftest's ib_send_lat.
template <std::uint64_t signal_interval>
class QueueLatency final : public QueueSide {
 public:
  using QueueSide::QueueSide;

  vl::Task<> prepare() override {
    source_ = memory(plan_.size);
    target_ = memory(plan_.size);
    return connect();
  }

  vl::Task<> run(std::uint64_t count) override {
    for (; count > 0; --count) {
      if (!is_leader_) {
        co_await pair_.receive(to_);
      }
      const bool signalled = ++sent_ % signal_interval == 0;
      if (signal_interval > 1 && signalled && sent_ > signal_interval) {
        co_await reap();
      }
      pair_.post(vl::WorkRequest::send(from_, {.signalled = signalled}));
      if (signal_interval == 1) {
        co_await reap();
      }
      if (is_leader_) {
        co_await pair_.receive(to_);
      }
    }
  }

 private:
  vl::Task<> reap() {
    const vl::Completion completion = co_await completions_.next();
    if (completion.status != vl::Status::success) {
      fail("a send failed: {}", pair_.error_reason());
    }
  }

  std::uint64_t sent_ = 0;
};

class QueueSends final : public QueueSide {
 public:
  using QueueSide::QueueSide;

  vl::Task<> prepare() override {
    (is_leader_ ? source_ : target_) = memory(plan_.size);
    return connect();
  }

  vl::Task<> run(std::uint64_t count) override {
    return is_leader_
               ? in_window(count, [this] { return pair_.execute(vl::WorkRequest::send(from_)); })
               : in_window(count, [this] { return pair_.receive(to_); });
  }
};

class QueueWrites final : public QueueSide {
 public:
  using QueueSide::QueueSide;

  vl::Task<> prepare() override {
    (is_leader_ ? source_ : target_) = memory(plan_.size);
    return connect();
  }

  vl::Task<> run(std::uint64_t count) override {
    const auto write = [this] {
      return pair_.execute(vl::WorkRequest::write(from_, peer_address_));
    };
    return is_leader_ ? in_window(count, write) : nothing();
  }
};

class QueueReads final : public QueueSide {
 public:
  using QueueSide::QueueSide;

  vl::Task<> prepare() override {
    (is_leader_ ? target_ : source_) = memory(plan_.size);
    return connect();
  }

  vl::Task<> run(std::uint64_t count) override {
    const auto read = [this] { return pair_.execute(vl::WorkRequest::read(to_, peer_address_)); };
    return is_leader_ ? in_window(count, read) : nothing();
  }
};

using enum BenchTest::Shape;
using enum MemoryKind;

constexpr auto queue_table = std::to_array<BenchTest>({
    {"qp_lat", "Sends on a queue pair, back and forth", ping_pong, 1, 8, user,
     make<QueueLatency<64>>},
    {"qp_ack_lat", "The same, awaiting each send's completion", ping_pong, 1, 8, user,
     make<QueueLatency<1>>},
    {"qp_send", "Sends on a queue pair, one way", stream, 1, mebibyte, user, make<QueueSends>},
    {"qp_write", "Writes on a queue pair", stream, 1, mebibyte, user, make<QueueWrites>},
    {"qp_read", "Reads on a queue pair", stream, 1, mebibyte, user, make<QueueReads>},
});

}  // namespace

std::span<const BenchTest> queue_tests() { return queue_table; }

}  // namespace cli
