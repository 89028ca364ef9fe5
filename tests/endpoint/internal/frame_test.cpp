#include <random>
#include <vector>

#include "memory/bounds.hpp"
#include "support/mock_peer.hpp"
#include "support/wire.hpp"

// Frames that no Verbline sends, after a good handshake.

namespace verbline::test {
namespace {

using detail::AccessStatus;
using detail::FrameType;
using detail::Range;
using enum detail::FrameType;

constexpr std::size_t guard = 4 * kib;
constexpr std::size_t granted = 64 * kib;
constexpr Access read_write = Access::read | Access::write;

/// Every test ends by checking the memory round the grant, and a peer that was there all along.
class BadFrames : public RouteTest, protected Pair {
 protected:
  BadFrames() : Pair(route()) {}

  void SetUp() override { connect(server.address()); }
  void TearDown() override {
    EXPECT_TRUE(is_blank(exposed.bytes.first(guard)));
    EXPECT_TRUE(is_blank(exposed.bytes.last(guard)));
    EXPECT_TRUE(works());
  }

  void connect(const Descriptor& descriptor) {
    mock.emplace(options(), descriptor);
    to_mock = server.await(server.accept());
  }

  void open(const Descriptor& descriptor) {
    mock->send(import, detail::data_of(descriptor).grant_id, mock->proof_for(descriptor));
    mock->take(imported);
  }

  AccessStatus status() { return static_cast<AccessStatus>(mock->take(rma_ack).word); }

  AccessStatus write(std::uint64_t grant_id, std::uint64_t offset, std::size_t size = small) {
    mock->send(target, grant_id);
    mock->send(put, offset, pattern(size), detail::flag::last);
    return status();
  }

  /// Checks why the connection ends, and makes a new one.
  testing::AssertionResult is_dropped(std::string_view why) {
    mock->await_hang_up();
    const Outcome outcome = server.outcome(to_mock.until_closed());
    connect(server.address());
    return says(outcome, Errc::protocol_error, why);
  }

  void expect_grant_closed() {
    EXPECT_EQ(write(id, 0), AccessStatus::revoked);
    mock->send(notice, id, raw(detail::NoticeBody{.value = 1, .length = small}));
    EXPECT_EQ(status(), AccessStatus::revoked);
    mock->send(read, id, raw(Range{.offset = 0, .size = small}));
    EXPECT_EQ(status(), AccessStatus::revoked);
    EXPECT_EQ(mock->bytes_got(), 0U);
    EXPECT_FALSE(exposed.grant.try_next_notice());
    EXPECT_TRUE(is_blank(exposed.bytes));
  }

