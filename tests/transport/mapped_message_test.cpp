#include <sys/mman.h>

#include <deque>
#include <sstream>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// Long messages in allocated memory on shm, which the peer maps.

namespace verbline::test {
namespace {

class MappedMessages : public testing::Test, protected Pair {
 protected:
  MappedMessages() : Pair({.name = "shm", .transport = Transport::shm, .direct = true}) {}

  testing::AssertionResult moves(MutableBytes from, MutableBytes to) {
    fill_pattern(from, ++seed_);
    auto receive = server.start(server.tag_recv(1, to));
    client.await(to_server.tag_send(1, from));
    return same(to.first(receive.get().length), pattern(from.size(), seed_));
  }

  static std::size_t region_mappings() {
    std::istringstream maps(read_file("/proc/self/maps"));
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
      count += mentions(line, "/memfd:verbline-region") ? 1U : 0U;
    }
    return count;
  }

 private:
  std::uint64_t seed_ = 0;
};

constexpr std::size_t length = (100 * kib) + 3;

TEST_F(MappedMessages, TakeTheMappedPathFromAnyPlaceInTheirRegion) {
  const Region source = client.context().allocate(4 * mib);
  const Region target = server.context().allocate(4 * mib);
  Buffer ordinary = blank(4 * mib);
  std::uint64_t total = 0;
  for (const std::size_t size : {length, mib, (3 * mib) + 1}) {
    for (const MutableBytes to : {target.bytes(), MutableBytes(ordinary)}) {
      fill_blank(to);
      EXPECT_TRUE(moves(source.bytes().last(size), to.subspan(77)));
      EXPECT_TRUE(is_blank(to.first(77)));
      EXPECT_TRUE(is_blank(to.subspan(77 + size)));
      total += size;
    }
  }
  EXPECT_EQ(to_client.counters().mapped_bytes, total);
  EXPECT_EQ(to_client.counters().kernel_bytes, 0U);
}

TEST_F(MappedMessages, NeverUseTheMappingOfAFreedRegion) {
  for (int round = 0; round < 20; ++round) {
    void* address = nullptr;
    {
      const Region source = client.context().allocate(length);
      const Region target = server.context().allocate(length);
      ASSERT_TRUE(moves(source.bytes(), target.bytes()));
      address = source.bytes().data();
    }
    // Ordinary memory now takes the same addresses.
    if (round % 2 != 0) {
      ASSERT_EQ(::mmap(address, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                address);
      Buffer to = blank(length);
      EXPECT_TRUE(moves({static_cast<std::byte*>(address), length}, to));
      checked(::munmap(address, length), "munmap");
    }
  }
  EXPECT_EQ(to_client.counters().mapped_bytes, 20 * length);
  EXPECT_LE(region_mappings(), 2U);
}

TEST_F(MappedMessages, FromHundredsOfRegionsAtOnceAllArrive) {
  constexpr std::size_t count = 400;
  std::deque<Region> regions;
  for (std::size_t index = 0; index < count; ++index) {
    fill_pattern(regions.emplace_back(client.context().allocate(length)).bytes(), index);
  }
  Buffer to = blank(length);
  for (int round = 0; round < 6; ++round) {
    std::deque<Pending<void>> sends;
    for (const Region& region : regions) {
      sends.push_back(client.start(to_server.tag_send(1, region.bytes())));
    }
    for (std::size_t index = 0; index < count; ++index) {
      server.await(server.tag_recv(1, to));
      ASSERT_TRUE(same(to, regions[index].bytes()));
    }
    sends.back().get();
  }
  EXPECT_EQ(region_mappings(), count + 256);
  reconnect();
  settle();
  EXPECT_EQ(region_mappings(), count);
}

TEST_F(MappedMessages, AreNotReadOnceTheirSendIsCancelled) {
  const Region source = client.context().allocate(large);
  for (const int moment : moments) {
    fill_pattern(source.bytes(), 1);
    Buffer to = pattern(large, 1);
    auto receive = server.start(server.tag_recv(1, to));
    auto send = client.start(to_server.tag_send(1, source.bytes()));
    step(moment);
    send.destroy();
    fill_blank(source.bytes());
    settle();
    EXPECT_TRUE(same(to, pattern(large, 1))) << moment;
  }
}

TEST_F(MappedMessages, TooLongForTheCacheArriveWhole) {
  constexpr std::size_t size = (17 * mib) + 21;
  const Region source = client.context().allocate(size);
  const Region target = server.context().allocate(size + 100);
  fill_blank(target.bytes());
  EXPECT_TRUE(moves(source.bytes(), target.bytes().subspan(9)));
  EXPECT_TRUE(is_blank(target.bytes().first(9)));
  EXPECT_TRUE(is_blank(target.bytes().subspan(9 + size)));
}

/// Cancels a long send at a later moment in each round, and then sends an empty message.
void cancel_sends(const ContextOptions& options, Channel& test, int rounds) {
  Node node(options);
  Endpoint peer = node.await(node.connect(test.hear_descriptor()));
  const Region source = node.context().allocate(mib);
  fill_pattern(source.bytes());
  for (int round = 0; round < rounds; ++round) {
    node.polling(peer.tag_recv(2, MutableBytes()));
    auto send = node.start(peer.tag_send(1, source.bytes()));
    node.progress();
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(round % 20);
    while (std::chrono::steady_clock::now() < until) {
    }
    send.destroy();
    node.polling(peer.tag_send(1, Bytes()));
  }
  test.hear();
}

TEST(MappedMessageCancelledPartWay, NeverLeavesItsBytesToTheNextMessage) {
  const ContextOptions options{.transports = Transport::shm};
  const int rounds = effort(100, 5000);
  Node node(options);
  PeerThread sender([&](Channel& test) { cancel_sends(options, test, rounds); });
  sender.tell(node.address());
  Endpoint peer = node.await(node.accept());
  for (int round = 0; round < rounds; ++round) {
    Buffer buffer = blank(mib);
    node.polling(peer.tag_send(2, Bytes()));
    const Result<TagInfo> first = node.polling(as_result(peer.tag_recv(1, buffer)));
    if (first && first.value().length == 0) {
      EXPECT_TRUE(is_blank(buffer)) << round;
    } else {
      EXPECT_TRUE(first || first.code() == Errc::aborted);
      node.polling(peer.tag_recv(1, MutableBytes()));
    }
  }
  sender.tell();
  sender.join();
}

}  // namespace
}  // namespace verbline::test
