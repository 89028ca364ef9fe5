#include <array>
#include <vector>

#include "memory/bounds.hpp"
#include "qp/offloads.hpp"
#include "support/mock_peer.hpp"
#include "support/scenario.hpp"
#include "support/wire.hpp"

// Frames that no holder of an mkey's grant sends.

namespace verbline::test {
namespace {

using detail::AccessStatus;
using detail::FrameType;
using detail::Range;
using enum detail::FrameType;

/// The grant covers the middle of three runs of blocks. Every test ends by checking the other two.
class BadMkeyFrames : public OffloadTest {
 protected:
  static constexpr std::size_t granted = 64 * 512;
  static constexpr std::size_t in_memory = 64 * 520;

  void SetUp() override { reconnect(); }
  void TearDown() override {
    EXPECT_TRUE(is_blank(stored.part(0, in_memory)));
    EXPECT_TRUE(is_blank(stored.part(2 * in_memory, in_memory)));
  }

  void reconnect() {
    mock.emplace(options(), grant.descriptor());
    mock->send(import, id, mock->proof_for(grant.descriptor()));
    mock->take(imported);
    mock->send(FrameType::target, id);
  }

  AccessStatus status() { return static_cast<AccessStatus>(mock->take(rma_ack).word); }

  AccessStatus write(std::optional<Range> pending_rts, Range sent) {
    if (pending_rts) {
      mock->send(segment_header, 0, bytes_of(*pending_rts));
    }
    mock->send(put, sent.offset, pattern(sent.size), detail::flag::last);
    return status();
  }

  Memory stored{requester.domain, 3 * in_memory};
  Mkey mkey = mapped(stored.local(), {.signature = Signature{.memory = dif}});
  Grant grant = requester.node.grant(mkey, Access::read | Access::write,
                                     {.offset = granted, .size = granted});
  std::uint64_t id = detail::data_of(grant.descriptor()).grant_id;
  std::optional<MockPeer> mock;
};
ON_ROUTES(BadMkeyFrames, back_ends());

TEST_P(BadMkeyFrames, BytesThatAreNotOfTheirPieceAreRefused) {
  EXPECT_EQ(write(std::nullopt, {0, 512}), AccessStatus::refused_by_mkey);
  EXPECT_EQ(write(Range{0, 512}, {0, 1024}), AccessStatus::refused_by_mkey);
  EXPECT_EQ(write(Range{0, 1024}, {512, 512}), AccessStatus::refused_by_mkey);
  EXPECT_EQ(write(Range{0, granted + 512}, {0, 512}), AccessStatus::out_of_bounds);
  EXPECT_EQ(write(Range{512, UINT64_MAX}, {512, 512}), AccessStatus::out_of_bounds);
  EXPECT_TRUE(is_blank(stored.bytes));
  EXPECT_EQ(write(Range{512, 512}, {512, 512}), AccessStatus::allowed);
  EXPECT_TRUE(same(stored.part(in_memory + 520, 512), pattern(512)));
}

TEST_P(BadMkeyFrames, FrameOfTheWrongSizeEndsTheConnection) {
  for (const FrameType type : {validate, segment_header}) {
    mock->send(type, id, pattern(17));
    mock->await_hang_up();
    reconnect();
  }
  mock->send(validate, id + 1, raw(Range{0, 512}));
  EXPECT_EQ(status(), AccessStatus::revoked);
}

TEST_P(BadMkeyFrames, RandomFramesReachNothingButTheirGrant) {
  constexpr std::array<std::uint64_t, 9> words{
      0, 0, 512, 1024, 100, granted - 512, granted, std::uint64_t{0} - 512, UINT64_MAX};
  Dice dice(1);
  const auto range = [&] { return Range{words[dice.below(9)], words[dice.below(9)]}; };
  for (int count = 0; count < effort(3000, 100'000); ++count) {
    const std::array ranges{range(), range()};
    const auto flags = static_cast<std::uint8_t>(dice.word());
    const FrameType type =
        std::array{segment_header, put, put, read, validate, FrameType::target}[dice.below(6)];
    if (type == put) {
      mock->send(put, ranges[0].offset, pattern(words[dice.below(5)]), flags);
    } else {
      const std::size_t size =
          type == FrameType::target ? 0 : 1 + dice.below(type == segment_header ? 1 : 2);
      mock->send(type, id, bytes_of(std::span(ranges).first(size)), flags);
    }
    if (count % 50 == 49) {
      mock->send(ping);
      mock->take(pong);
    }
  }
  EXPECT_FALSE(is_blank(stored.bytes));
  EXPECT_GT(mock->bytes_got(), 0U);
}

}  // namespace
}  // namespace verbline::test
