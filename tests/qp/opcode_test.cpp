#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "qp/fixture.hpp"

// Requests that succeed: each opcode, size, shape of list and flag.

namespace verbline::test {
namespace {

class Opcodes : public Conformance {
 protected:
  /// What `request(opcode)` must have done to memory and windows.
  void expect_effect(Opcode opcode) {
    const Buffer before = pattern(page);
    const std::uint64_t old = word_at(blank(8));
    std::uint64_t word = old;
    if (opcode == Opcode::write || opcode == Opcode::write_with_immediate) {
      word = word_at(before);
    } else if (is_atomic(opcode)) {
      word = opcode == Opcode::fetch_add ? old + 1 : 1;
    }
    EXPECT_TRUE(target.holds_only(bytes_of(word)));
    EXPECT_TRUE(inbox.holds_only(Bytes(before).first(is_send(opcode) ? 8 : 0)));
    EXPECT_EQ(word_at(source.bytes), is_fetch(opcode) ? old : word_at(before));
    EXPECT_TRUE(same(source.part(8, page - 8), Bytes(before).subspan(8)));
    if (opcode == Opcode::send_with_invalidate || opcode >= Opcode::bind_window) {
      EXPECT_EQ(window.is_bound(), opcode == Opcode::bind_window);
    }
    for (Side* side : {&requester, &responder}) {
      EXPECT_TRUE(side->is_quiet());
      EXPECT_EQ(side->qp.state(), QueuePairState::ready_to_send);
    }
  }

