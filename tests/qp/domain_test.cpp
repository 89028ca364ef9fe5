#include <set>

#include "qp/fixture.hpp"

// Protection domains and memory regions.

namespace verbline::test {
namespace {

using Domains = Conformance;
ON_ROUTES(Domains, back_ends());

TEST_P(Domains, RegionDescribesItsMemory) {
  const auto start = reinterpret_cast<std::uintptr_t>(source.bytes.data());
  EXPECT_EQ(source.region.bytes().data(), source.bytes.data());
  EXPECT_EQ(source.region.bytes().size(), page);
  EXPECT_EQ(source.local().length, page);
  const LocalBuffer part = source.local(10, 20);
  EXPECT_EQ(part.address, start + 10);
  EXPECT_EQ(part.length, 20U);
  EXPECT_EQ(part.key, source.region.local_key());
  EXPECT_EQ((source.remote(10) + 5).address, start + 15);
  EXPECT_EQ((source.remote(10) + 5).key, source.region.remote_key());
  EXPECT_EQ(OUTCOME(source.local(0, 0xffff'ffff)), success);
  EXPECT_EQ(OUTCOME(source.local(0, 0x1'0000'0000)), Errc::invalid_argument);
}

TEST_P(Domains, RemoteWritesAndAtomicsNeedLocalWrite) {
  for (const MemoryAccess right : {MemoryAccess::remote_write, MemoryAccess::remote_atomic}) {
    EXPECT_EQ(OUTCOME(Memory(responder.domain, 8, right)), Errc::invalid_argument);
  }
  const Memory constant(responder.domain, 8, MemoryAccess::remote_read);
  EXPECT_EQ(requester.run(WorkRequest::read(source.local(0, 8), constant.remote())), success);
}

TEST_P(Domains, LocalReadingNeedsNoRight) {
  const MemoryRegion plain = requester.domain.register_memory(source.bytes, MemoryAccess::none);
  for_each(carriers, [&](Opcode opcode) {
    expect_message(opcode);
    EXPECT_EQ(requester.run(request(opcode, plain.local())), success);
    EXPECT_TRUE(same((is_send(opcode) ? inbox : target).bytes, source.bytes));
  });
}

TEST_P(Domains, EachKeyWorksOnTheQueuePairsOfItsOwnDomain) {
  ProtectionDomain other(responder.node);
  const MemoryRegion twin = other.register_memory(target.bytes, all_rights);
  QueuePair near = requester.make();
  QueuePair far(other);
  connect(near, far);
  expect_access_refused(Opcode::write, source.local(), twin.remote());
  EXPECT_EQ(requester.node.outcome(near.execute(WorkRequest::write(source.local(), twin.remote()))),
            success);
  EXPECT_TRUE(same(target.bytes, source.bytes));
}

TEST_P(Domains, DeregisteringEmptiesTheHandleAndLeavesOtherKeysToTheSameBytes) {
  MemoryRegion twin = responder.domain.register_memory(target.bytes, all_rights);
  const RemoteAddress place = twin.remote();
  twin.deregister();
  EXPECT_EQ(OUTCOME(twin.remote_key()), Errc::invalid_argument);
  EXPECT_EQ(requester.run(request(Opcode::write)), success);
  fill_blank(target.bytes);
  expect_access_refused(Opcode::write, source.local(), place);
}

TEST_P(Domains, KeyDoesNotComeBackSoon) {
  std::set<std::uint32_t> keys;
  for (int round = 0; round < 200; ++round) {
    ASSERT_TRUE(keys.insert(Memory(responder.domain, 8).region.remote_key()).second);
  }
}

TEST_P(Domains, GrantableRegionWorksUntilItIsDestroyed) {
  Region region = responder.node.context().allocate(page);
  const MemoryRegion keyed = responder.domain.register_memory(region, all_rights);
  const RemoteAddress place = keyed.remote();
  EXPECT_EQ(requester.run(WorkRequest::write(source.local(), place)), success);
  EXPECT_TRUE(same(region.bytes(), source.bytes));
  region = Region();
  expect_access_refused(Opcode::write, source.local(), place);
}

TEST_P(Domains, ReadOnlyRegionTakesNoRightToWrite) {
  const Region region = responder.node.context().register_read_only(target.bytes);
  EXPECT_EQ(OUTCOME(responder.domain.register_memory(region, MemoryAccess::local_write)),
            Errc::invalid_argument);
  const MemoryRegion keyed = responder.domain.register_memory(region, MemoryAccess::remote_read);
  EXPECT_EQ(requester.run(WorkRequest::read(source.local(), keyed.remote())), success);
  EXPECT_TRUE(is_blank(source.bytes));
}

TEST_P(Domains, ReceiveWhoseRegionHasGoneFails) {
  responder.post_receive(inbox.local(), 1);
  inbox.region.deregister();
  expect_fails(request(Opcode::send), Status::remote_operation_error);
  EXPECT_TRUE(responder.received(1, of_receive(Status::local_protection_error)));
  expect_untouched();
}

TEST_P(Domains, WaitingSendWhoseRegionHasGoneFails) {
  renew_for_late_fault();
  requester.qp.post(WorkRequest::send({}));
  auto sending = requester.start(request(Opcode::send, {.fence = true}));
  EXPECT_TRUE(sending.waits());
  source.region.deregister();
  responder.post_receive({}, 1);
  responder.post_receive(inbox.local(), 2);
  EXPECT_EQ(sending.outcome(), bad_key_status(Opcode::send));
  EXPECT_TRUE(responder.received(1));
  expect_responder_unaware();
}

TEST_P(Domains, EmptyHandlesThrow) {
  ProtectionDomain domain;
  MemoryRegion region;
  CompletionQueue queue;
  SharedReceiveQueue shared;
  QueuePair pair;
  for (const Outcome& outcome : {
           OUTCOME(domain.register_memory(source.bytes, all_rights)),
           OUTCOME(domain.create_window()),
           OUTCOME(QueuePair(domain)),
           OUTCOME(SharedReceiveQueue(domain)),
           OUTCOME(region.bytes()),
           OUTCOME(region.local()),
           OUTCOME(region.remote()),
           OUTCOME(region.deregister()),
           OUTCOME(window.key(1)),
           OUTCOME(window.is_bound()),
           OUTCOME(queue.number()),
           OUTCOME(drain(queue)),
           OUTCOME(queue.request_notification()),
           OUTCOME(queue.take_notification()),
           OUTCOME(requester.node.await(queue.next())),
           OUTCOME(shared.number()),
           OUTCOME(shared.post(ReceiveWorkRequest({}))),
           OUTCOME(shared.set_limit(1)),
           OUTCOME(pair.state()),
           OUTCOME(pair.descriptor()),
           OUTCOME(pair.parameters()),
           OUTCOME(pair.connect(responder.qp.descriptor())),
           OUTCOME(pair.set_error()),
           OUTCOME(pair.reset()),
           OUTCOME(pair.post(WorkRequest::send({}))),
           OUTCOME(pair.post(ReceiveWorkRequest({}))),
           OUTCOME(requester.node.await(pair.execute(WorkRequest::send({})))),
           OUTCOME(requester.node.await(pair.receive({}))),
       }) {
    EXPECT_EQ(outcome, Errc::invalid_argument);
  }
}

}  // namespace
}  // namespace verbline::test
