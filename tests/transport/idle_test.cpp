#include <fstream>
#include <string>

#include "support/echo.hpp"
#include "support/system.hpp"

// Connections on which nothing happens for a while.

namespace verbline::test {
namespace {

TEST(KeepAlive, BusyPeerIsNeverDeclaredDead) {
  Pair pair(routes().back(), {.keep_alive = 2s});
  ASSERT_EQ(pair.to_server.transport(), Transport::tcp);
  const Exposed target(pair.server, routes().back(), 32 * mib);
  const Buffer data = pattern(32 * mib);
  const RemoteMemory memory = pair.to_server.import(target.grant.descriptor());
  pair.client.await(pair.to_server.write(memory, 0, Bytes(data).first(1)));
  pair.server.paused = true;
  auto write = pair.client.start(pair.to_server.write(memory, 0, data));
  pair.client.await(sleep_for(3500ms));
  pair.server.paused = false;
  EXPECT_EQ(write.outcome(), success);
  EXPECT_TRUE(same(target.bytes, data));
}

/// What this process has resident of shared memory.
std::size_t shared_bytes() {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word && word != "RssShmem:";) {
  }
  status >> kibibytes;
  return kibibytes * kib;
}

/// The link has had time to shrink.
void rest(Node& node) { node.await(sleep_for(2500ms)); }

Task<> send_all(Endpoint& peer, std::size_t size, Tag count) {
  for (Tag tag = 0; tag < count; ++tag) {
    const Buffer data = pattern(size, tag);
    co_await peer.tag_send(tag, data);
  }
}

Task<> receive_all(Worker& worker, std::size_t size, Tag count) {
  Buffer buffer(size);
  for (Tag tag = 0; tag < count; ++tag) {
    const TagInfo info = co_await worker.tag_recv(0, TagMask::any, buffer);
    EXPECT_EQ(info.tag, tag);
    EXPECT_TRUE(same(buffer, pattern(size, tag)));
  }
}

class IdleLinks : public PairTest {
 protected:
  /// Goes round both rings, and ends within a page of each.
  void use_heavily() {
    auto receiving = server.start(receive_all(server, 150, 3001));
    client.await(send_all(to_server, 150, 3001));
    receiving.get();
  }
};
ON_ROUTES(IdleLinks, routes());

TEST_P(IdleLinks, GiveTheirPagesBackAndWorkOn) {
  const std::size_t before = shared_bytes();
  use_heavily();
  if (route().transport == Transport::shm) {
    ASSERT_GT(shared_bytes(), before + (256 * kib));
    for (int round = 0; round < 10 && shared_bytes() > before + (128 * kib); ++round) {
      rest(client);
    }
    EXPECT_LE(shared_bytes(), before + (128 * kib));
  } else {
    rest(client);
  }
  use_heavily();
  EXPECT_TRUE(works());
}

TEST_P(IdleLinks, KeepWhatTheirPeerHasNotReadYet) {
  use_heavily();
  settle();
  server.paused = true;
  // They wrap round the end of the ring of payloads.
  auto sending = client.start(send_all(to_server, 2000, 60));
  rest(client);
  server.paused = false;
  server.await(receive_all(server, 2000, 60));
  sending.get();
}

}  // namespace
}  // namespace verbline::test
