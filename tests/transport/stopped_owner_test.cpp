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
template <class PieceType>
std::vector<PieceType> scattered(MutableBytes batch) {
  std::vector<PieceType> pieces(page_count);
  for (std::size_t page = 0; page < page_count; ++page) {
    pieces[page] = {2 * page * page_size, batch.subspan(page * page_size, page_size)};
  }
  return pieces;
}

class StoppedOwner : public testing::Test {
 protected:
  StoppedOwner() { node.await(peer.read(memory, 0, MutableBytes())); }
  void TearDown() override {
    node.await(peer.close());
    owner_.join();
  }

  /// Runs `access`, and repeats it until the owner has been stopped at a random moment.
  template <class MakeAccess>
  void repeat_until_stopped(const MakeAccess& access) {
    std::atomic<bool> is_stopped = false;
    const std::jthread stopper([&, delay = std::chrono::microseconds(dice_.below(2000))] {
      std::this_thread::sleep_for(delay);
      owner_.stop();
      is_stopped = true;
    });
    int count = 0;
    do {
      node.run(access());
    } while (++count < 100'000 && !is_stopped);
    EXPECT_TRUE(is_stopped);
  }

  void let_owner_run() {
    owner_.resume();
    // The owner has run again once it has answered.
    node.await(peer.tag_send(1, Bytes()));
    node.await(peer.flush());
  }

 private:
  Route route_{
      .name = "shm", .transport = Transport::shm, .direct = true, .backing = Backing::registered};
  PeerProcess owner_{[this](Channel& test) {
    Node owner(route_.options());
    const Exposed pool(owner, route_, pool_size, Access::read | Access::write,
                       {.allow_messages = true});
    test.tell(pool.grant.descriptor());
    Endpoint initiator = owner.await(owner.accept());
    owner.polling(initiator.until_closed());
  }};
  Descriptor grant_ = owner_.hear_descriptor();
  Dice dice_{test_seed()};

 protected:
  Node node{route_.options()};
  Endpoint peer = node.await(node.connect(grant_));
  RemoteMemory memory = peer.import(grant_);
  Buffer batch = pattern(page_count * page_size, 1);
};

TEST_F(StoppedOwner, HoldsNoWriteUpAndWritesNoByteLate) {
  const Buffer last = pattern(pool_size, 2);
  const std::vector<Piece> pieces = scattered<Piece>(batch);
  for (int round = 0; round < effort(100, 5000); ++round) {
    repeat_until_stopped([&] { return peer.write(memory, pieces); });
    node.run(peer.write(memory, 0, last));
    let_owner_run();
    Buffer found = blank(pool_size);
    node.run(peer.read(memory, 0, found));
    ASSERT_TRUE(same(found, last)) << round;
  }
}

TEST_F(StoppedOwner, HoldsNoReadUpAndFillsNoBufferLate) {
  const Buffer expected = batch;
  node.run(peer.write(memory, scattered<Piece>(batch)));
  const std::vector<MutablePiece> pieces = scattered<MutablePiece>(batch);
  for (int round = 0; round < effort(100, 5000); ++round) {
    repeat_until_stopped([&] {
      fill_blank(batch);
      return peer.read(memory, pieces);
    });
    EXPECT_TRUE(same(batch, expected)) << round;
    fill_blank(batch);
    let_owner_run();
    ASSERT_TRUE(is_blank(batch)) << round;
  }
}

}  // namespace
}  // namespace verbline::test
