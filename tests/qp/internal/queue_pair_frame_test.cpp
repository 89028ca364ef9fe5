#include <random>
#include <vector>

#include "qp/soft/frames.hpp"
#include "support/mock_peer.hpp"

// Frames that no queue pair sends, from its requester and from its responder.

namespace verbline::test {
namespace {

using detail::frame;
using detail::FrameHeader;
using detail::soft::RequestHead;
using EngineFrame = detail::soft::FrameType;

constexpr std::size_t margin = 4 * kib;
constexpr std::size_t keyed = 64 * kib;

Buffer request_of(Opcode opcode, std::size_t length, std::uint32_t key, std::size_t tail = 0) {
  const RequestHead head{.length = static_cast<std::uint32_t>(length),
                         .key = key,
                         .opcode = static_cast<std::uint8_t>(opcode)};
  Buffer payload = pattern(sizeof head + tail);
  std::ranges::copy(bytes_of(head), payload.begin());
  return payload;
}

FrameHeader status(EngineFrame type, std::uint64_t number, Status status) {
  return frame(type, number, 0, static_cast<std::uint8_t>(status));
}

/// Every test ends by checking the memory round the region.
class BadQueuePairFrames : public RouteTest {
 protected:
  void SetUp() override { reconnect(); }
  void TearDown() override {
    EXPECT_TRUE(is_blank(Bytes(bytes).first(margin)));
    EXPECT_TRUE(is_blank(Bytes(bytes).last(margin)));
  }

  void reconnect() {
    responder.reset();
    requester.reset();
    settle();
    queue_pair.reset();
    responder.emplace(options(), queue_pair);
    requester.emplace(options(), queue_pair.descriptor());
    requester->send(
        frame(EngineFrame::hello, detail::soft::identity(MockPeer::number, MockPeer::psn)));
    request(Opcode::write, 0);
    requester->take(EngineFrame::rnr_nak);
    requester->take(EngineFrame::resume);
    requester->send(frame(EngineFrame::restart));
  }

  void request(Opcode opcode, std::size_t length, std::size_t tail = 0) {
    requester->send(frame(EngineFrame::request, memory.remote().address),
                    request_of(opcode, length, memory.remote_key(), tail));
  }

  void expect_requester_dropped() {
    requester->await_hang_up();
    EXPECT_EQ(queue_pair.state(), QueuePairState::ready_to_send);
    reconnect();
  }

  /// Answers `work` with one frame, and expects the end of the link.
  void expect_dropped(const WorkRequest& work, FrameHeader answer, std::size_t size = 0) {
    auto pending = node.start(queue_pair.execute(work));
    responder->take(EngineFrame::request);
    responder->send(answer, pattern(size));
    responder->await_hang_up();
    const Outcome outcome = pending.outcome();
    ASSERT_TRUE(outcome.error);
    EXPECT_EQ(outcome.error->code(), Status::retries_exceeded) << outcome.message();
    EXPECT_TRUE(mentions(outcome.message(), "the peer cannot be reached: it "));
    reconnect();
  }

  static ContextOptions quiet() {
    ContextOptions settings = options();
    settings.log_level = LogLevel::error;
    return settings;
  }