  Exposed exposed{
      server, route(), granted + (2 * guard), read_write, {.offset = guard, .size = granted}};
  Descriptor grant = exposed.grant.descriptor();
  std::uint64_t id = detail::data_of(grant).grant_id;
  std::optional<MockPeer> mock;
  Endpoint to_mock;
};
ON_ROUTES(BadFrames, memory_routes());

TEST_P(BadFrames, GoodFramesOfTheMockAreServed) {
  open(grant);
  EXPECT_EQ(write(id, granted - small), AccessStatus::allowed);
  EXPECT_TRUE(same(exposed.bytes.subspan(guard + granted - small, small), pattern(small)));
  mock->send(notice, id, raw(detail::NoticeBody{.value = 7, .length = small}));
  EXPECT_EQ(status(), AccessStatus::allowed);
  mock->send(read, id, raw(Range{.offset = granted - small, .size = small}));
  EXPECT_EQ(mock->take(read_response).size, small);
  EXPECT_EQ(server.await(exposed.grant.next_notice()).value, 7U);
}

TEST_P(BadFrames, UnknownTypeEndsTheConnection) {
  for (const int type : {0, 200, 255}) {
    mock->send(static_cast<FrameType>(type));
    EXPECT_TRUE(is_dropped("unknown type")) << type;
  }
}

TEST_P(BadFrames, WrongSizeEndsTheConnection) {
  for (const FrameType type :
       {rts,     cts,    put_assist, ats,      cancel,     credit, credit_request,
        reclaim, refund, import,     imported, target,     read,   rma_ack,
        notice,  ping,   pong,       fin,      stream_end, pause,  closing}) {
    mock->send(type, 0, pattern(1));
    EXPECT_TRUE(is_dropped(" 1 bytes")) << static_cast<int>(type);
    mock->send(type, 0, pattern(16 * kib));
    EXPECT_TRUE(is_dropped(" 16384 bytes")) << static_cast<int>(type);
  }
}

TEST_P(BadFrames, ActiveMessageWhoseSizesDisagreeEndsTheConnection) {
  mock->send(active, detail::ActiveWord(1, 9).word(), pattern(8));
  EXPECT_TRUE(is_dropped("its header"));
  const std::uint64_t too_long = detail::ActiveWord(1, max_am_header + 1).word();
  mock->send(active, too_long, pattern(max_am_header + 1));
  EXPECT_TRUE(is_dropped("its header"));
  mock->send(am_rts, too_long, pattern(sizeof(detail::Rts) + max_am_header + 1));
  EXPECT_TRUE(is_dropped("its header"));
  mock->send(active, 1, pattern(16 * kib));
  EXPECT_TRUE(is_dropped("16384 bytes"));
  mock->send(am_rts, 1, pattern(sizeof(detail::Rts) - 1));
  EXPECT_TRUE(is_dropped("its header"));
}

TEST_P(BadFrames, PayloadWhoseNameIsGivenToAnotherMessageIsNotFetched) {
  const detail::Rts body{.id = 1, .length = small, .source = {}};
  mock->send(am_rts, 1, bytes_of(body));
  mock->flush();
  ActiveMessage message = server.await(server.am_recv(1));
  mock->send(cancel, 1);
  mock->send(rts, 5, bytes_of(body));
  mock->flush();
  server.await(server.tag_probe(5));
  Buffer buffer(small);
  EXPECT_EQ(server.outcome(message.fetch(buffer)), Errc::aborted);
}

TEST_P(BadFrames, BytesAfterTheEndOfAStreamEndTheConnection) {
  mock->send(stream_end);
  mock->send(stream, 0, pattern(1));
  EXPECT_TRUE(is_dropped("stream"));
}

TEST(HalfAFrame, OfAStreamCountsAgainstTheBudgetOnceItOutlastsItsReceive) {
  const ContextOptions options{.transports = Transport::tcp};
  Node server(options);
  MockPeer mock(options, server.address());
  Endpoint peer = server.await(server.accept());
  Buffer buffer(kib);
  auto receive = server.start(peer.stream_recv_exactly(buffer));
  mock.send_start(detail::frame(stream, 0, 256 * kib), pattern(2 * kib));
  EXPECT_EQ(receive.outcome(), success);
  EXPECT_GE(server.unmatched_bytes(), 255 * kib);
  peer.abort();
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(BadFrames, OverspentCreditEndsTheConnection) {
  mock->send(refund, mock->credit() + 1);
  EXPECT_TRUE(is_dropped("credit"));
  const Buffer message = pattern(16 * kib);
  // No receive takes these, so the credit ends within the budget.
  for (std::size_t spent = 0; spent <= WorkerOptions().unmatched_budget; spent += message.size()) {
    mock->send(eager, 1, message);
  }
  EXPECT_TRUE(is_dropped("credit"));
}

TEST_P(BadFrames, MessageOnAGrantThatAllowsNoneEndsTheConnection) {
  const detail::Rts body{.id = 1, .length = large, .source = {}};
  for (const FrameType type : {eager, rts, active, am_rts, stream}) {
    Buffer buffer = blank(large);
    auto receive = server.start(server.tag_recv(1, buffer));
    connect(grant);
    mock->send(type, 1, bytes_of(body));
    EXPECT_TRUE(is_dropped("does not allow"));
    EXPECT_TRUE(receive.waits());
    EXPECT_TRUE(is_blank(buffer));
  }
}

TEST_P(BadFrames, GrantThatWasNotImportedIsClosed) {
  mock->send(put, 0, pattern(small), detail::flag::last);
  EXPECT_EQ(status(), AccessStatus::revoked);
  expect_grant_closed();
}

TEST_P(BadFrames, WrongImportProofOpensNothing) {
  const detail::Digest of_another_connection = mock->proof_for(grant);
  connect(server.address());
  for (const detail::Digest& proof :
       {detail::Digest{}, of_another_connection, mock->proof_for(server.address())}) {
    mock->send(import, id, proof);
    EXPECT_EQ(status(), AccessStatus::revoked);
    expect_grant_closed();
  }
}

TEST_P(BadFrames, RangeThatLeavesTheGrantOrWrapsIsRefused) {
  open(grant);
  for (const Range range :
       {Range{.offset = granted, .size = 1}, Range{.offset = granted - 1, .size = 2},
        Range{.offset = granted - kib, .size = 16 * kib}, Range{.offset = UINT64_MAX, .size = 2},
        Range{.offset = 0 - guard, .size = guard + 1}}) {
    EXPECT_EQ(write(id, range.offset, range.size), AccessStatus::out_of_bounds) << range.offset;
    mock->send(read, id, raw(std::array{Range{.offset = 0, .size = 1}, range}));
    EXPECT_EQ(status(), AccessStatus::out_of_bounds) << range.offset;
  }
  mock->send(read, id, raw(Range{.offset = 1, .size = UINT64_MAX}));
  EXPECT_EQ(status(), AccessStatus::out_of_bounds);
  EXPECT_EQ(mock->bytes_got(), 0U);
  EXPECT_TRUE(is_blank(exposed.bytes));
  EXPECT_EQ(write(id, 0), AccessStatus::allowed);
}

TEST_P(BadFrames, AnswerThatNobodyAskedForEndsTheConnection) {
  mock->send(rma_ack);
  EXPECT_TRUE(is_dropped("never made"));
  mock->send(imported, 0, raw(detail::Imported{}));
  EXPECT_TRUE(is_dropped("never made"));
  mock->send(read_response, 0, pattern(small));
  EXPECT_TRUE(is_dropped("no read asked for"));
  mock->send(pong, 1);
  EXPECT_TRUE(is_dropped("confirmed"));
  mock->send(rts, 1, raw(detail::Rts{.id = 1, .length = small, .source = {}}));
  Buffer buffer(small);
  auto receive = server.start(server.tag_recv(1, buffer));
  mock->send(data, 1, pattern(small + 1), detail::flag::first);
  EXPECT_TRUE(is_dropped("not asked for"));
}

TEST_P(BadFrames, RequestForCreditThatNoFrameNeedsEndsTheConnection) {
  for (const std::uint64_t minimum : {std::uint64_t{0}, detail::max_frame_cost + 1, UINT64_MAX}) {
    mock->send(credit_request, 0, raw(detail::CreditRequest{.minimum = minimum}));
    EXPECT_TRUE(is_dropped("credit for one frame"));
  }
}

TEST_P(BadFrames, FrameAfterTheEndIsNotServed) {
  open(grant);
  // shm may deliver the first frame alone, and after an `fin` alone nothing more would be read.
  mock->send(target, id);
  mock->send(fin);
  mock->send(put, 0, pattern(small), detail::flag::last);
  EXPECT_TRUE(is_dropped("after its last"));
  EXPECT_TRUE(is_blank(exposed.bytes));
}

TEST_P(BadFrames, RequestsPastAFullWindowEndTheConnection) {
  open(grant);
  // No link holds the answer to even one of these, so all stay unanswered.
  const std::vector ranges(detail::max_ranges_per_read - 1, Range{.offset = 0, .size = granted});
  for (std::size_t weight = 0; weight < 2 * detail::request_window; weight += ranges.size() + 1) {
    mock->send(read, id, bytes_of(ranges));
  }
  EXPECT_TRUE(is_dropped("window"));
}

TEST_P(BadFrames, RandomFramesReachNothingButTheirGrant) {
  const Exposed other(server, route(), small);
  const std::array<std::uint64_t, 9> words{
      0,           1,       small,
      granted - 1, granted, 0 - guard,
      UINT64_MAX,  id,      detail::data_of(other.grant.descriptor()).grant_id};
  std::mt19937_64 random(1);
  const auto word = [&] { return random() % 8 == 0 ? random() : words[random() % words.size()]; };
  // Mostly frames that a connection survives, so that the rest meet it in many states.
  const std::vector<std::pair<FrameType, std::size_t>> shapes{
      {put, 1},    {put, 600},  {read, 2},           {read, 4},   {target, 0},
      {notice, 2}, {eager, 9},  {ping, 0},           {import, 4}, {put_assist, 2},
      {cts, 0},    {cancel, 0}, {credit_request, 3}, {credit, 0}, {reclaim, 0},
      {active, 9}, {stream, 9}, {pause, 0},          {am_rts, 4}};
  int violations = 0;
  for (int round = 0; round < effort(40, 2000); ++round) {
    open(grant);
    mock->send(target, id);
    for (int count = 0; count < 40; ++count) {
      auto [type, size] = shapes[random() % shapes.size()];
      if (random() % 16 == 0) {
        type = static_cast<FrameType>(random() % 34);
        size = random() % 6;
      }
      std::vector<std::uint64_t> body(size);
      std::ranges::generate(body, word);
      const auto flags = static_cast<std::uint8_t>(random());
      mock->send(type, word(), bytes_of(body), flags);
    }
    mock->send(fin);
    mock->await_hang_up();
    const Outcome outcome = server.outcome(to_mock.until_closed());
    ASSERT_TRUE(is_one_of(outcome, {Errc::protocol_error, Errc::peer_lost, success})) << round;
    violations += outcome == Errc::protocol_error ? 1 : 0;
    connect(server.address());
  }
  EXPECT_GT(violations, 0);
  EXPECT_FALSE(is_blank(exposed.bytes));
  EXPECT_TRUE(is_blank(other.bytes));
}

}  // namespace
}  // namespace verbline::test
