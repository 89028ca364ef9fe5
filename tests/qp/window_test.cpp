#include <array>

#include "qp/fixture.hpp"

// Type 2 windows: what they let through, and how they are bound and invalidated.

namespace verbline::test {
namespace {

class Windows : public Conformance {
 protected:
  Windows() { window = responder.domain.create_window(); }

  /// A write through `place` must reach `target` at `offset`.
  void expect_reaches(RemoteAddress place, std::size_t offset = 0) {
    fill_blank(target.bytes);
    ASSERT_EQ(requester.run(WorkRequest::write(source.local(0, 8), place)), success);
    EXPECT_TRUE(target.holds_only(source.part(0, 8), offset));
    fill_blank(target.bytes);
  }

  /// For each kind of access, `prepare` gives a place that must be refused.
  void expect_all_refused(const std::function<RemoteAddress()>& prepare) {
    for_each(accesses, [&](Opcode opcode) {
      window = responder.domain.create_window();
      expect_access_refused(opcode, source.local(0, 8), prepare());
    });
  }
};
ON_ROUTES(Windows, back_ends());

TEST_P(Windows, KeyTakesOnlyItsLowByteFromTheCaller) {
  EXPECT_EQ(window.key(0xab) & 0xffU, 0xabU);
  EXPECT_EQ(window.key(0xab) >> 8U, window.key(0) >> 8U);
  EXPECT_NE(window.key(0) >> 8U, responder.domain.create_window().key(0) >> 8U);
  for (const std::uint8_t tag : std::array<std::uint8_t, 3>{0, 0xab, 0xff}) {
    const RemoteAddress place = responder.bind(window, target.local(), remote_rights, tag);
    expect_reaches(place);
    ASSERT_EQ(responder.run(WorkRequest::local_invalidate(place.key)), success);
  }
}

TEST_P(Windows, OwnRightsApplyAndTheRegionNeedsNoRemoteOnes) {
  const MemoryRegion closed = responder.domain.register_memory(
      target.bytes, MemoryAccess::local_write | MemoryAccess::bind_window);
  for_each(accesses, [&](Opcode opcode) {
    const RemoteAddress place = responder.bind(window, closed.local(), right_for(opcode));
    expect_message(opcode);
    EXPECT_EQ(requester.run(make_request(opcode, source.local(0, 8), place)), success);
    EXPECT_EQ(static_cast<bool>(is_blank(target.bytes)), opcode == Opcode::read);
    EXPECT_EQ(static_cast<bool>(is_blank(source.part(0, 8))), is_fetch(opcode));
  });
}

TEST_P(Windows, RightsOfTheRegionDoNotMakeUpForTheirs) {
  for_each(accesses, [&](Opcode opcode) {
    expect_access_refused(
        opcode, source.local(0, 8),
        responder.bind(window, target.local(), without(remote_rights, right_for(opcode))));
  });
}

TEST_P(Windows, AddressesAreTheRegionsOwnOrStartAtZero) {
  for (const MemoryAccess base : {MemoryAccess::none, MemoryAccess::zero_based}) {
    renew();
    const RemoteAddress place = responder.bind(window, target.local(64, 128), remote_rights | base);
    expect_reaches(place, 64);
    expect_reaches(place + 120, 184);
    set_word(target.bytes, 72, 40);
    EXPECT_EQ(requester.run(WorkRequest::fetch_add(source.local(0, 8), place + 8, 2)), success);
    EXPECT_EQ(requester.run(WorkRequest::read(source.local(8, 8), place + 8)), success);
    EXPECT_EQ(word_at(source.bytes), 40U);
    EXPECT_EQ(word_at(source.bytes, 8), 42U);
  }
}

TEST_P(Windows, RangeOutsideIsRefused) {
  for (const MemoryAccess base : {MemoryAccess::none, MemoryAccess::zero_based}) {
    for (const std::uint64_t offset : {~std::uint64_t{7}, std::uint64_t{56}, std::uint64_t{64}}) {
      SCOPED_TRACE(offset);
      if (departs(Departure::window_bounds)) {
        renew();
        const RemoteAddress place =
            responder.bind(window, target.local(64, 60), remote_rights | base);
        expect_reaches(place + offset, 64 + offset);
        expect_access_refused(Opcode::write, source.local(0, 8), place + (page - 64));
        continue;
      }
      expect_all_refused([&] {
        return responder.bind(window, target.local(64, 60), remote_rights | base) + offset;
      });
    }
  }
}

TEST_P(Windows, AlignedAddressOfAMisalignedWordIsInvalid) {
  for_each(atomics, [&](Opcode opcode) {
    const RemoteAddress place =
        responder.bind(window, target.local(4, 64), remote_rights | MemoryAccess::zero_based);
    expect_fails(make_request(opcode, source.local(0, 8), place), Status::remote_invalid_request);
    expect_untouched();
  });
}

TEST_P(Windows, UnboundKeyIsRefused) {
  expect_all_refused([&] { return RemoteAddress(target.remote().address, window.key(0)); });
}

TEST_P(Windows, InvalidatedKeyIsRefused) {
  expect_all_refused([&] {
    const RemoteAddress place = responder.bind(window, target.local());
    expect_reaches(place);
    EXPECT_TRUE(window.is_bound());
    EXPECT_EQ(responder.run(WorkRequest::local_invalidate(place.key)), success);
    EXPECT_FALSE(window.is_bound());
    return place;
  });
}

TEST_P(Windows, KeyOfADestroyedWindowIsRefused) {
  expect_all_refused([&] {
    const RemoteAddress place = responder.bind(window, target.local());
    expect_reaches(place);
    window = MemoryWindow();
    return place;
  });
}

TEST_P(Windows, InvalidationPermitsANewBindWhichLeavesTheOldKeyStale) {
  expect_all_refused([&] {
    const RemoteAddress old = responder.bind(window, target.local(), remote_rights, 1);
    EXPECT_EQ(responder.run(WorkRequest::local_invalidate(old.key)), success);
    expect_reaches(responder.bind(window, target.local(), remote_rights, 2));
    return old;
  });
}

TEST_P(Windows, AnotherQueuePairCannotReachThem) {
  QueuePair near = requester.make();
  QueuePair far = responder.make();
  connect(near, far);
  expect_all_refused([&] {
    responder.node.await(
        far.execute(WorkRequest::bind_window(window.key(1), target.local(), remote_rights)));
    return RemoteAddress(target.remote().address, window.key(1));
  });
  EXPECT_EQ(far.state(), QueuePairState::ready_to_send);
}

TEST_P(Windows, KeyIsNoLocalKey) {
  const MemoryWindow own = requester.domain.create_window();
  const RemoteAddress place = requester.bind(own, source.local());
  expect_fails(WorkRequest::write(LocalBuffer(place.address, 8, place.key), target.remote()),
               bad_key_status(Opcode::write));
  expect_responder_unaware();
}

TEST_P(Windows, BoundRegionCannotBeDeregisteredAndKeepsWorking) {
  const RemoteAddress place = responder.bind(window, target.local());
  EXPECT_EQ(OUTCOME(target.region.deregister()), std::errc::device_or_resource_busy);
  expect_reaches(place);
  expect_reaches(target.remote());
  expect_responder_unaware();
  ASSERT_EQ(responder.run(WorkRequest::local_invalidate(place.key)), success);
  EXPECT_EQ(OUTCOME(target.region.deregister()), success);
}

TEST_P(Windows, DestroyingTheRegionInvalidatesThem) {
  expect_all_refused([&] {
    const MemoryRegion brief = responder.domain.register_memory(target.bytes, all_rights);
    return responder.bind(window, brief.local());
  });
  EXPECT_FALSE(window.is_bound());
}

TEST_P(Windows, ResetLeavesThemBoundAndDestroyingTheQueuePairDoesNot) {
  const RemoteAddress place = responder.bind(window, target.local());
  requester.qp.reset();
  responder.qp.reset();
  EXPECT_TRUE(window.is_bound());
  connect(requester.qp, responder.qp);
  expect_reaches(place);
  responder.qp = QueuePair();
  EXPECT_FALSE(window.is_bound());
  EXPECT_EQ(OUTCOME(target.region.deregister()), success);
}

TEST_P(Windows, SendWithInvalidateMakesTheKeyStale) {
  expect_all_refused([&] {
    const RemoteAddress place = responder.bind(window, target.local());
    responder.post_receive({}, 1);
    EXPECT_EQ(requester.run(WorkRequest::send_with_invalidate({}, place.key)), success);
    EXPECT_EQ(responder.next_receive().invalidated_key, place.key);
    EXPECT_FALSE(window.is_bound());
    expect_responder_unaware();
    return place;
  });
}

TEST_P(Windows, SendWithInvalidateOfAWrongKeyFailsTheReceiveAndGetsNoAnswer) {
  QueuePair near = requester.make();
  QueuePair far = responder.make();
  connect(near, far);
  const MemoryWindow others = responder.domain.create_window();
  const MemoryWindow unbound = responder.domain.create_window();
  responder.node.await(
      far.execute(WorkRequest::bind_window(others.key(1), target.local(), remote_rights)));
  for (const std::uint32_t key : {window.key(2), unbound.key(0), target.region.remote_key(),
                                  others.key(1), responder.miskeyed(target).back().remote.key}) {
    SCOPED_TRACE(key);
    renew({.retry_timeout = unless(Departure::wrong_invalidate_is_acknowledged, 900ms, soon)});
    responder.bind(window, target.local(), remote_rights, 1);
    responder.post_receive(inbox.local(), 1);
    const WorkRequest wrong = WorkRequest::send_with_invalidate(source.local(), key);
    if (key == others.key(1) && departs(Departure::window_of_any_queue_pair)) {
      EXPECT_EQ(requester.run(wrong), success);
      EXPECT_EQ(responder.next_receive().invalidated_key, key);
      responder.node.await(
          far.execute(WorkRequest::bind_window(others.key(1), target.local(), remote_rights)));
      continue;
    }
    if (departs(Departure::wrong_invalidate_is_acknowledged)) {
      EXPECT_EQ(requester.run(wrong), success);
      EXPECT_TRUE(responder.received(1, Status::remote_invalid_request));
    } else {
      const auto start = std::chrono::steady_clock::now();
      expect_fails(wrong, Status::retries_exceeded);
      EXPECT_GE(std::chrono::steady_clock::now() - start, soon);
      EXPECT_TRUE(responder.received(1, Status::window_bind_error));
    }
    EXPECT_TRUE(responder.has_failed());
    EXPECT_TRUE(window.is_bound());
    EXPECT_TRUE(others.is_bound());
    EXPECT_TRUE(is_blank(target.bytes));
  }
}

/// Here the requester owns the window.
class Binding : public Conformance {
 protected:
  Binding() { window = requester.domain.create_window(); }

