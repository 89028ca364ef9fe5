#include <array>

#include "qp/fixture.hpp"

namespace verbline::test {
namespace {

class Ordering : public Conformance {
 protected:
  Ordering() { fill_pattern(near.bytes); }

  /// Long enough that a short request behind could overtake a transfer of them.
  Memory near{requester.domain, large};
  Memory far{responder.domain, large};
};
ON_ROUTES(Ordering, back_ends());

TEST_P(Ordering, RequestsOfEveryKindCompleteInPostingOrder) {
  window = requester.domain.create_window();
  const Memory copy(requester.domain, large);
  renew({.signal_all = true});
  responder.post_receive(inbox.local(), 1);
  const std::array list{
      WorkRequest::write(near.local(), far.remote(), {.id = 0}),
      WorkRequest::bind_window(window.key(1), source.local(), remote_rights, {.id = 1}),
      WorkRequest::read(copy.local(), far.remote(), {.id = 2}),
      WorkRequest::local_invalidate(window.key(1), {.id = 3}),
      WorkRequest::fetch_add(source.local(0, 8), target.remote(), 1, {.id = 4}),
      WorkRequest::send({}, {.id = 5}),
      WorkRequest::write({}, target.remote(), {.id = 6})};
  requester.qp.post(list);
  for (const WorkRequest& each : list) {
    EXPECT_EQ(requester.next_send(), success_of(each, requester.qp.number()));
  }
}

TEST_P(Ordering, ReceivesAreConsumedInOrderWhetherPostedOrAwaited) {
  responder.post_receive(far.local(), 1);
  auto second = responder.start_receive(inbox.local(0, 8));
  settle();
  responder.post_receive(inbox.local(8, 8), 3);
  const std::array list{WorkRequest::send(near.local()), WorkRequest::send(source.local(0, 8)),
                        WorkRequest::send(source.local(8, 8))};
  requester.qp.post(list);
  EXPECT_TRUE(responder.received(1));
  EXPECT_EQ(second.get().length, 8U);
  EXPECT_TRUE(responder.received(3));
  EXPECT_TRUE(same(far.bytes, near.bytes));
  EXPECT_TRUE(inbox.holds_only(source.part(0, 16)));
}

TEST_P(Ordering, AwaitedRequestKeepsItsPlaceAmongPostedOnes) {
  set_word(target.bytes, 0, 0);
  const auto add = [&](std::size_t at) {
    return WorkRequest::fetch_add(source.local(8 * at, 8), target.remote(), 1,
                                  {.id = at, .signalled = true});
  };
  requester.qp.post(WorkRequest::send({}));
  requester.qp.post(add(0));
  auto awaited = requester.start(add(1));
  EXPECT_TRUE(awaited.waits());
  requester.qp.post(add(2));
  responder.post_receive({}, 1);
  EXPECT_EQ(awaited.get().id, 1U);
  EXPECT_TRUE(requester.sent(0));
  EXPECT_TRUE(requester.sent(2));
  for (std::size_t at = 0; at < 3; ++at) {
    EXPECT_EQ(word_at(source.bytes, 8 * at), at);
  }
}

TEST_P(Ordering, CompletionImpliesThatEarlierUnsignalledRequestsFinished) {
  const Memory copy(requester.domain, large);
  for_each(all_opcodes, [&](Opcode opcode) {
    fill_blank(far.bytes);
    fill_pattern(near.bytes, static_cast<std::uint64_t>(opcode));
    expect_message(opcode);
    const std::array list{WorkRequest::write(near.local(), far.remote()),
                          WorkRequest::read(copy.local(), far.remote()),
                          request(opcode, {.id = 1, .signalled = true})};
    requester.qp.post(list);
    EXPECT_TRUE(requester.sent(1));
    EXPECT_TRUE(same(far.bytes, near.bytes));
    EXPECT_TRUE(same(copy.bytes, near.bytes));
  });
}

TEST_P(Ordering, ReceiveCompletionImpliesThatEarlierWritesAreInPlace) {
  for_each(messages, [&](Opcode opcode) {
    fill_blank(far.bytes);
    expect_message(opcode);
    const std::array list{WorkRequest::write(near.local(), far.remote()), request(opcode)};
    requester.qp.post(list);
    EXPECT_TRUE(responder.received(receive_id));
    EXPECT_TRUE(same(far.bytes, near.bytes));
  });
}

TEST_P(Ordering, ReadsAndAtomicsSeeEarlierWrites) {
  for_each(fetches, [&](Opcode opcode) {
    fill_blank(far.bytes);
    requester.qp.post(WorkRequest::write(near.local(), far.remote()));
    EXPECT_EQ(requester.run(make_request(opcode, source.local(0, 8), far.remote(large - 8))),
              success);
    EXPECT_EQ(word_at(source.bytes), word_at(near.bytes, large - 8));
  });
}

// On shm, a run of long requests changes between direct copies and frames.
TEST_P(Ordering, RunsOfLongWritesAndReadsKeepTheirOrder) {
  constexpr std::size_t size = 68 * kib;
  constexpr std::size_t count = 12;
  Memory out(requester.domain, count * size);
  const Memory back(requester.domain, count * size);
  const Memory there(responder.domain, count * size);
  renew({.signal_all = true});
  for (std::uint64_t round = 0; round < 5; ++round) {
    fill_pattern(out.bytes, round);
    for (std::size_t index = 0; index < count; ++index) {
      const std::size_t at = index * size;
      const std::array list{
          WorkRequest::write(out.local(at, size), there.remote(at), {.id = 3 * index}),
          WorkRequest::read(back.local(at, 8), there.remote(at), {.id = (3 * index) + 1}),
          WorkRequest::read(back.local(at + 8, size - 8), there.remote(at + 8),
                            {.id = (3 * index) + 2})};
      requester.qp.post(list);
    }
    for (std::uint64_t id = 0; id < 3 * count; ++id) {
      ASSERT_TRUE(requester.sent(id));
    }
    ASSERT_TRUE(same(back.bytes, out.bytes));
  }
}

TEST_P(Ordering, LaterWriteWins) {
  requester.qp.post(WorkRequest::write(near.local(), far.remote()));
  EXPECT_EQ(requester.run(WorkRequest::write(source.local(), far.remote(large - page))), success);
  EXPECT_TRUE(same(far.part(large - page, page), source.bytes));
}

TEST_P(Ordering, FencedRequestGathersWhatAnEarlierFetchBrought) {
  for_each(fetches, [&](Opcode opcode) {
    const std::size_t size = is_atomic(opcode) ? 8 : large;
    fill_blank(near.bytes);
    fill_pattern(far.bytes, 2);
    const std::uint64_t last = word_at(far.bytes, size - 8);
    const std::array list{make_request(opcode, near.local(0, size), far.remote()),
                          WorkRequest::write(near.local(size - 8, 8), target.remote(),
                                             {.id = 1, .signalled = true, .fence = true})};
    requester.qp.post(list);
    EXPECT_TRUE(requester.sent(1));
    EXPECT_EQ(word_at(target.bytes), last);
  });
}

TEST_P(Ordering, FencedWriteDoesNotChangeWhatAnEarlierReadReturns) {
  requester.qp.post(WorkRequest::read(near.local(), far.remote()));
  EXPECT_EQ(
      requester.run(WorkRequest::write(source.local(), far.remote(large - page), {.fence = true})),
      success);
  EXPECT_TRUE(is_blank(near.bytes));
  EXPECT_TRUE(far.holds_only(source.bytes, large - page));
}

TEST_P(Ordering, UnfencedWriteLeavesAReadWithOldOrNewBytesAndNoOthers) {
  requester.qp.post(WorkRequest::read(near.local(), far.remote()));
  EXPECT_EQ(requester.run(WorkRequest::write(source.local(0, 1), far.remote(large - 1))), success);
  EXPECT_TRUE(is_blank(near.part(0, large - 1)));
  EXPECT_TRUE(is_blank(near.part(large - 1, 1)) || near.bytes.back() == source.bytes.front());
  EXPECT_TRUE(far.holds_only(source.part(0, 1), large - 1));
}

TEST_P(Ordering, MessageBehindABindOrAnInvalidateFindsItDone) {
  window = requester.domain.create_window();
  const RemoteAddress place(source.remote().address, window.key(1));
  const auto announce = [&](const WorkRequest& change) {
    responder.post_receive({}, 1);
    const std::array list{WorkRequest::write(near.local(), far.remote()), change,
                          WorkRequest::send({})};
    requester.qp.post(list);
    EXPECT_TRUE(responder.received(1));
    return responder.run(WorkRequest::read(inbox.local(), place));
  };
  EXPECT_EQ(announce(WorkRequest::bind_window(place.key, source.local(), remote_rights)), success);
  EXPECT_TRUE(same(inbox.bytes, source.bytes));
  EXPECT_EQ(announce(WorkRequest::local_invalidate(place.key)), Status::remote_access_error);
}

TEST_P(Ordering, FencedInvalidateWaitsForTheReadBeforeIt) {
  const RemoteAddress place =
      responder.bind(window = responder.domain.create_window(), far.local());
  responder.post_receive({}, 1);
  requester.qp.post(WorkRequest::read(near.local(), place));
  EXPECT_EQ(requester.run(WorkRequest::send_with_invalidate({}, place.key, {.fence = true})),
            success);
  EXPECT_TRUE(is_blank(near.bytes));
  EXPECT_FALSE(window.is_bound());
}

TEST_P(Ordering, BindBehindAFailureNeverRuns) {
  window = requester.domain.create_window();
  const std::array list{WorkRequest::write(near.local(), far.remote(1), {.id = 1}),
                        WorkRequest::bind_window(window.key(1), source.local(), remote_rights,
                                                 {.id = 2, .fence = true})};
  requester.qp.post(list);
  EXPECT_TRUE(requester.sent(1, Status::remote_access_error));
  EXPECT_TRUE(requester.sent(2, Status::flushed));
  EXPECT_FALSE(window.is_bound());
}

using Values = Conformance;
ON_ROUTES(Values, back_ends());

TEST_P(Values, ImmediatesArriveUnchanged) {
  for (const std::uint32_t value : {0U, 1U, 0x0102'0304U, 0xffff'ffffU}) {
    for (const WorkRequest& message :
         {WorkRequest::send_with_immediate({}, value),
          WorkRequest::write_with_immediate({}, target.remote(), value)}) {
      responder.post_receive({}, 1);
      requester.qp.post(message);
      EXPECT_EQ(responder.next_receive().immediate, value);
    }
  }
}

TEST_P(Values, FetchAddWorksOnHostOrderWordsAndWraps) {
  for (const std::uint64_t start : {0xffUL, 0xffff'ffffUL, 0x0102'0304'0506'0708UL, ~0UL}) {
    for (const std::uint64_t addend : {0UL, 1UL, 0x1000'0000'0000'00ffUL, ~0UL}) {
      set_word(target.bytes, 8, start);
      ASSERT_EQ(requester.run(WorkRequest::fetch_add(source.local(3, 8), target.remote(8), addend)),
                success);
      EXPECT_EQ(word_at(source.bytes, 3), start);
      const std::uint64_t sum = start + addend;
      EXPECT_TRUE(target.holds_only(bytes_of(sum), 8));
    }
  }
}

TEST_P(Values, CompareSwapSwapsOnlyIfAllBitsMatchAndAlwaysGivesTheOldWord) {
  constexpr std::uint64_t start = 0x0102'0304'0506'0708;
  constexpr std::uint64_t desired = 0xf1f2'f3f4'f5f6'f7f8;
  for (const std::uint64_t expected :
       {start, start ^ 1U, start ^ (1UL << 63U), 0x0807'0605'0403'0201UL}) {
    set_word(target.bytes, 8, start);
    set_word(source.bytes, 0, 0);
    ASSERT_EQ(requester.run(WorkRequest::compare_swap(source.local(0, 8), target.remote(8),
                                                      expected, desired)),
              success);
    EXPECT_EQ(word_at(source.bytes), start);
    EXPECT_TRUE(target.holds_only(bytes_of(expected == start ? desired : start), 8));
  }
}

TEST_P(Values, WriteWithImmediateReportsItsLengthAndLeavesTheReceiveAlone) {
  for (const std::size_t room : {std::size_t{0}, std::size_t{1}, page}) {
    responder.post_receive(inbox.local(0, room), 5);
    requester.qp.post(WorkRequest::write_with_immediate(source.local(0, 100), target.remote(), 9));
    const Completion expected{.id = 5,
                              .opcode = Opcode::receive_write_with_immediate,
                              .length = 100,
                              .queue_pair = responder.qp.number(),
                              .immediate = 9};
    EXPECT_EQ(responder.next_receive(), expected);
    EXPECT_TRUE(target.holds_only(source.part(0, 100)));
    EXPECT_TRUE(is_blank(inbox.bytes));
  }
}

}  // namespace
}  // namespace verbline::test
