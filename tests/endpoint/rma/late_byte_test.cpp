#include <algorithm>
#include <memory>
#include <random>
#include <thread>

#include "support/fixture.hpp"
#include "support/queue_end.hpp"

// Memory is withdrawn from a writer in another process, which is running, stopped or dying.

namespace verbline::test {
namespace {

constexpr std::array<std::size_t, 4> sizes{small, 8 * kib, 200 * kib, mib};

class LateBytes : public RouteTest {
 protected:
  /// What a writer that has just been started needs to know.
  virtual void greet() = 0;

  /// Offers `size` bytes, and returns them once the writer has begun.
  virtual MutableBytes offer(std::size_t size) = 0;

  /// Afterwards the memory must be safe. It must not wait for a stopped writer.
  virtual void withdraw() = 0;

  /// Blanks what a driver is known to let through.
  virtual void excuse(MutableBytes /*memory*/) {}

  /// The writer's body writes to each offer until it is refused, and then tells the test.
  void play_rounds(const PeerBody& body) {
    for (int round = 0; round < effort(60, 10'000) && !HasFailure(); ++round) {
      SCOPED_TRACE(round);
      if (writer == nullptr) {
        writer = std::make_unique<PeerProcess>(body);
        greet();
      }
      const MutableBytes memory = offer(sizes[random_() % sizes.size()]);
      let_write();
      const bool killed = round % effort(15, 50) == 7;
      const bool stopped = !killed && random_() % 2 == 0;
      if (killed) {
        writer->begin_to_kill();
      } else if (stopped) {
        writer->stop();
      }
      step(static_cast<int>(random_() % 3));
      withdraw();
      fill_blank(memory);
      if (killed) {
        writer.reset();
      } else {
        writer->resume();
        writer->hear();
      }
      settle();
      excuse(memory);
      EXPECT_TRUE(is_blank(memory)) << "killed: " << killed << ", stopped: " << stopped;
    }
  }

  Node node{options(), {}, Helped::by_agent};
  std::unique_ptr<PeerProcess> writer;

 private:
  /// Now and then the agent is the one that serves the writer.
  void let_write() {
    if (random_() % 20 == 0) {
      std::this_thread::sleep_for(10ms);
    } else {
      node.run(sleep_for(random_() % 500 * 1us));
    }
  }

  std::mt19937 random_{static_cast<unsigned>(GTEST_FLAG_GET(random_seed))};
};

class LateBytesInAGrant : public LateBytes {
 protected:
  static void write_until_refused(Channel& test) {
    Node own(options());
    Endpoint peer = own.await(own.connect(test.hear_descriptor()));
    const Buffer longest = pattern(sizes.back());
    for (;;) {
      const RemoteMemory memory = peer.import(test.hear_descriptor());
      const Bytes data = Bytes(longest).first(memory.size());
      Outcome outcome = own.outcome(peer.write(memory, 0, data, {.notify = 1}));
      while (outcome == success) {
        outcome = own.outcome(peer.write(memory, 0, data));
      }
      ASSERT_EQ(outcome, Errc::access_denied);
      test.tell();
    }
  }

  void greet() override { writer->tell(node.address()); }

  MutableBytes offer(std::size_t size) override {
    target.grant = node.grant(target.region, Access::write,
                              {.size = size, .strict = route().backing == Backing::strict});
    writer->tell(target.grant.descriptor());
    node.await(target.grant.next_notice());
    return target.bytes.first(size);
  }

  void withdraw() override { node.await(target.grant.revoke()); }

  Exposed target{node, route(), sizes.back()};
};
ON_ROUTES(LateBytesInAGrant, memory_routes());

TEST_P(LateBytesInAGrant, NoneLandsAfterRevoke) { play_rounds(write_until_refused); }

/// A refused write puts both queue pairs into error, so each round connects them anew.
class LateBytesOnAQueuePair : public LateBytes {
 protected:
  static void write_until_refused(Channel& test) {
    Node own(options());
    QueueEnd end(own, sizes.back());
    fill_pattern(end.bytes);
    for (;;) {
      end.connect(test);
      const RemoteAddress to = hear_address(test);
      const LocalBuffer data = end.region.local(0, std::stoul(test.hear()));
      Outcome outcome =
          own.outcome(end.pair.execute(WorkRequest::write_with_immediate(data, to, 1)));
      while (outcome == success) {
        outcome = own.outcome(end.pair.execute(WorkRequest::write(data, to)));
      }
      ASSERT_TRUE(failed_as(outcome, Status::remote_access_error));
      end.pair.reset();
      test.tell();
    }
  }

  /// Gives a key to the first `size` bytes.
  virtual RemoteAddress open(std::size_t size) = 0;

  void greet() override {}

  MutableBytes offer(std::size_t size) override {
    target.pair.reset();
    target.connect(*writer);
    tell_address(*writer, open(size));
    writer->tell(std::to_string(size));
    EXPECT_EQ(node.await(target.pair.receive({})).length, size);
    return target.region.bytes().first(size);
  }

  QueueEnd target{node, sizes.back()};
};

class LateBytesInAWindow : public LateBytesOnAQueuePair {
 protected:
  RemoteAddress open(std::size_t size) override {
    key = window.key(static_cast<std::uint8_t>(key + 1));
    node.await(target.pair.execute(
        WorkRequest::bind_window(key, target.region.local(0, size), MemoryAccess::remote_write)));
    return {target.region.remote().address, key};
  }

  void withdraw() override {
    const Outcome outcome = node.outcome(target.pair.execute(WorkRequest::local_invalidate(key)));
    // The first write that it keeps out puts the queue pair into error.
    if (outcome != success) {
      EXPECT_TRUE(failed_as(outcome, Status::flushed));
      EXPECT_TRUE(departs(Departure::done_request_is_flushed));
    }
    EXPECT_FALSE(window.is_bound());
  }

  void excuse(MutableBytes memory) override {
    if (departs(Departure::late_packet_in_a_window)) {
      const Buffer clean = blank(memory.size());
      const MutableBytes late(std::ranges::mismatch(memory, clean).in1, memory.end());
      fill_blank(late.first(std::min<std::size_t>(late.size(), target.pair.parameters().mtu)));
    }
  }

  MemoryWindow window = target.domain.create_window();
  std::uint32_t key = 0;
};
ON_ROUTES(LateBytesInAWindow, routes());

TEST_P(LateBytesInAWindow, NoneLandsAfterInvalidation) { play_rounds(write_until_refused); }

class LateBytesInARegion : public LateBytesOnAQueuePair {
 protected:
  RemoteAddress open(std::size_t size) override {
    region = target.domain.register_memory(target.region.bytes().first(size),
                                           MemoryAccess::local_write | MemoryAccess::remote_write);
    return region.remote();
  }

  void withdraw() override { region.deregister(); }

  MemoryRegion region;
};
ON_ROUTES(LateBytesInARegion, routes());

TEST_P(LateBytesInARegion, NoneLandsAfterDeregistration) { play_rounds(write_until_refused); }

}  // namespace
}  // namespace verbline::test
