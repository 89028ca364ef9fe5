#include <algorithm>
#include <array>

#include "qp/offloads.hpp"
#include "support/offload_model.hpp"

// What surrounds the bytes of a signature: errors, their query, and pipelining.

namespace verbline::test {
namespace {

using Kind = SignatureError::Kind;

class Signatures : public OffloadTest {
 protected:
  Signatures() {
    const model::Recipe recipe{.signature = Signature{.memory = dif}};
    std::ranges::copy(model::to_memory(recipe, data, 0).bytes, stored.bytes.begin());
  }

  void damage(std::size_t block, std::size_t byte = 0) {
    stored.bytes[(block * 520) + byte] ^= std::byte{1};
  }

  /// Posts the blocks, and behind them a fenced send with the id 2 that says that all is well.
  void post_blocks_and_answer() {
    responder.post_receive(inbox.local(), receive_id);
    const std::array list{
        WorkRequest::write(mkey.local(0, data.size()), target.remote(),
                           {.id = 1, .signalled = true}),
        WorkRequest::send(source.local(0, 8), {.id = 2, .signalled = true, .fence = true})};
    requester.qp.post(list);
  }

  void stop_at_an_error() {
    renew({.offloads = true, .signature_pipelining = true});
    damage(2);
    post_blocks_and_answer();
    ASSERT_TRUE(requester.reports(AsyncEvent::Kind::send_queue_drained));
    ASSERT_EQ(requester.qp.state(), QueuePairState::send_queue_drained);
    ASSERT_TRUE(requester.sent(1));
  }