  Node node{quiet()};
  Buffer bytes = blank(keyed + (2 * margin));
  ProtectionDomain domain{node};
  MemoryRegion memory =
      domain.register_memory(MutableBytes(bytes).subspan(margin, keyed),
                             MemoryAccess::local_write | MemoryAccess::remote_write |
                                 MemoryAccess::remote_read | MemoryAccess::remote_atomic);
  CompletionQueue completions{node};
  QueuePair queue_pair{domain,
                       {.send_completions = &completions, .receive_completions = &completions}};
  std::optional<MockPeer> responder;
  std::optional<MockPeer> requester;
};
ON_ROUTES(BadQueuePairFrames, routes());

TEST_P(BadQueuePairFrames, WellFormedRequestOfTheMockIsServed) {
  request(Opcode::write, small, small);
  EXPECT_EQ(requester->take(EngineFrame::ack).word, 1U);
  EXPECT_FALSE(is_blank(memory.bytes().first(small)));
}

TEST_P(BadQueuePairFrames, MalformedRequestEndsTheLinkAndChangesNothing) {
  const std::uint32_t key = memory.remote_key();
  for (const Buffer& payload :
       {Buffer(), Buffer(sizeof(RequestHead) - 1), request_of(Opcode::write, small, key, small + 1),
        request_of(Opcode::write, small, key, small - 1), request_of(Opcode::read, small, key, 1),
        request_of(Opcode::write, 16 * kib, key, 16 * kib), request_of(Opcode::fetch_add, 8, key),
        request_of(Opcode::compare_swap, 16, key, 16), request_of(Opcode::bind_window, 0, key),
        request_of(Opcode::receive, 0, key), request_of(Opcode::read, UINT32_MAX, key)}) {
    requester->send(frame(EngineFrame::request, memory.remote().address), payload);
    expect_requester_dropped();
  }
  EXPECT_TRUE(is_blank(bytes));
}

TEST_P(BadQueuePairFrames, FrameOutOfTurnEndsTheLink) {
  for (const EngineFrame type : {EngineFrame::hello, EngineFrame::restart, EngineFrame::ack}) {
    requester->send(frame(type));
    expect_requester_dropped();
  }
  requester->send(frame(EngineFrame::data), pattern(1));
  expect_requester_dropped();
  request(Opcode::write, 16 * kib);
  requester->send(frame(EngineFrame::data), pattern((16 * kib) + 1));
  expect_requester_dropped();
  request(Opcode::write, 16 * kib);
  request(Opcode::write, small, small);
  expect_requester_dropped();
  EXPECT_TRUE(is_blank(bytes));
}

TEST_P(BadQueuePairFrames, ProbeIsAnsweredWithCreditsOnceThereAreReceives) {
  const Buffer send = request_of(Opcode::send, keyed, 0);
  requester->send(frame(EngineFrame::probe, 2), send);
  EXPECT_EQ(requester->take(EngineFrame::rnr_nak).flags,
            static_cast<std::uint8_t>(Status::rnr_retries_exceeded));
  queue_pair.post(ReceiveWorkRequest(memory.local()));
  EXPECT_EQ(requester->take(EngineFrame::resume).word, 1U);
  requester->send(frame(EngineFrame::restart));
  queue_pair.post(ReceiveWorkRequest(memory.local()));
  requester->send(frame(EngineFrame::probe, 2), send);
  EXPECT_EQ(requester->take(EngineFrame::credit).word, 2U);
}

TEST_P(BadQueuePairFrames, MalformedProbeEndsTheLink) {
  const Buffer send = request_of(Opcode::send, small, 0);
  for (const auto& [wanted, payload] : std::vector<std::pair<std::uint64_t, Buffer>>{
           {0, send}, {UINT64_MAX, send}, {1, Buffer()}, {1, request_of(Opcode::read, small, 0)}}) {
    requester->send(frame(EngineFrame::probe, wanted), payload);
    expect_requester_dropped();
  }
}

TEST_P(BadQueuePairFrames, LongMessageWaitsForACreditAndItsBytesAreSentOnce) {
  auto send = node.start(queue_pair.execute(WorkRequest::send(memory.local(0, 4 * kib))));
  EXPECT_EQ(responder->take(EngineFrame::probe).word, 1U);
  responder->send(status(EngineFrame::rnr_nak, 0, Status::rnr_retries_exceeded));
  responder->send(frame(EngineFrame::resume, 1));
  EXPECT_EQ(responder->take(EngineFrame::request).size, sizeof(RequestHead) + (4 * kib));
  responder->send(frame(EngineFrame::ack, 1));
  responder->flush();
  EXPECT_EQ(send.outcome(), success);
}

TEST_P(BadQueuePairFrames, TooManyUnansweredReadsEndTheLink) {
  for (std::size_t count = 0; count <= detail::soft::max_fetches; ++count) {
    request(Opcode::read, small);
  }
  expect_requester_dropped();
}

TEST_P(BadQueuePairFrames, ReceiveOfAMessageThatWasCutOffIsNotLost) {
  queue_pair.post(ReceiveWorkRequest(memory.local(), 7));
  request(Opcode::send, 16 * kib);
  requester->send(frame(EngineFrame::ack));
  requester->await_hang_up();
  queue_pair.set_error();
  const Completion completion = node.await(completions.next());
  EXPECT_EQ(completion.id, 7U);
  EXPECT_EQ(completion.status, Status::flushed);
}

TEST_P(BadQueuePairFrames, AnswerThatFitsNoRequestFailsTheRequest) {
  const auto read = WorkRequest::read(memory.local(0, small), {0, 0});
  const auto write = WorkRequest::write(memory.local(0, small), {0, 0});
  expect_dropped(read, frame(EngineFrame::ack, 1));
  expect_dropped(read, frame(EngineFrame::result), small + 1);
  expect_dropped(read, frame(EngineFrame::result));
  expect_dropped(write, frame(EngineFrame::result), small);
  expect_dropped(write, frame(EngineFrame::ack, 1), 1);
  expect_dropped(write, frame(EngineFrame::resume));
  expect_dropped(write, frame(EngineFrame::credit, 1));
  expect_dropped(write, frame(EngineFrame::request));
  expect_dropped(write, status(EngineFrame::nak, 0, Status::success));
  expect_dropped(write, status(EngineFrame::rnr_nak, 0, Status::flushed));
  EXPECT_TRUE(is_blank(bytes));
}

TEST_P(BadQueuePairFrames, SeededRandomFramesEndEveryRequestOnce) {
  std::mt19937 random(1);
  const auto below = [&](std::size_t limit) { return random() % limit; };
  constexpr std::size_t posted = 6;
  for (int round = 0; round < effort(100, 5000); ++round) {
    for (std::size_t id = 0; id < posted; id += 3) {
      const LocalBuffer buffer = memory.local(0, below(2) == 0 ? small : keyed);
      queue_pair.post(WorkRequest::read(buffer, {0, 0}, {.id = id, .signalled = true}));
      queue_pair.post(WorkRequest::send(buffer, {.id = id + 1, .signalled = true}));
      queue_pair.post(ReceiveWorkRequest(buffer, id + 2));
    }
    for (int count = 0; count < 8; ++count) {
      const std::size_t length = below(2) == 0 ? 8 : below(2 * keyed);
      request(static_cast<Opcode>(below(8)), length, 8 * below(3));
      requester->send(frame(EngineFrame::data), pattern(below(16 * kib)));
      const auto type =
          static_cast<EngineFrame>(static_cast<std::size_t>(EngineFrame::ack) + below(5));
      responder->send(frame(type, below(3), 0, static_cast<std::uint8_t>(6 + below(5))),
                      pattern(type == EngineFrame::result ? small / (1 + below(2)) : 0));
      requester->flush();
      responder->flush();
      step(1);
    }
    queue_pair.set_error();
    std::vector<Completion> ended(2 * posted);
    ended.resize(completions.poll(ended));
    std::ranges::sort(ended, {}, &Completion::id);
    ASSERT_EQ(ended.size(), posted) << round;
    ASSERT_EQ(std::ranges::adjacent_find(ended, {}, &Completion::id), ended.end()) << round;
    reconnect();
  }
}

}  // namespace
}  // namespace verbline::test
