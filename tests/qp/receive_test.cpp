#include <array>

#include "qp/fixture.hpp"

// Receives that are wrong, and receives that are missing.

namespace verbline::test {
namespace {

class ReceiveFaults : public Conformance {
 protected:
  /// Sends `data` into `buffers`, which must fail both sides and flush the next receive.
  void expect_both_fail(Opcode opcode, LocalBuffer data, BufferList buffers, Status sender,
                        Status receiver) {
    responder.post_receive(buffers, 1);
    responder.post_receive(inbox.local(), 2);
    expect_fails(request(opcode, data), of_sender(sender));
    EXPECT_TRUE(responder.received(1, of_receive(receiver)));
    EXPECT_TRUE(responder.received(2, Status::flushed));
    EXPECT_TRUE(responder.has_failed());
    expect_untouched();
  }

  void expect_unusable(BufferList buffers) {
    for_each(sends, [&](Opcode opcode) {
      expect_both_fail(opcode, source.local(0, 8), buffers, Status::remote_operation_error,
                       Status::local_protection_error);
    });
  }
};
ON_ROUTES(ReceiveFaults, back_ends());

TEST_P(ReceiveFaults, ReceiveThatIsTooSmallFailsBothSides) {
  for (const std::size_t room : {std::size_t{0}, std::size_t{99}, large - 1}) {
    SCOPED_TRACE(room);
    Memory data(requester.domain, room + 1);
    const Memory short_of_one(responder.domain, room + 1);
    fill_pattern(data.bytes);
    for_each(sends, [&](Opcode opcode) {
      expect_both_fail(opcode, data.local(), short_of_one.local(0, room),
                       Status::remote_invalid_request, Status::local_length_error);
      EXPECT_TRUE(is_blank(short_of_one.part(room, 1)));
    });
  }
}

TEST_P(ReceiveFaults, BadKeyFailsBothSides) {
  for (const Miskeyed& bad : responder.miskeyed(inbox)) {
    SCOPED_TRACE(bad.why);
    expect_unusable(bad.local);
  }
}

TEST_P(ReceiveFaults, BadRangeFailsBothSides) { expect_unusable(inbox.local(page - 7, 8)); }

TEST_P(ReceiveFaults, MemoryWithoutLocalWriteFailsBothSides) {
  const MemoryRegion constant = responder.domain.register_memory(inbox.bytes, MemoryAccess::none);
  expect_unusable(constant.local());
}

TEST_P(ReceiveFaults, AwaitedReceiveThrowsItsStatus) {
  auto receive = responder.start_receive(inbox.local(0, 7));
  EXPECT_EQ(requester.run(request(Opcode::send)), of_sender(Status::remote_invalid_request));
  EXPECT_EQ(receive.outcome(), of_receive(Status::local_length_error));
  EXPECT_TRUE(responder.has_no_completion());
}

using ReceiverNotReady = Conformance;
ON_ROUTES(ReceiverNotReady, back_ends());

TEST_P(ReceiverNotReady, FiniteRetriesFailTheRequesterAlone) {
  for (const std::uint8_t retries : std::array<std::uint8_t, 3>{0, 1, 6}) {
    SCOPED_TRACE(static_cast<int>(retries));
    const auto check = [&](Opcode opcode) {
      const WorkRequest message = request(opcode);
      const auto start = std::chrono::steady_clock::now();
      expect_fails(message, Status::rnr_retries_exceeded);
      EXPECT_GE(std::chrono::steady_clock::now() - start, retries * 1ms);
      responder.post_receive(inbox.local(), 1);
      expect_responder_unaware();
    };
    for_each(messages, check, {.rnr_retries = retries, .rnr_delay = 1ms});
  }
}

TEST_P(ReceiverNotReady, EmptyMessageNeedsAReceiveToo) {
  const auto check = [&](Opcode opcode) {
    expect_fails(request(opcode, BufferList()), Status::rnr_retries_exceeded);
    expect_responder_unaware();
  };
  for_each(messages, check, {.rnr_retries = 0});
}

TEST_P(ReceiverNotReady, NoRetryIsNeededWhenTheReceiveIsThere) {
  renew({.rnr_retries = 0}, {.rnr_retries = 0});
  expect_works();
}

TEST_P(ReceiverNotReady, ReceiveThatComesInTimeGetsTheMessage) {
  const auto check = [&](Opcode opcode) {
    auto sending = requester.start(request(opcode));
    EXPECT_TRUE(sending.waits());
    expect_message(opcode);
    EXPECT_EQ(sending.outcome(), success);
    EXPECT_TRUE(responder.received(receive_id));
  };
  for_each(messages, check, {.rnr_retries = 6, .rnr_delay = 500ms}, {.rnr_delay = 500ms});
}

TEST_P(ReceiverNotReady, SevenRetriesOutlastEveryTimeout) {
  const auto check = [&](Opcode opcode) {
    auto sending = requester.start(request(opcode));
    requester.node.await(sleep_for(3 * soon));
    EXPECT_TRUE(sending.waits());
    expect_responder_unaware();
    expect_message(opcode);
    EXPECT_EQ(sending.outcome(), success);
    EXPECT_TRUE(responder.received(receive_id));
    EXPECT_TRUE((is_send(opcode) ? inbox : target).holds_only(source.part(0, 8)));
  };
  for_each(messages, check,
           {.rnr_retries = 7,
            .rnr_delay = 100us,
            .retry_timeout =
                unless<std::chrono::milliseconds>(Departure::rnr_uses_up_retries, 1min, soon)});
}

TEST_P(ReceiverNotReady, ManyRequestsWaitBehindAndRunOnceInOrder) {
  constexpr std::size_t count = 80;
  const Memory old(requester.domain, 8 * count);
  Memory bulk(requester.domain, 100 * kib);
  const Memory sink(responder.domain, 100 * kib);
  fill_pattern(bulk.bytes);
  set_word(target.bytes, 0, 0);
  for (std::size_t at = 0; at < count; ++at) {
    const std::array list{WorkRequest::send(source.local(8 * at, 8)),
                          WorkRequest::write(bulk.local(), sink.remote()),
                          WorkRequest::fetch_add(old.local(8 * at, 8), target.remote(), 1,
                                                 {.id = at, .signalled = true})};
    requester.qp.post(list);
  }
  EXPECT_TRUE(requester.is_quiet());
  EXPECT_TRUE(is_blank(sink.bytes));
  for (std::size_t at = 0; at < count; ++at) {
    ASSERT_EQ(word_at(target.bytes), at);
    responder.post_receive(inbox.local(8 * at, 8), at);
    ASSERT_TRUE(responder.received(at));
    ASSERT_TRUE(requester.sent(at));
    ASSERT_EQ(word_at(old.bytes, 8 * at), at);
  }
  EXPECT_TRUE(inbox.holds_only(source.part(0, 8 * count)));
  EXPECT_TRUE(same(sink.bytes, bulk.bytes));
}

TEST_P(ReceiverNotReady, WaitingMessageHoldsUpNeitherTheOtherDirectionNorAnotherQueuePair) {
  const Memory bulk(requester.domain, 4 * large);
  auto stuck = requester.start(WorkRequest::send(bulk.local()));
  EXPECT_TRUE(stuck.waits());
  EXPECT_EQ(responder.run(WorkRequest::read(inbox.local(), source.remote())), success);
  EXPECT_TRUE(same(inbox.bytes, source.bytes));

  const QueuePair near = std::move(requester.qp);
  const QueuePair far = std::move(responder.qp);
  renew();
  expect_works();
  EXPECT_TRUE(stuck.waits());
}

TEST_P(ReceiverNotReady, WaitEndsWhenTheResponderGoesIntoError) {
  renew({.retry_timeout = unless(Departure::rnr_uses_up_retries, 900ms, soon)});
  auto sending = requester.start(request(Opcode::send));
  EXPECT_TRUE(sending.waits());
  responder.qp.set_error();
  EXPECT_EQ(sending.outcome(), Status::retries_exceeded);
}

}  // namespace
}  // namespace verbline::test