  Buffer data = pattern(4 * 512);
  Memory stored{requester.domain, 4 * 520};
  Mkey mkey = mapped(stored.local(), {.signature = Signature{.memory = dif}});
};
ON_ROUTES(Signatures, back_ends());

TEST_P(Signatures, MismatchFailsNothingAndIsReportedOnce) {
  EXPECT_TRUE(same(wire_of(mkey), data));
  EXPECT_EQ(mkey.take_error(), std::nullopt);
  damage(2, 519);
  damage(3);
  EXPECT_EQ(wire_of(mkey).size(), data.size());
  EXPECT_EQ(mkey.take_error(), (SignatureError{.kind = Kind::ref_tag,
                                               .expected = 102,
                                               .actual = 103,
                                               .block = 2,
                                               .offset = (3 * 520) - 1}));
  EXPECT_EQ(mkey.take_error(), std::nullopt);
  expect_works();
}

TEST_P(Signatures, NoSecondErrorIsRecordedUntilItIsConfiguredAgain) {
  damage(0);
  wire_of(mkey);
  ASSERT_TRUE(mkey.take_error());
  wire_of(mkey);
  EXPECT_EQ(mkey.take_error(), std::nullopt);
  ASSERT_EQ(configure(mkey, {}), success);
  wire_of(mkey);
  EXPECT_EQ(mkey.take_error().value().kind, Kind::guard);
}

TEST_P(Signatures, ErrorOutlastsAnInvalidation) {
  damage(1, 514);
  wire_of(mkey);
  ASSERT_EQ(requester.run(WorkRequest::local_invalidate(mkey.key())), success);
  EXPECT_EQ(to_string(mkey.take_error().value()),
            "block 1 has the application tag 0x1334, and should have 0x1234");
}

TEST_P(Signatures, TagsCountFromTheMkeyAndErrorsFromTheTransfer) {
  damage(3);
  Buffer wire = blank(1024);
  ASSERT_EQ(transfer(Role::send_source, mkey, 1024, wire), success);
  EXPECT_EQ(mkey.take_error().value().block, 1U);
}

TEST_P(Signatures, RefusalOfAMisalignedTransferSaysWhy) {
  Buffer wire = blank(512);
  const Outcome outcome = transfer(Role::write_source, mkey, 16, wire);
  EXPECT_EQ(outcome, Status::local_protection_error);
  EXPECT_TRUE(mentions(outcome.message(), "starts inside a block"));
}

TEST_P(Signatures, ShortMessageFillsOnlyItsBlocksOfALongReceive) {
  fill_blank(stored.bytes);
  auto receive = requester.start_receive(mkey.local(0, data.size()));
  std::ranges::copy(data, target.bytes.begin());
  ASSERT_EQ(responder.run(WorkRequest::send(target.local(0, 600))), success);
  EXPECT_EQ(receive.get().length, 600U);
  EXPECT_TRUE(stored.holds_only(
      model::to_memory({.signature = Signature{.memory = dif}}, Bytes(data).first(600), 0).bytes));
}

TEST_P(Signatures, SendThatWaitsForItsReceiveArrivesWhole) {
  Memory near(requester.domain, large);
  fill_pattern(near.bytes);
  const Signature signature{.wire = dif};
  mkey = mapped(near.local(), {.signature = signature});
  const Memory far(responder.domain, mkey.size());
  auto send = requester.start(WorkRequest::send(mkey.local(0, far.bytes.size())));
  EXPECT_TRUE(send.waits());
  responder.post_receive(far.local(), 1);
  ASSERT_EQ(send.outcome(), success);
  ASSERT_TRUE(responder.received(1));
  EXPECT_TRUE(same(
      far.bytes, model::to_wire({.signature = signature}, near.bytes, 0, far.bytes.size()).bytes));
}

TEST_P(Signatures, WithoutPipeliningAnErrorStopsNothing) {
  damage(2);
  post_blocks_and_answer();
  EXPECT_TRUE(requester.sent(1));
  EXPECT_TRUE(requester.sent(2));
  EXPECT_TRUE(requester.is_quiet());
}

TEST_P(Signatures, PipeliningRunsOnWhileTheBlocksAreGood) {
  renew({.offloads = true, .signature_pipelining = true});
  post_blocks_and_answer();
  EXPECT_TRUE(requester.sent(1));
  EXPECT_TRUE(requester.sent(2));
  EXPECT_TRUE(requester.is_quiet());
  EXPECT_TRUE(says(OUTCOME(requester.qp.cancel_posted(2)), Errc::invalid_argument, "drained"));
  EXPECT_TRUE(says(OUTCOME(requester.qp.resume()), Errc::invalid_argument, "drained"));
}

TEST_P(Signatures, CancelledRequestsCompleteAndDoNothing) {
  ASSERT_NO_FATAL_FAILURE(stop_at_an_error());
  EXPECT_EQ(mkey.take_error().value().block, 2U);
  requester.qp.post(WorkRequest::local_invalidate(mkey.key(), {.id = 2, .signalled = true}));
  requester.qp.post(WorkRequest::send(source.local(0, 3), {.id = 3, .signalled = true}));
  EXPECT_TRUE(responder.has_no_completion());
  EXPECT_EQ(requester.qp.cancel_posted(9), 0U);
  EXPECT_EQ(requester.qp.cancel_posted(2), 2U);
  requester.qp.resume();
  for (const Opcode opcode : {Opcode::send, Opcode::local_invalidate}) {
    const Completion completion = requester.next_send();
    EXPECT_EQ(completion.status, Status::success);
    EXPECT_EQ(completion.opcode, opcode);
  }
  EXPECT_TRUE(requester.sent(3));
  EXPECT_EQ(responder.next_receive().length, 3U);
  EXPECT_EQ(mkey.size(), data.size());
  expect_works();
}

TEST_P(Signatures, CancelledConfigurationLeavesNoTraceInALaterOne) {
  ASSERT_NO_FATAL_FAILURE(stop_at_an_error());
  const MkeyConfig plain{.reset_signature = true};
  const MkeyConfig rights{.access = mkey_rights};
  requester.qp.post(WorkRequest::configure_mkey(mkey.key(), plain, {.id = 7}));
  auto later = requester.start(WorkRequest::configure_mkey(mkey.key(), rights));
  EXPECT_EQ(requester.qp.cancel_posted(7), 1U);
  requester.qp.resume();
  ASSERT_EQ(later.outcome(), success);
  EXPECT_EQ(mkey.size(), data.size());
}

TEST_P(Signatures, DrainedQueuePairServesItsPeerAndCanGoOn) {
  ASSERT_NO_FATAL_FAILURE(stop_at_an_error());
  EXPECT_EQ(responder.run(WorkRequest::read(target.local(), source.remote())), success);
  EXPECT_TRUE(requester.has_no_completion());
  requester.qp.resume();
  EXPECT_TRUE(requester.sent(2));
  EXPECT_EQ(responder.next_receive().length, 8U);
}

TEST_P(Signatures, DrainedQueuePairFlushesInError) {
  ASSERT_NO_FATAL_FAILURE(stop_at_an_error());
  requester.qp.set_error();
  EXPECT_TRUE(requester.sent(2, Status::flushed));
  EXPECT_EQ(requester.qp.state(), QueuePairState::error);
}

TEST_P(Signatures, PipeliningStopsAfterAReadToo) {
  renew({.offloads = true, .signature_pipelining = true});
  ASSERT_EQ(configure(mkey, {.reset_signature = true}), success);
  ASSERT_EQ(configure(mkey, {.signature = Signature{.wire = dif}}), success);
  const std::array list{
      WorkRequest::read(mkey.local(0, 520), target.remote()),
      WorkRequest::write(source.local(), inbox.remote(), {.id = 2, .fence = true})};
  requester.qp.post(list);
  EXPECT_TRUE(requester.reports(AsyncEvent::Kind::send_queue_drained));
  EXPECT_EQ(requester.qp.cancel_posted(2), 1U);
  requester.qp.resume();
  EXPECT_EQ(requester.run(WorkRequest::write({}, target.remote())), success);
  expect_untouched();
}

}  // namespace
}  // namespace verbline::test
