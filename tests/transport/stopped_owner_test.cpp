#include <atomic>
#include <thread>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/scenario.hpp"

// The owner of registered memory on shm helps to copy while it polls. Its peer must not depend on
// that help.

namespace verbline::test {
namespace {

constexpr std::size_t page_size = 4 * kib;
constexpr std::size_t page_count = 128;
constexpr std::size_t pool_size = 2 * page_count * page_size;

/// Every second page, where the owner's help is worth most.
std::vector<Piece> scattered(Bytes batch) {
  std::vector<Piece> pieces(page_count);
  for (std::size_t page = 0; page < page_count; ++page) {
    pieces[page] = {2 * page * page_size, batch.subspan(page * page_size, page_size)};
  }
  return pieces;
}

TEST(StoppedOwner, HoldsNoWriteUpAndWritesNoByteLate) {
  const Route route{
      .name = "shm", .transport = Transport::shm, .direct = true, .backing = Backing::registered};
  PeerProcess owner([&](Channel& test) {
    Node node(route.options());
    const Exposed pool(node, route, pool_size, Access::read | Access::write,
                       {.allow_messages = true});
    test.tell(pool.grant.descriptor());
    Endpoint peer = node.await(node.accept());
    node.polling(peer.until_closed());
  });
  Node writer(route.options());
  const Descriptor grant = owner.hear_descriptor();
  Endpoint peer = writer.await(writer.connect(grant));
  const RemoteMemory memory = peer.import(grant);
  writer.await(peer.read(memory, 0, MutableBytes()));

  Dice dice(test_seed());
  const Buffer early = pattern(page_count * page_size, 1);
  const Buffer last = pattern(pool_size, 2);
  const std::vector<Piece> pieces = scattered(early);
  for (int round = 0; round < effort(100, 5000); ++round) {
    std::atomic<bool> is_stopped = false;
    const std::jthread stopper([&, delay = std::chrono::microseconds(dice.below(2000))] {
      std::this_thread::sleep_for(delay);
      owner.stop();
      is_stopped = true;
    });
    for (int count = 0; count < 100'000 && !is_stopped; ++count) {
      writer.run(peer.write(memory, pieces));
    }
    ASSERT_TRUE(is_stopped);
    writer.run(peer.write(memory, 0, last));
    owner.resume();
    // The owner has run again once it has answered.
    writer.await(peer.tag_send(1, Bytes()));
    writer.await(peer.flush());
    Buffer found = blank(pool_size);
    writer.run(peer.read(memory, 0, found));
    ASSERT_TRUE(same(found, last)) << round;
  }
  writer.await(peer.close());
  owner.join();
}

}  // namespace
}  // namespace verbline::test
