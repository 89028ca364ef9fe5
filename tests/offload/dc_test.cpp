#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <ranges>

#include "qp/offloads.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"
#include "support/wqe.hpp"

namespace verbline::test {
namespace {

constexpr RequestOptions signalled(std::uint64_t id) { return {.id = id, .signalled = true}; }

class Dc : public OffloadTest {
 protected:
  void SetUp() override {
    const std::vector<Feature> features = requester.node.context().info().features;
    const Feature& feature = *std::ranges::find(features, "DC", &Feature::name);
    if (feature.support == Support::unsupported) {
      ASSERT_TRUE(route().on_card());
      EXPECT_TRUE(says(OUTCOME(DcInitiator(requester.domain)), Errc::unsupported, "DC"));
      EXPECT_TRUE(says(OUTCOME(make_target()), Errc::unsupported, "DC"));
      GTEST_SKIP() << "DC is unsupported: " << feature.reason;
    }
    dct = make_target();
    address.emplace(dct.descriptor());
    dci = make_initiator();
  }

  DcTarget make_target(DcTargetOptions options = {}) {
    options.shared_receives = &receives;
    options.completions = &responder.receive_cq;
    return {responder.domain, options};
  }

  DcInitiator make_initiator(DcInitiatorOptions options = {}) {
    options.completions = &requester.send_cq;
    return DcInitiator(requester.domain, options);
  }

  Outcome run(const WorkRequest& work) { return requester.node.outcome(dci.execute(work)); }

  WorkRequest good(std::uint64_t id = 0) {
    return WorkRequest::write(source.local(0, 8), target.remote(), signalled(id));
  }
  WorkRequest refused(std::uint64_t id = 0) {
    return WorkRequest::write(source.local(0, 8), target.remote(page), signalled(id));
  }

  std::map<std::uint64_t, Status> endings(std::size_t count) {
    std::map<std::uint64_t, Status> all;
    for (; count > 0; --count) {
      const Completion completion = requester.next_send();
      all[completion.id] = completion.status;
    }
    return all;
  }

