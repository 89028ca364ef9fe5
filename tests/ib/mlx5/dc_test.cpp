// The end of a DC target. A card serves a target until the moment that it is destroyed, and libmlx5
// then removes the target's CQEs.

#include <numeric>
#include <vector>

#include "ib/mlx5/fixture.hpp"
#include "verbs/spy.hpp"

namespace verbline::test {
namespace {

class Mlx5Targets : public testing::Test {
 protected:
  static constexpr std::uint32_t capacity = 100;

  Mlx5Targets() { post(0, capacity); }

  DcTarget make_target() {
    return {server.domain, {.shared_receives = &receives, .completions = &server.receive_cq}};
  }

  void post(std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t id = first; id < first + count; ++id) {
      receives.post(ReceiveWorkRequest(inbox.local(), id));
    }
  }

  /// Sends a message, which fails at once if the target has no receive.
  Outcome send(const DcAddress& address) {
    DcInitiator initiator(client.domain, {.rnr_retries = 0});
    return client.node.outcome(initiator.execute(WorkRequest::send(source.local()).to(address)));
  }

  /// Calls `end`, and sends a message to `target` just as the card is told to destroy it.
  Outcome send_during(const std::function<void()>& end) {
    const DcAddress address(target.descriptor());
    std::optional<Outcome> sent;
    spy.on_destroy = [&](const ibv_qp& qp) {
      if (qp.qp_type == IBV_QPT_DRIVER && qp.srq != nullptr) {
        server.node.paused = true;
        sent = send(address);
        server.node.paused = false;
      }
    };
    end();
    spy.on_destroy = nullptr;
    return sent.value();
  }

  /// Sends messages until the shared queue is empty, and returns the ids of their receives.
  std::vector<std::uint64_t> use_up(DcTarget& through) {
    const DcAddress address(through.descriptor());
    std::vector<std::uint64_t> ids;
    while (ids.size() <= capacity && send(address) == success) {
      ids.push_back(server.next_receive().id);
    }
    return ids;
  }

  static std::vector<std::uint64_t> ids_from(std::uint64_t first) {
    std::vector<std::uint64_t> ids(capacity - first);
    std::iota(ids.begin(), ids.end(), first);
    return ids;
  }

  /// The card takes the oldest receive for a message to `through`, and never completes it.
  void begin_endless_message(DcTarget& through) {
    spy.hides_a_receive = true;
    ASSERT_EQ(send(DcAddress(through.descriptor())), success);
    ASSERT_TRUE(server.has_no_completion());
  }

  Spy spy;
  Side server{verbs_route()};
  Side client{verbs_route()};
  Memory inbox{server.domain, 64};
  Memory source{client.domain, 64};
  SharedReceiveQueue receives{server.domain, capacity};
  DcTarget target = make_target();
};

TEST_F(Mlx5Targets, MessageThatComesDuringTheDestroyIsNotAcknowledged) {
  DcTarget other = make_target();
  receives.set_limit(capacity);
  EXPECT_EQ(send_during([&] { target = DcTarget(); }), Status::rnr_retries_exceeded);
  EXPECT_TRUE(server.is_quiet());
  EXPECT_EQ(use_up(other), ids_from(0));
  EXPECT_EQ(OUTCOME(post(0, capacity)), success);
}

TEST_F(Mlx5Targets, MessageThatComesWhileTheSharedQueueIsDestroyedIsNotAcknowledged) {
  EXPECT_EQ(send_during([&] { receives = SharedReceiveQueue(); }), Status::rnr_retries_exceeded);
}

TEST_F(Mlx5Targets, MessageThatComesWhileTheWorkerStopsIsNotAcknowledged) {
  EXPECT_EQ(send_during([&] { server.node.stop(); }), Status::rnr_retries_exceeded);
}

TEST_F(Mlx5Targets, MessageThatComesWhileTheCardHasNoRoomForAQueuePairIsNotAcknowledged) {
  spy.lacks_reliable_pairs = true;
  EXPECT_EQ(send_during([&] { target = DcTarget(); }), Status::rnr_retries_exceeded);
}

TEST_F(Mlx5Targets, ReceiveOfAMessageThatNeverEndsReturnsToTheQueue) {
  begin_endless_message(target);
  target = DcTarget();
  target = make_target();
  std::vector<std::uint64_t> expected = ids_from(1);
  expected.push_back(0);
  EXPECT_EQ(use_up(target), expected);
}

TEST_F(Mlx5Targets, ReceiveThatAnotherTargetMayBeFillingIsNotUsedAgainUntilThatEnds) {
  DcTarget other = make_target();
  begin_endless_message(other);
  target = DcTarget();
  target = make_target();
  EXPECT_EQ(use_up(target), ids_from(1));
  other = DcTarget();
  EXPECT_EQ(use_up(target), std::vector<std::uint64_t>{0});
}

}  // namespace
}  // namespace verbline::test