  void expect_rejected(const WorkRequest& faulty) {
    const bool was_bound = window.is_bound();
    expect_fails(faulty, faulty.opcode() == Opcode::local_invalidate
                             ? bad_key_status(faulty.opcode())
                             : Status::window_bind_error);
    expect_responder_unaware();
    EXPECT_EQ(window.is_bound(), was_bound);
    renew();
  }
  void expect_bind_rejected(LocalBuffer range, MemoryAccess access = remote_rights) {
    expect_rejected(WorkRequest::bind_window(window.key(2), range, access));
  }
};
ON_ROUTES(Binding, back_ends());

TEST_P(Binding, WindowThatIsStillValidCannotBeBound) {
  requester.bind(window, source.local());
  expect_bind_rejected(source.local());
}

TEST_P(Binding, ZeroLengthIsRejected) { expect_bind_rejected(source.local(0, 0)); }

TEST_P(Binding, RegionMustAllowWindows) {
  const Memory plain(requester.domain, 8, without(all_rights, MemoryAccess::bind_window));
  expect_bind_rejected(plain.local(), MemoryAccess::remote_read);
}

TEST_P(Binding, WritesAndAtomicsNeedARegionWithLocalWrite) {
  const Memory constant(requester.domain, 8, MemoryAccess::bind_window);
  expect_bind_rejected(constant.local(), MemoryAccess::remote_write);
  expect_bind_rejected(constant.local(), MemoryAccess::remote_atomic);
  const RemoteAddress place = requester.bind(window, constant.local(), MemoryAccess::remote_read);
  EXPECT_EQ(responder.run(WorkRequest::read(inbox.local(0, 8), place)), success);
}

TEST_P(Binding, RangeMustLieInTheRegion) {
  expect_bind_rejected(source.local(1, page));
  expect_bind_rejected({source.local().address - 1, 8, source.region.local_key()});
}

TEST_P(Binding, BothKeysMustBeGoodAndOfTheDomain) {
  for (const Miskeyed& bad : requester.miskeyed(source)) {
    SCOPED_TRACE(bad.why);
    expect_bind_rejected(bad.local);
  }
  ProtectionDomain other(requester.node);
  const MemoryWindow foreign = other.create_window();
  for (const std::uint32_t key : {foreign.key(1), source.region.remote_key()}) {
    expect_rejected(WorkRequest::bind_window(key, source.local(), remote_rights));
  }
  EXPECT_FALSE(foreign.is_bound());
}

TEST_P(Binding, InvalidateOnAnotherQueuePairIsRejected) {
  const RemoteAddress place = requester.bind(window, source.local());
  const QueuePair binder = std::move(requester.qp);
  const QueuePair peer = std::move(responder.qp);
  renew();
  if (departs(Departure::window_of_any_queue_pair)) {
    EXPECT_EQ(requester.run(WorkRequest::local_invalidate(place.key)), success);
    EXPECT_FALSE(window.is_bound());
  } else {
    expect_rejected(WorkRequest::local_invalidate(place.key));
  }
}

TEST_P(Binding, InvalidateWithAWrongKeyIsRejected) {
  for (const std::uint32_t key :
       {window.key(2), source.region.remote_key(), requester.miskeyed(source).back().remote.key}) {
    SCOPED_TRACE(key);
    requester.bind(window, source.local(), remote_rights, 1);
    expect_rejected(WorkRequest::local_invalidate(key));
  }
}

}  // namespace
}  // namespace verbline::test
