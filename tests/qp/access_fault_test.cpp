#include <array>
#include <span>
#include <vector>

#include "qp/fixture.hpp"

// Requests whose keys, ranges or rights are wrong, on either side.

namespace verbline::test {
namespace {

/// Aligned words that do not lie wholly in `region`, whose size is no multiple of 8.
std::array<std::uint64_t, 5> words_outside(const MemoryRegion& region) {
  const std::uint64_t start = region.remote().address;
  const std::uint64_t last = start + (region.bytes().size() / 8 * 8);
  return {start - 8, last, last + 8, 0, ~std::uint64_t{7}};
}

class LocalFaults : public Conformance {
 protected:
  /// A request with `local` must fail on its own side alone, and leave `source` as it is.
  void expect_unusable(std::span<const Opcode> opcodes, BufferList local,
                       bool has_bad_key = false) {
    for_each(opcodes, [&](Opcode opcode) {
      expect_message(opcode);
      expect_fails(request(opcode, local),
                   has_bad_key ? bad_key_status(opcode) : Status::local_protection_error);
      if (opcode == Opcode::read && local.list().size() > 1 &&
          departs(Departure::list_checked_late)) {
        fill_pattern(source.bytes);
      }
      if (is_atomic(opcode)) {
        set_word(target.bytes, 0, word_at(blank(8)));  // It may have run.
      }
      expect_responder_unaware();
      EXPECT_TRUE(same(source.bytes, pattern(page)));
    });
  }
};
ON_ROUTES(LocalFaults, back_ends());

TEST_P(LocalFaults, BadKeyFailsTheRequesterAlone) {
  for (const Miskeyed& bad : requester.miskeyed(source)) {
    SCOPED_TRACE(bad.why);
    expect_unusable(remote_opcodes, bad.local, true);
  }
}

TEST_P(LocalFaults, ResultBufferNeedsLocalWrite) {
  const MemoryRegion constant =
      requester.domain.register_memory(source.bytes, MemoryAccess::remote_read);
  expect_unusable(fetches, constant.local(0, 8));
}

TEST_P(LocalFaults, BufferMustLieInItsRegion) {
  const MemoryRegion middle =
      requester.domain.register_memory(MutableBytes(source.bytes).subspan(64, 63), all_rights);
  for (const std::uint64_t address : words_outside(middle)) {
    SCOPED_TRACE(address);
    expect_unusable(remote_opcodes, LocalBuffer(address, 8, middle.local_key()));
  }
}

TEST_P(LocalFaults, OneBadEntryFailsTheWholeList) {
  const std::array list{source.local(0, 100), source.local(page - 1, 2), source.local(200, 100)};
  expect_unusable(transfers, list);
}

TEST_P(LocalFaults, UnregisteredMemoryNeedsTheInlineFlag) {
  expect_unusable(remote_opcodes, LocalBuffer::unregistered(source.part(0, 8)), true);
}

TEST_P(LocalFaults, AtomicTakesExactlyEightBytes) {
  for (const std::size_t size : {4U, 9U}) {
    for_each(atomics, [&](Opcode opcode) {
      expect_fails(request(opcode, source.local(0, size)), Status::local_length_error);
      expect_responder_unaware();
    });
  }
}

TEST_P(LocalFaults, MessageHasAtMostTwoGibibytes) {
  constexpr std::size_t part = 64 * mib;
  const Region untouched = requester.node.context().allocate(part + 1);
  const MemoryRegion keyed = requester.domain.register_memory(untouched, all_rights);
  std::vector list(32, keyed.local(0, part));
  list.back() = keyed.local();
  const auto check = [&](Opcode opcode) {
    expect_fails(request(opcode, list), Status::local_length_error);
    expect_responder_unaware();
  };
  for_each(transfers, check, {.max_buffers = 32});
}

TEST_P(LocalFaults, RequestsBeforeTheFaultSucceed) {
  const std::array list{
      WorkRequest::write(source.local(0, 8), target.remote(), {.id = 1, .signalled = true}),
      WorkRequest::write(source.local(8, 8), target.remote(8), {.id = 2}),
      WorkRequest::write(source.local(page, 8), target.remote(16), {.id = 3})};
  requester.qp.post(list);
  EXPECT_TRUE(requester.sent(1));
  EXPECT_TRUE(requester.sent(3, Status::local_protection_error));
  EXPECT_TRUE(target.holds_only(source.part(0, 16)));
}

using RemoteFaults = Conformance;
ON_ROUTES(RemoteFaults, back_ends());

TEST_P(RemoteFaults, BadKeyIsRefused) {
  for (const Miskeyed& bad : responder.miskeyed(target)) {
    SCOPED_TRACE(bad.why);
    for_each(accesses,
             [&](Opcode opcode) { expect_access_refused(opcode, source.local(0, 8), bad.remote); });
  }
}

TEST_P(RemoteFaults, RangeMustLieInTheRegion) {
  const MemoryRegion middle =
      responder.domain.register_memory(MutableBytes(target.bytes).subspan(64, 63), all_rights);
  for (const std::uint64_t address : words_outside(middle)) {
    SCOPED_TRACE(address);
    for_each(accesses, [&](Opcode opcode) {
      expect_access_refused(opcode, source.local(0, 8), {address, middle.remote_key()});
    });
  }
}

TEST_P(RemoteFaults, LongAccessThatEndsOneByteTooLateMovesNothing) {
  Memory near(requester.domain, large);
  const Memory far(responder.domain, large);
  fill_pattern(near.bytes);
  for_each(std::array{Opcode::write, Opcode::write_with_immediate, Opcode::read},
           [&](Opcode opcode) {
             expect_access_refused(opcode, near.local(), far.remote(1));
             EXPECT_TRUE(is_blank(far.bytes));
             EXPECT_TRUE(same(near.bytes, pattern(large)));
           });
}

TEST_P(RemoteFaults, RegionNeedsTheRightAndNoOther) {
  for_each(accesses, [&](Opcode opcode) {
    const Memory enough(responder.domain, 8, right_for(opcode) | MemoryAccess::local_write);
    expect_message(opcode);
    EXPECT_EQ(requester.run(make_request(opcode, source.local(0, 8), enough.remote())), success);
    renew();
    const MemoryRegion lacking =
        responder.domain.register_memory(target.bytes, without(all_rights, right_for(opcode)));
    expect_access_refused(opcode, source.local(0, 8), lacking.remote());
  });
}

TEST_P(RemoteFaults, WithBothKeysBadAWriteFailsLocallyAndAFetchRemotely) {
  const LocalBuffer local = requester.miskeyed(source).front().local;
  const RemoteAddress remote = responder.miskeyed(target).front().remote;
  for_each(accesses, [&](Opcode opcode) {
    if (is_fetch(opcode)) {
      expect_access_refused(opcode, local, remote);
    } else {
      expect_message(opcode);
      expect_fails(make_request(opcode, local, remote), bad_key_status(opcode));
      expect_responder_unaware();
    }
  });
}

TEST_P(RemoteFaults, QueuePairNeedsTheRightAndNoOther) {
  for (const Opcode opcode : accesses) {
    SCOPED_TRACE(opcode);
    renew({}, {.remote_access = right_for(opcode)});
    expect_message(opcode);
    EXPECT_EQ(requester.run(request(opcode)), success);

    renew({}, {.remote_access = without(remote_rights, right_for(opcode))});
    responder.post_receive(inbox.local(), 5);
    expect_fails(request(opcode), Status::remote_invalid_request);
    ASSERT_TRUE(responder.has_failed());
    EXPECT_TRUE(responder.received(5, Status::flushed));
    EXPECT_TRUE(responder.is_quiet());
    expect_untouched();
    EXPECT_TRUE(same(source.bytes, pattern(page)));
  }
}

TEST_P(RemoteFaults, SendsNeedNoRightOfTheQueuePair) {
  renew({.remote_access = MemoryAccess::none}, {.remote_access = MemoryAccess::none});
  expect_works();
}

TEST_P(RemoteFaults, MisalignedAtomicIsInvalidWhateverItsKeys) {
  const LocalBuffer good = source.local(0, 8);
  const LocalBuffer bad = requester.miskeyed(source).front().local;
  const RemoteAddress stale = responder.miskeyed(target).front().remote;
  for (const Miskeyed& keys : {Miskeyed{"good keys", good, target.remote(1)},
                               Miskeyed{"good keys, half a word", good, target.remote(4)},
                               Miskeyed{"a bad remote key", good, stale + 1},
                               Miskeyed{"a bad local key", bad, target.remote(7)}}) {
    SCOPED_TRACE(keys.why);
    for_each(atomics, [&](Opcode opcode) {
      const WorkRequest misaligned = make_request(opcode, keys.local, keys.remote);
      if (departs(Departure::misaligned_atomic)) {
        expect_fails(misaligned, Status::local_operation_error);
        expect_responder_unaware();
      } else {
        expect_fails(misaligned, Status::remote_invalid_request);
        EXPECT_TRUE(responder.has_failed());
      }
      expect_untouched();
      EXPECT_TRUE(same(source.bytes, pattern(page)));
    });
  }
}

TEST_P(RemoteFaults, ResponderInErrorNeverAnswers) {
  const auto check = [&](Opcode opcode) {
    // A responder in error could bind no window.
    const WorkRequest unanswered = make_request(opcode, source.local(0, 8), target.remote());
    responder.qp.set_error();
    const auto start = std::chrono::steady_clock::now();
    expect_fails(unanswered, Status::retries_exceeded);
    EXPECT_GE(std::chrono::steady_clock::now() - start, soon);
    EXPECT_EQ(responder.qp.state(), QueuePairState::error);
    EXPECT_TRUE(responder.is_quiet());
    expect_untouched();
    EXPECT_TRUE(same(source.bytes, pattern(page)));
  };
  for_each(remote_opcodes, check, {.retry_timeout = soon});
}

TEST_P(RemoteFaults, ZeroLengthChecksNeitherAddressNorKey) {
  const RemoteAddress nowhere(3, responder.miskeyed(target).back().remote.key);
  for (const BufferList& nothing : {BufferList(), BufferList(source.local(0, 0))}) {
    for_each(transfers, [&](Opcode opcode) {
      const WorkRequest empty =
          is_send(opcode) ? request(opcode, nothing) : make_request(opcode, nothing, nowhere);
      responder.post_receive({}, 5);
      EXPECT_EQ(requester.start(empty).get(), success_of(empty, requester.qp.number()));
      if (is_message(opcode)) {
        EXPECT_EQ(responder.next_receive(), arrival_of(empty, 5, responder.qp.number()));
      }
      EXPECT_EQ(requester.qp.state(), QueuePairState::ready_to_send);
      expect_responder_unaware();
    });
  }
}

TEST_P(RemoteFaults, RefusalFlushesTheRespondersOwnRequests) {
  responder.post_receive(inbox.local(), 1);
  responder.qp.post(WorkRequest::send(target.local(), {.id = 2}));  // It waits for a receive.
  expect_fails(WorkRequest::write(source.local(), target.remote(1)), Status::remote_access_error);
  EXPECT_TRUE(responder.received(1, Status::flushed));
  EXPECT_TRUE(responder.sent(2, Status::flushed));
}

TEST_P(RemoteFaults, AwaitedRequestThrowsItsStatusAndCompletesOnNoQueue) {
  for_each(accesses, [&](Opcode opcode) {
    expect_message(opcode);
    const Outcome outcome =
        requester.run(make_request(opcode, source.local(0, 8), target.remote(page)));
    EXPECT_EQ(outcome, Status::remote_access_error);
    EXPECT_TRUE(mentions(outcome.message(), to_string(opcode)));
    EXPECT_EQ(requester.qp.state(), QueuePairState::error);
    EXPECT_TRUE(requester.is_quiet());
  });
}

}  // namespace
}  // namespace verbline::test
