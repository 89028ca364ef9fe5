#include <algorithm>
#include <array>
#include <list>
#include <vector>

#include "support/fixture.hpp"
#include "support/scenario.hpp"

// Receives and probes of every kind, against thousands of unread messages and a plain list as
// model.

namespace verbline::test {
namespace {

struct Sent {
  Tag tag = 0;
  std::size_t peer = 0;
  std::uint64_t number = 0;
};

Task<> send_all(Endpoint& peer, const std::vector<Sent>& messages) {
  for (const Sent& each : messages) {
    co_await peer.tag_send(each.tag, bytes_of(each.number));
  }
  co_await peer.flush();
}

Task<> fail_at_once() {
  throw Error(Errc::aborted, "the other operand");
  co_return;
}

class LongBacklog : public RouteTest {
 protected:
  void send_some(std::size_t count) {
    const std::size_t peer = dice.below(peers.size());
    std::vector<Sent> messages(count);
    for (Sent& each : messages) {
      each = {.tag = dice.below(4096), .peer = peer, .number = ++sent};
    }
    clients.await(send_all(peers.at(peer).near, messages));
    model.insert(model.end(), messages.begin(), messages.end());
  }

  /// Starts a receive that fits some unread message, and gives the one that it must get.
  std::pair<TagReceive, std::list<Sent>::iterator> any_receive(std::uint64_t& number) {
    const Sent aim = *std::next(model.begin(), static_cast<long>(dice.below(model.size())));
    const std::array<std::uint64_t, 7> masks{0, 0xf, 0xf0, 0xff0, 0x555, ~Tag{0}, dice.below(4096)};
    const std::uint64_t mask = masks.at(dice.below(masks.size()));
    const bool is_tied = dice.one_in(3);
    const auto expected = std::ranges::find_if(model, [&](const Sent& each) {
      return ((each.tag ^ aim.tag) & mask) == 0 && (!is_tied || each.peer == aim.peer);
    });
    const MutableBytes buffer = mutable_bytes_of(number);
    return {is_tied ? peers.at(aim.peer).far.tag_recv(aim.tag, TagMask{mask}, buffer)
                    : server.tag_recv(aim.tag, TagMask{mask}, buffer),
            expected};
  }

  void receive_one() {
    std::uint64_t number = 0;
    auto [receive, expected] = any_receive(number);
    const bool is_given_back = dice.one_in(5);
    if (is_given_back) {
      ASSERT_FALSE(server.run(as_result(when_all(std::move(receive), fail_at_once()))));
    } else {
      server.run(std::move(receive));
    }
    ASSERT_EQ(number, expected->number);
    if (!is_given_back) {
      model.erase(expected);
    }
  }

  Dice dice{test_seed()};
  Node clients{options()};
  Node server{options()};
  std::array<Ends, 3> peers{join(clients, server), join(clients, server), join(clients, server)};
  std::list<Sent> model;
  std::uint64_t sent = 0;
};
ON_ROUTES(LongBacklog, routes());

TEST_P(LongBacklog, EachReceiveGetsTheOldestMessageThatFits) {
  for (const std::size_t size : {30U, is_verbs_run() ? 300U : 4500U, 200U}) {
    while (model.size() < size) {
      send_some(1 + dice.below(size / 10));
    }
    while (!model.empty()) {
      ASSERT_NO_FATAL_FAILURE(receive_one());
      if (dice.one_in(50)) {
        send_some(dice.below(20));
      }
    }
  }
  EXPECT_EQ(server.unmatched_bytes(), 0U);
}

TEST_P(LongBacklog, EachOfManyProbesEndsWithItsOwnMessage) {
  constexpr Tag count = 500;
  std::vector<Pending<TagInfo>> probes;
  std::vector<Sent> messages;
  for (Tag tag = 0; tag < count; ++tag) {
    probes.push_back(server.start(tag % 2 == 0 ? server.tag_probe(tag, TagMask{0xfff})
                                               : peers[0].far.tag_probe(tag)));
    messages.push_back({.tag = count - 1 - tag});
  }
  auto cancelled = server.start(server.tag_probe(count));
  auto twin = server.start(server.tag_probe(0));
  clients.await(send_all(peers[0].near, messages));
  for (Tag tag = 0; tag < count; ++tag) {
    ASSERT_EQ(probes[tag].get().tag, tag);
  }
  EXPECT_EQ(twin.get().tag, 0U);
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);
}

}  // namespace
}  // namespace verbline::test
