#include "transport/shm/ring.hpp"

#include <deque>

#include "support/fixture.hpp"
#include "support/scenario.hpp"
#include "util/copy.hpp"

namespace verbline::test {
namespace {

using detail::shm::Segment;

class Rings : public testing::Test {
 private:
  detail::Fd file_;
  Segment sending_ = Segment::create(file_);
  Segment receiving_ = Segment::open(file_);

 protected:
  detail::shm::RingWriter writer{sending_};
  detail::shm::RingReader reader{receiving_};
};

TEST_F(Rings, PretouchingLeavesUnreadPayloadsAlone) {
  Dice dice(test_seed());
  const auto any_size = [&] { return 300 + dice.below(detail::shm::max_frame - 299); };
  std::deque<Buffer> unread;
  for (std::uint64_t round = 0; round < 2000; ++round) {
    // The ring is always as full as it can be.
    for (std::size_t size = any_size(); writer.has_room(size); size = any_size()) {
      detail::copy_bytes(writer.space(size), unread.emplace_back(pattern(size, round)));
      writer.commit({.size = static_cast<std::uint32_t>(size)});
      writer.pretouch_data(any_size());
    }
    detail::FrameHeader header;
    ASSERT_TRUE(reader.peek(header));
    ASSERT_TRUE(same(reader.payload(header.size), unread.front())) << round;
    unread.pop_front();
    reader.advance(header.size);
    reader.release();
  }
}

TEST_F(Rings, PretouchedPagesCountUntilTheyAreTrimmed) {
  writer.pretouch_data(8 * kib);
  EXPECT_EQ(writer.growth(), 8 * kib);
  writer.trim();
  EXPECT_EQ(writer.growth(), 0U);
}

// Where `may_gain_by_streaming`, the stream is long enough for the writer to try streaming stores.
TEST(RingStreams, ArriveWholeAtOddSizes) {
  const ContextOptions options{.transports = Transport::shm};
  Node client(options);
  Node server(options);
  Ends ends = join(client, server);
  const Buffer data = pattern(64 * kib);
  Buffer received(32 * kib);
  for (std::size_t index = 0; index < 4000; ++index) {
    const Bytes sent = Bytes(data).subspan(index, (2 * kib) + (index * 997 % (30 * kib)));
    client.await(ends.near.tag_send(1, sent));
    ASSERT_EQ(server.await(server.tag_recv(1, received)).length, sent.size());
    ASSERT_TRUE(same(Bytes(received).first(sent.size()), sent)) << index;
  }
}

}  // namespace
}  // namespace verbline::test