  SharedReceiveQueue receives{responder.domain};
  DcTarget dct;
  std::optional<DcAddress> address;
  DcInitiator dci;
};
ON_ROUTES(Dc, back_ends());

TEST_P(Dc, InitiatorHasTheOperationsOfAQueuePair) {
  for (const Opcode opcode : remote_opcodes) {
    SCOPED_TRACE(opcode);
    fill_blank(target.bytes);
    fill_blank(inbox.bytes);
    fill_pattern(source.bytes);
    const Mkey mkey(responder.domain, {.remote_invalidate = true});
    const RemoteAddress remote =
        opcode == Opcode::send_with_invalidate ? mkey.remote() : target.remote();
    const WorkRequest work = make_request(opcode, source.local(0, 8), remote, signalled(3));
    if (is_message(opcode)) {
      receives.post(ReceiveWorkRequest(inbox.local(), 4));
    }
    dci.post(work.to(*address));
    EXPECT_EQ(requester.next_send(), success_of(work, dci.number()));
    if (is_message(opcode)) {
      EXPECT_EQ(responder.next_receive(), arrival_of(work, 4, dct.number()));
    }
    const Memory& written = is_send(opcode) ? inbox : target;
    EXPECT_TRUE(is_fetch(opcode) ? is_blank(source.part(0, 8))
                                 : written.holds_only(source.part(0, 8)));
  }
}

TEST_P(Dc, LocalRequestsNeedNoTargetAndOthersDo) {
  const Memory copy(requester.domain, page);
  EXPECT_EQ(run(WorkRequest::copy(source.local(), copy.local())), success);
  EXPECT_TRUE(same(copy.bytes, source.bytes));
  EXPECT_TRUE(says(OUTCOME(dci.post(good())), Errc::invalid_argument, "names no target"));
  EXPECT_TRUE(
      says(OUTCOME(dci.post(good().to(*address, 1))), Errc::invalid_argument, "no streams"));
  EXPECT_TRUE(says(OUTCOME(requester.qp.post(good().to(*address))), Errc::invalid_argument,
                   "only a DC initiator"));
}

TEST_P(Dc, MkeysWorkOnBothSides) {
  const Mkey near = mapped(source.local(), {.signature = Signature{.wire = dif}});
  Mkey far(responder.domain, signing);
  const std::array list{target.local()};
  const MkeyConfig config{.access = mkey_rights, .list = list, .signature = Signature{.wire = dif}};
  ASSERT_EQ(responder.run(WorkRequest::configure_mkey(far.key(), config)), success);
  ASSERT_EQ(run(WorkRequest::write(near.local(0, 8 * 520), far.remote()).to(*address)), success);
  EXPECT_TRUE(same(target.bytes, source.bytes));
  EXPECT_EQ(far.take_error(), std::nullopt);
}

TEST_P(Dc, RawWqeNamesItsKeyAndStream) {
  dci = make_initiator({.streams = DcStreams()});
  const auto write = [&](std::uint64_t key, std::uint16_t stream) {
    Wqe entry(Wqe::write, dci.number(), Wqe::signalled, 0, stream);
    entry.dc_address(key, dct.number()).remote(target.remote()).pointer(source.local());
    return run(entry.request().to(*address));
  };
  EXPECT_EQ(write(address->key() + 1, 5), Status::remote_access_error);
  EXPECT_TRUE(is_blank(target.bytes));
  EXPECT_EQ(write(address->key(), 5), Status::flushed);
  EXPECT_EQ(write(address->key(), 6), success);
  EXPECT_TRUE(same(target.bytes, source.bytes));
}

TEST_P(Dc, WrongKeyIsRefusedAndTheTargetGoesOn) {
  dct = make_target({.key = 42});
  const DcAddress right(dct.descriptor());
  const DcAddress wrong(dct.descriptor(), 43);
  ASSERT_EQ(right.key(), 42U);
  receives.post(ReceiveWorkRequest(inbox.local(), 4));
  for (const Opcode opcode : {Opcode::send, Opcode::write, Opcode::read}) {
    EXPECT_EQ(run(make_request(opcode, source.local(), target.remote()).to(wrong)),
              Status::remote_access_error);
    EXPECT_EQ(dci.state(), QueuePairState::error);
    EXPECT_EQ(run(good().to(right)), Status::flushed);
    dci.reset();
  }
  expect_untouched();
  EXPECT_TRUE(responder.has_no_completion());
  EXPECT_EQ(run(good().to(right)), success);
}

TEST_P(Dc, TargetServesOneInitiatorWhileItRefusesAnother) {
  dct = make_target({.remote_access = MemoryAccess::remote_write});
  address.emplace(dct.descriptor());
  DcInitiator other = make_initiator();
  ASSERT_EQ(run(good().to(*address)), success);
  EXPECT_NE(requester.node.outcome(
                other.execute(WorkRequest::read(source.local(), target.remote()).to(*address))),
            success);
  EXPECT_TRUE(same(source.bytes, pattern(page)));
  EXPECT_EQ(run(good().to(*address)), success);
}

TEST_P(Dc, AbsentTargetExceedsTheRetries) {
  dci = make_initiator({.retry_timeout = 200ms});
  ASSERT_EQ(run(good().to(*address)), success);
  dct = DcTarget();
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_EQ(run(good().to(*address)), Status::retries_exceeded);
    EXPECT_FALSE(dci.error_reason().empty());
    dci.reset();
  }
}

TEST_P(Dc, TargetThatNeverAnswersItsFirstCallExceedsTheRetries) {
  if (departs(Departure::needs_no_progress)) {
    return;
  }
  dci = make_initiator({.retry_timeout = soon});
  responder.node.paused = true;
  EXPECT_EQ(run(good().to(*address)), Status::retries_exceeded);
  responder.node.paused = false;
  expect_untouched();
}

TEST_P(Dc, TargetTakesNoMoreThanItsConnections) {
  dct = make_target({.max_connections = 1});
  address.emplace(dct.descriptor());
  ASSERT_EQ(run(good().to(*address)), success);
  DcInitiator other = make_initiator();
  EXPECT_EQ(requester.node.outcome(other.execute(good().to(*address))),
            route().on_card() ? Status::success : Status::retries_exceeded);
  EXPECT_EQ(run(good().to(*address)), success);
  dci = DcInitiator();
  settle();
  other.reset();
  EXPECT_EQ(requester.node.outcome(other.execute(good().to(*address))), success);
}

TEST_P(Dc, KilledTargetFailsOnlyItsOwnStream) {
  PeerProcess peer([](Channel& test) {
    Side side(route());
    SharedReceiveQueue none(side.domain);
    DcTarget own(side.domain, {.shared_receives = &none, .completions = &side.receive_cq});
    test.tell(own.descriptor());
    test.hear();
  });
  const DcAddress doomed(peer.hear_descriptor());
  dci = make_initiator({.streams = DcStreams()});
  ASSERT_EQ(run(WorkRequest::write({}, RemoteAddress()).to(doomed, 1)), success);
  auto waiting = requester.node.start(dci.execute(WorkRequest::send({}).to(doomed, 1)));
  EXPECT_TRUE(waiting.waits());
  peer.kill();
  EXPECT_EQ(waiting.outcome(), Status::retries_exceeded);
  EXPECT_EQ(run(good().to(*address)), success);
}

TEST_P(Dc, StreamKeepsItsOrderAcrossTargets) {
  DcTarget second = make_target();
  const std::array targets{*address, DcAddress(second.descriptor())};
  for (std::size_t index = 0; index < 100; ++index) {
    receives.post(ReceiveWorkRequest(inbox.local(index, 1), index));
    dci.post(
        WorkRequest::send(source.local(index, 1), signalled(index)).to(targets[index / 3 % 2]));
  }
  for (std::size_t index = 0; index < 100; ++index) {
    EXPECT_EQ(requester.next_send().id, index);
    EXPECT_EQ(responder.next_receive().queue_pair, targets[index / 3 % 2].number());
  }
  EXPECT_TRUE(inbox.holds_only(source.part(0, 100)));
}

TEST_P(Dc, StreamThatWaitsHoldsUpNoOther) {
  dci = make_initiator({.streams = DcStreams()});
  dci.post(WorkRequest::send(source.local(0, 8), signalled(1)).to(*address, 1));
  dci.post(good(2).to(*address, 1));
  dci.post(good(3).to(*address, 40'000));
  const bool is_in_order = departs(Departure::streams_complete_in_order);
  if (!is_in_order) {
    EXPECT_EQ(requester.next_send().id, 3U);
  }
  EXPECT_TRUE(requester.has_no_completion());
  receives.post(ReceiveWorkRequest(inbox.local()));
  EXPECT_EQ(requester.next_send().id, 1U);
  EXPECT_EQ(requester.next_send().id, 2U);
  if (is_in_order) {
    EXPECT_EQ(requester.next_send().id, 3U);
  }
}

TEST_P(Dc, ErrorFlushesItsStreamAloneUntilThatIsReset) {
  dci = make_initiator({.streams = DcStreams()});
  const std::array list{refused(1).to(*address, 1), good(2).to(*address, 1),
                        good(3).to(*address, 2)};
  dci.post(list);
  EXPECT_EQ(endings(3),
            (std::map<std::uint64_t, Status>{
                {1, Status::remote_access_error}, {2, Status::flushed}, {3, Status::success}}));
  EXPECT_EQ(dci.state(), QueuePairState::ready_to_send);
  EXPECT_EQ(run(good().to(*address, 1)), Status::flushed);
  EXPECT_TRUE(says(OUTCOME(dci.reset_stream(2)), Errc::invalid_argument, "stream 2"));
  dci.reset_stream(1);
  EXPECT_EQ(run(good().to(*address, 1)), success);
}

TEST_P(Dc, SoManyStreamsInErrorEndTheInitiator) {
  dci = make_initiator({.streams = DcStreams{.error_limit = 2}});
  for (const int stream : {1, 2, 3}) {
    ASSERT_EQ(run(refused().to(*address, static_cast<std::uint16_t>(stream))),
              Status::remote_access_error);
    if (stream == 1) {
      dci.reset_stream(1);
    }
    EXPECT_EQ(dci.state(), stream == 3 ? QueuePairState::error : QueuePairState::ready_to_send);
  }
  EXPECT_EQ(run(good().to(*address, 4)), Status::flushed);
  EXPECT_TRUE(says(OUTCOME(dci.reset_stream(2)), Errc::invalid_argument, "itself"));
  dci.reset();
  EXPECT_EQ(run(good().to(*address, 2)), success);
}

TEST_P(Dc, PlacesOfEveryStreamComeFree) {
  dci = make_initiator({.streams = DcStreams(), .send_capacity = 4});
  const WorkRequest quiet = WorkRequest::write(source.local(0, 8), target.remote());
  for (std::uint64_t round = 0; round < 50; ++round) {
    const std::array list{quiet.to(*address, 1), quiet.to(*address, 2), good(1).to(*address, 1),
                          good(2).to(*address, 2)};
    dci.post(list);
    EXPECT_EQ(OUTCOME(dci.post(quiet.to(*address))), Errc::queue_full);
    ASSERT_EQ(endings(2).size(), 2U);
  }
}

TEST_P(Dc, CancelledOrDestroyedInitiatorLetsGoOfItsBuffers) {
  Memory far(responder.domain, large);
  fill_pattern(far.bytes);
  for (const int moment : moments) {
    dci = make_initiator();
    Memory near(requester.domain, large);
    auto read = requester.node.start(
        dci.execute(WorkRequest::read(near.local(), far.remote()).to(*address)));
    step(moment);
    if (moment % 2 == 0) {
      read.cancel();
    } else {
      dci = DcInitiator();
    }
    const Outcome outcome = read.outcome();
    EXPECT_TRUE(outcome == success || outcome == Errc::cancelled || outcome == Status::flushed);
    fill_blank(near.bytes);
    settle();
    EXPECT_TRUE(is_blank(near.bytes)) << moment;
  }
}

TEST_P(Dc, DestroyedTargetLosesNeitherAnAcknowledgedMessageNorAReceive) {
  constexpr std::uint64_t count = 40;
  const Memory message(requester.domain, 64 * kib);
  const Memory buffer(responder.domain, 64 * kib);
  const auto send = [&](std::uint64_t id) {
    return WorkRequest::send(message.local(), signalled(id)).to(*address);
  };
  for (const int moment : moments) {
    SCOPED_TRACE(moment);
    dci = make_initiator({.retry_timeout = 500ms});
    for (std::uint64_t id = 0; id < count; ++id) {
      receives.post(ReceiveWorkRequest(buffer.local(), id));
    }
    ASSERT_EQ(run(send(0)), success);
    for (std::uint64_t id = 1; id < count; ++id) {
      dci.post(send(id));
    }
    step(moment);
    dct = DcTarget();
    const auto acknowledged =
        1 + std::ranges::count(endings(count - 1) | std::views::values, Status::success);
    std::vector<Completion> received = drain(responder.receive_cq);
    ASSERT_GE(std::ssize(received), acknowledged);

    dct = make_target();
    address.emplace(dct.descriptor());
    dci = make_initiator();
    while (received.size() < count) {
      ASSERT_EQ(run(send(0)), success);
      received.push_back(responder.next_receive());
    }
    std::ranges::sort(received, {}, &Completion::id);
    for (std::uint64_t id = 0; id < count; ++id) {
      EXPECT_EQ(received[id].id, id);
      EXPECT_EQ(received[id].status, Status::success);
    }
  }
}

TEST_P(Dc, OneInitiatorReachesAThousandTargetsWithinItsConnections) {
  constexpr std::size_t count = 1000;
  std::deque<DcTarget> targets;
  std::vector<DcAddress> addresses;
  for (std::size_t index = 0; index < count; ++index) {
    addresses.emplace_back(targets.emplace_back(make_target()).descriptor());
    receives.post(ReceiveWorkRequest(inbox.local(4 * index, 4), index));
  }
  dci = make_initiator({.streams = DcStreams(), .send_capacity = count});
  // The fixture's queue pairs may each have called the other, and be closing the spare connection.
  settle();
  const std::size_t fds = open_fds().size();
  ASSERT_EQ(run(good().to(*address)), success);
  settle();
  const std::size_t fds_of_one = open_fds().size() - fds;
  for (std::size_t index = 0; index < count; ++index) {
    dci.post(WorkRequest::send_with_immediate({}, addresses[index].number(), signalled(index))
                 .to(addresses[index], static_cast<std::uint16_t>(index % 200)));
  }
  for (std::size_t index = 0; index < count; ++index) {
    ASSERT_EQ(requester.next_send().status, Status::success);
    ASSERT_LE(dci.connections(), 64U);
    const Completion receive = responder.next_receive();
    ASSERT_EQ(receive.immediate, receive.queue_pair);
  }
  settle();
  if (!departs(Departure::device_is_in_the_process)) {
    EXPECT_LE(open_fds().size(), fds + (64 * fds_of_one));
  }
}

TEST_P(Dc, OneConnectionIsEnoughForManyStreams) {
  DcTarget second = make_target();
  const std::array targets{*address, DcAddress(second.descriptor())};
  dci = make_initiator({.streams = DcStreams(), .max_connections = 1});
  for (std::uint16_t index = 0; index < 40; ++index) {
    dci.post(WorkRequest::write(source.local(index, 1), target.remote(index), signalled(index))
                 .to(targets[index % 2U], index % 5U));
  }
  EXPECT_EQ(endings(40).size(), 40U);
  EXPECT_TRUE(target.holds_only(source.part(0, 40)));
  EXPECT_LE(dci.connections(), 1U);
}

TEST_P(Dc, DescriptorsAndOptionsOfTheWrongKindAreRefused) {
  EXPECT_EQ(DcAddress(Descriptor::parse(dct.descriptor().token())), *address);
  EXPECT_TRUE(says(OUTCOME(DcAddress(requester.qp.descriptor())), Errc::invalid_argument, "DC"));
  EXPECT_EQ(OUTCOME(requester.make().connect(dct.descriptor())), Errc::invalid_argument);
  EXPECT_EQ(OUTCOME(requester.node.await(requester.node.connect(dct.descriptor()))),
            Errc::invalid_argument);
  EXPECT_TRUE(says(OUTCOME(DcTarget(responder.domain, {})), Errc::invalid_argument, "shared_rec"));
  EXPECT_TRUE(says(OUTCOME(make_initiator({.streams = DcStreams{.concurrent = 3}})),
                   Errc::invalid_argument, "streams.concurrent"));
  EXPECT_TRUE(says(OUTCOME(make_initiator({.max_connections = 0})), Errc::invalid_argument,
                   "max_connections"));
}

}  // namespace
}  // namespace verbline::test