  /// Runs one of the `transfers` between `local` and `far`, and checks both completions.
  void transfer(Opcode opcode, BufferList local, const Memory& far, BufferList receive) {
    const WorkRequest work =
        is_send(opcode) ? request(opcode, local) : make_request(opcode, local, far.remote(1));
    if (is_message(opcode)) {
      responder.post_receive(receive, 1);
    }
    EXPECT_EQ(requester.start(work).get(), success_of(work, requester.qp.number()));
    if (is_message(opcode)) {
      EXPECT_EQ(responder.next_receive(), arrival_of(work, 1, responder.qp.number()));
    }
  }
};
ON_ROUTES(Opcodes, back_ends());

TEST_P(Opcodes, EachWorksPosted) {
  for_each(all_opcodes, [&](Opcode opcode) {
    const WorkRequest work = request(opcode, {.id = 0xfedc'ba98'7654'3210, .signalled = true});
    expect_message(opcode);
    requester.qp.post(work);
    EXPECT_EQ(requester.next_send(), success_of(work, requester.qp.number()));
    if (is_message(opcode)) {
      EXPECT_EQ(responder.next_receive(), arrival_of(work, receive_id, responder.qp.number()));
    }
    expect_effect(opcode);
  });
}

TEST_P(Opcodes, EachWorksAwaitedWithNoCompletionQueue) {
  for_each(all_opcodes, [&](Opcode opcode) {
    requester.qp = QueuePair(requester.domain);
    responder.qp = QueuePair(responder.domain);
    connect(requester.qp, responder.qp);
    const WorkRequest work = request(opcode, {.id = 5});
    auto receive = responder.start_receive(inbox.local());
    EXPECT_EQ(requester.start(work).get(), success_of(work, requester.qp.number()));
    if (is_message(opcode)) {
      EXPECT_EQ(receive.get(), arrival_of(work, 0, responder.qp.number()));
    } else {
      EXPECT_TRUE(receive.waits());
    }
    expect_effect(opcode);
  });
}

TEST_P(Opcodes, UnsignalledOnesWorkAndGiveNoCompletion) {
  for_each(all_opcodes, [&](Opcode opcode) {
    expect_message(opcode);
    requester.qp.post(request(opcode));
    EXPECT_EQ(requester.run(WorkRequest::write({}, target.remote(), {.signalled = true})), success);
    if (is_message(opcode)) {
      EXPECT_TRUE(responder.received(receive_id));
    }
    expect_effect(opcode);
  });
}

TEST_P(Opcodes, SignalAllGivesEachACompletion) {
  const auto check = [&](Opcode opcode) {
    expect_message(opcode);
    requester.qp.post(request(opcode, {.id = 3}));
    EXPECT_TRUE(requester.sent(3));
  };
  for_each(all_opcodes, check, {.signal_all = true});
}

TEST_P(Opcodes, EverySizeMovesWholeAndNoMore) {
  std::set<std::size_t> sizes{0, 1, 7, 8, 63, 64, 65, 1000, (3 * mib) + 5};
  for (const std::size_t frame : {8 * kib, 32 * kib, 256 * kib}) {
    // A frame may or may not count its header.
    sizes.insert({frame - 1, frame, frame + 1, 2 * frame, (2 * frame) + 1});
    for (std::size_t header = 8; header <= 64; header += 8) {
      sizes.insert({frame - header, frame - header + 1});
    }
  }
  for (const std::size_t size : sizes) {
    SCOPED_TRACE(size);
    Memory near(requester.domain, size + 16);
    Memory far(responder.domain, size + 16);
    const Buffer data = pattern(size, size);
    for (const Opcode opcode : transfers) {
      SCOPED_TRACE(opcode);
      fill_blank(near.bytes);
      fill_blank(far.bytes);
      fill_pattern(MutableBytes((opcode == Opcode::read ? far : near).bytes).subspan(1, size),
                   size);
      transfer(opcode, near.local(1, size), far, far.local(1, size + (size % 2)));
      ASSERT_TRUE(near.holds_only(data, 1));
      ASSERT_TRUE(far.holds_only(data, 1));
    }
  }
}

/// Parts of `memory` of uneven sizes, some empty, in falling order of address, with gaps between.
std::vector<LocalBuffer> scatter(const Memory& memory, std::size_t size, std::size_t part) {
  std::vector<LocalBuffer> list;
  std::size_t end = memory.bytes.size();
  for (const Bytes piece : split(memory.part(0, size), part)) {
    end -= piece.size() + 1;
    list.push_back(memory.local(end, piece.size()));
  }
  return list;
}

/// What `memory` holds if `data` is spread over `list`, and the rest is blank.
Buffer spread(const Memory& memory, const std::vector<LocalBuffer>& list, Bytes data) {
  Buffer image = blank(memory.bytes.size());
  for (const LocalBuffer& buffer : list) {
    std::ranges::copy(data.first(buffer.length), &image[buffer.address - memory.local().address]);
    data = data.subspan(buffer.length);
  }
  return image;
}

TEST_P(Opcodes, ListsAreGatheredAndScatteredInOrder) {
  renew({.max_buffers = 32}, {.max_buffers = 32});
  for (const std::size_t size : {std::size_t{200}, 40 * kib, mib + 3}) {
    Memory near(requester.domain, size + 64);
    Memory far(responder.domain, size + 64);
    const Buffer data = pattern(size);
    const auto local = scatter(near, size, size / 27);
    const auto receive = scatter(far, size, size / 11);
    const Buffer near_image = spread(near, local, data);
    for (const Opcode opcode : transfers) {
      SCOPED_TRACE(testing::Message() << opcode << " of " << size);
      fill_blank(near.bytes);
      fill_blank(far.bytes);
      if (opcode == Opcode::read) {
        std::ranges::copy(data, &far.bytes[1]);
      } else {
        std::ranges::copy(near_image, near.bytes.begin());
      }
      transfer(opcode, local, far, receive);
      EXPECT_TRUE(same(near.bytes, near_image));
      EXPECT_TRUE(is_send(opcode) ? same(far.bytes, spread(far, receive, data))
                                  : far.holds_only(data, 1));
    }
  }
}

TEST_P(Opcodes, ListMaySpanRegionsAndIsCopiedWhenPosted) {
  Memory head(requester.domain, 10);
  fill_pattern(head.bytes, 2);
  std::vector gather{head.local(), source.local(0, 20)};
  requester.qp.post(WorkRequest::send(gather));
  gather.assign(2, source.local(100, 1));
  settle();
  std::vector into{target.local(0, 10), inbox.local()};
  responder.post_receive(into, 1);
  into.assign(2, inbox.local(100, 1));
  EXPECT_EQ(responder.next_receive().length, 30U);
  EXPECT_TRUE(target.holds_only(head.bytes));
  EXPECT_TRUE(inbox.holds_only(source.part(0, 20)));
}

TEST_P(Opcodes, InlineBytesAreCopiedWhenPostedAndNeedNoKey) {
  const auto check = [&](Opcode opcode) {
    Buffer data = pattern(1024);
    const std::array list{LocalBuffer::unregistered(Bytes(data).first(100)),
                          LocalBuffer::unregistered(Bytes(data).subspan(100))};
    const WorkRequest work =
        request(opcode, list, {.id = 1, .signalled = true, .inline_data = true, .fence = true});
    requester.qp.post(WorkRequest::send({}));  // It holds the next one up.
    requester.qp.post(work);
    fill_blank(data);
    responder.post_receive({}, 1);
    expect_message(opcode);
    EXPECT_EQ(requester.next_send(), success_of(work, requester.qp.number()));
    EXPECT_TRUE((is_send(opcode) ? inbox : target).holds_only(pattern(1024)));
  };
  for_each(carriers, check, {.max_inline = 1024});
}

TEST_P(Opcodes, LongTransfersCrossInBothDirections) {
  constexpr std::size_t size = 4 * mib;
  Memory near(requester.domain, 3 * size);
  Memory far(responder.domain, 3 * size);
  fill_pattern(MutableBytes(near.bytes).first(size), 1);
  fill_pattern(MutableBytes(far.bytes).first(size), 2);
  const auto exchange = [](Side& side, const Memory& own, const Memory& other) {
    const std::array list{
        WorkRequest::read(own.local(size, size), other.remote()),
        WorkRequest::write(own.local(0, size), other.remote(2 * size), {.signalled = true})};
    side.qp.post(list);
  };
  exchange(requester, near, far);
  exchange(responder, far, near);
  EXPECT_TRUE(requester.sent(0));
  EXPECT_TRUE(responder.sent(0));
  for (const std::size_t offset : {size, 2 * size}) {
    EXPECT_TRUE(same(near.part(offset, size), far.part(0, size)));
    EXPECT_TRUE(same(far.part(offset, size), near.part(0, size)));
  }
}

TEST_P(Opcodes, AgentServesAResponderThatDoesNotPoll) {
  Side busy(route(), Helped::by_agent);
  const Memory memory(busy.domain, 24);
  busy.qp = busy.make();
  renew_unconnected();
  busy.post_receive(memory.local(8, 8), 1);
  busy.qp.connect(requester.qp.descriptor());
  requester.qp.connect(busy.qp.descriptor());
  busy.node.paused = true;
  const std::uint64_t word = word_at(source.bytes);
  EXPECT_EQ(requester.run(WorkRequest::write(source.local(0, 8), memory.remote())), success);
  EXPECT_EQ(requester.run(WorkRequest::send(source.local(0, 8))), success);
  EXPECT_EQ(requester.run(WorkRequest::fetch_add(source.local(8, 8), memory.remote(), 1)), success);
  EXPECT_EQ(requester.run(WorkRequest::read(source.local(16, 16), memory.remote())), success);
  EXPECT_EQ(word_at(source.bytes, 8), word);
  EXPECT_EQ(word_at(source.bytes, 16), word + 1);
  EXPECT_EQ(word_at(source.bytes, 24), word);
  busy.node.paused = false;
  EXPECT_TRUE(busy.received(1));
}

}  // namespace
}  // namespace verbline::test
