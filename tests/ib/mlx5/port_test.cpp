// Ports that are not set up as a developer's own host is.

#include <cstdlib>

#include "ib/mlx5/fixture.hpp"
#include "verbs/fixture.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.

namespace verbline::test {
namespace {

TEST(Mlx5Ports, SecondOneIsUsedIfTheFirstIsDown) {
  if (is_device_with("two_ports")) {
    EXPECT_EQ(port_in_use().name, "mlx5_0:2");
    EXPECT_TRUE(Pair(verbs_route()).works());
  }
}

TEST(Mlx5Ports, GidIsOneOfThisNetworkNamespace) {
  if (is_device_with("container_gids")) {
    EXPECT_TRUE(mentions(port_in_use().reason, "GID 40 (::ffff:127.0.0.1)"));
    EXPECT_TRUE(Pair(verbs_route()).works());
    ContextOptions of_host = on_card();
    of_host.verbs.gid_index = 3;
    EXPECT_TRUE(says(OUTCOME(Context(of_host)), Errc::unsupported, "in this network namespace"));
  }
}

TEST(Mlx5Ports, PartitionIsTheFirstWithFullMembershipOrTheOneThatIsSet) {
  if (!is_device_with("partitions")) {
    return;
  }
  for (const auto& [setting, index] : {std::pair("", 2), std::pair("0x12", 3)}) {
    ::setenv("VERBLINE_VERBS_PKEY", setting, 1);
    const Spy spy;
    Pair pair(verbs_route());
    EXPECT_TRUE(pair.works());
    ASSERT_FALSE(spy.queue_pairs.empty());
    for (ibv_qp* each : spy.queue_pairs) {
      ibv_qp_attr attributes{};
      ibv_qp_init_attr ignored{};
      ASSERT_EQ(ibv_query_qp(each, &attributes, IBV_QP_PKEY_INDEX, &ignored), 0);
      EXPECT_EQ(attributes.pkey_index, index);
    }
  }
  ::setenv("VERBLINE_VERBS_PKEY", "0x8013", 1);
  EXPECT_TRUE(says(OUTCOME(Context(on_card())), Errc::unsupported, "not in the partition 0x8013"));
}

TEST(Mlx5Ports, SilentCardIsNoticedBeforeItsOwnRetriesHaveRunOut) {
  const Spy spy;
  Pair pair(verbs_route(), {.keep_alive = 2s});
  ASSERT_TRUE(pair.works());
  pair.client.await(sleep_for(100ms));
  auto end = pair.client.start(pair.to_server.until_closed());
  pair.server.paused = true;
  // The client's next keep-alive goes unanswered. It has asked the device to try for half a second,
  // and the device tries for 2 s.
  ibv_context* clients = nullptr;
  for (ibv_qp* each : spy.queue_pairs) {
    clients = each->qp_num == spy.paths.front().dest_qp_num ? each->context : clients;
  }
  for (ibv_qp* each : spy.queue_pairs) {
    ibv_qp_attr reset{};
    ASSERT_TRUE(each->context == clients || ibv_modify_qp(each, &reset, IBV_QP_STATE) == 0);
  }
  const Outcome outcome = end.outcome();
  EXPECT_TRUE(says(outcome, Errc::peer_lost, "its card has stopped answering"));
  EXPECT_FALSE(mentions(outcome.message(), "retry")) << "the card noticed it first";
}

}  // namespace
}  // namespace verbline::test

// NOLINTEND(concurrency-mt-unsafe)
