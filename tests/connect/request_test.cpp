#include <memory>
#include <set>
#include <vector>

#include "support/echo.hpp"
#include "support/queue_end.hpp"

// Private data, and listeners that feed several workers.

namespace verbline::test {
namespace {

class Requests : public RouteTest {
 protected:
  Pending<Endpoint> knock(Bytes private_data = {}) {
    return client.start(client.connect(listener.address(), {.private_data = private_data}));
  }
  ConnectionRequest next_request() { return server.await(listener.next_request()); }

  Node client{options()};
  Node server{options()};
  Listener listener = server.listen("127.0.0.1:0");
};
ON_ROUTES(Requests, routes());

TEST_P(Requests, CarryPrivateDataEachWay) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, max_private_data}) {
    auto connecting = knock(pattern(size, 1));
    ConnectionRequest request = next_request();
    EXPECT_TRUE(same(request.private_data(), pattern(size, 1)));
    Task<Endpoint> accepting = request.accept(pattern(size, 2));
    const Endpoint far = server.await(std::move(accepting));
    EXPECT_TRUE(same(far.private_data(), pattern(size, 1)));
    const Endpoint near = connecting.get();
    EXPECT_TRUE(same(near.private_data(), pattern(size, 2)));
  }
}

TEST_P(Requests, PrivateDataComesWithADescriptorToo) {
  const Endpoint near =
      client.await(client.connect(server.address(), {.private_data = pattern(small)}));
  const Endpoint far = server.await(server.accept());
  EXPECT_TRUE(same(far.private_data(), pattern(small)));
  EXPECT_TRUE(near.private_data().empty());
}

TEST_P(Requests, TooMuchPrivateDataIsRefusedAndCostsNoRequest) {
  const Buffer too_much(max_private_data + 1);
  EXPECT_TRUE(says(OUTCOME(knock(too_much)), Errc::invalid_argument, "1025 bytes"));
  auto connecting = knock();
  ConnectionRequest request = next_request();
  EXPECT_TRUE(says(OUTCOME(request.accept(too_much)), Errc::invalid_argument, "1025 bytes"));
  const Endpoint far = server.await(request.accept());
  EXPECT_EQ(connecting.outcome(), success);
}

TEST_P(Requests, CanBeAcceptedByAnotherWorkerWhoseGrantsThenWork) {
  Node other(options());
  const Exposed target(other, {}, small);
  auto connecting = knock();
  ConnectionRequest request = next_request();
  // The request does not depend on where it came from.
  server.stop();
  const std::string token = target.grant.descriptor().token();
  Endpoint far = other.await(other.accept(std::move(request), bytes_of(token)));
  Endpoint near = connecting.get();
  EXPECT_EQ(near.transport(), route().transport);
  EXPECT_TRUE(delivers(client, near, other, large));
  const RemoteMemory memory = near.import(Descriptor::parse(text_of(near.private_data())));
  client.await(near.write(memory, 0, pattern(small)));
  EXPECT_TRUE(same(target.bytes, pattern(small)));
}

TEST_P(Requests, CanBeAcceptedRejectedOrDroppedOnOtherThreads) {
  std::vector<Pending<Endpoint>> calls;
  std::vector<std::unique_ptr<PeerThread>> threads;
  for (int index = 0; index < 6; ++index) {
    calls.push_back(knock());
    const auto request = std::make_shared<std::optional<ConnectionRequest>>(next_request());
    threads.push_back(std::make_unique<PeerThread>([request, index](Channel& /*test*/) {
      ConnectionRequest own = *std::exchange(*request, std::nullopt);
      if (index % 3 == 0) {
        Node node(options());
        Endpoint peer = node.await(node.accept(std::move(own)));
        node.await(echo(peer, small));
      } else if (index % 3 == 1) {
        own.reject("not here");
      }
    }));
  }
  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (index % 3 == 0) {
      Endpoint peer = calls[index].get();
      client.await(ping(peer, small));
      client.await(peer.close());
    } else {
      EXPECT_EQ(calls[index].outcome(), Errc::rejected);
    }
    threads[index]->join();
  }
}

TEST_P(Requests, StoppedWorkerRejectsWhatItIsHanded) {
  Node other(options());
  other.stop();
  auto connecting = knock();
  EXPECT_EQ(other.outcome(other.accept(next_request())), Errc::closed);
  EXPECT_EQ(connecting.outcome(), Errc::rejected);
}

TEST_P(Requests, QueuePairOfAnotherWorkerIsConnectedWithPrivateData) {
  Node other(options());
  QueueEnd near(client, small);
  QueueEnd far(other, small);
  auto connecting = client.start(
      near.pair.connect(listener.address(), {.private_data = pattern(max_private_data, 1)}));
  ConnectionRequest request = next_request();
  EXPECT_TRUE(same(request.private_data(), pattern(max_private_data, 1)));
  other.await(other.accept(std::move(request), far.pair, pattern(max_private_data, 2)));
  ASSERT_EQ(connecting.outcome(), success);
  EXPECT_TRUE(same(near.pair.private_data(), pattern(max_private_data, 2)));
  EXPECT_TRUE(same(far.pair.private_data(), pattern(max_private_data, 1)));
  fill_pattern(far.bytes);
  other.await(far.pair.execute(WorkRequest::write(far.region.local(), near.region.remote())));
  EXPECT_TRUE(same(near.bytes, far.bytes));
  far.pair.reset();
  EXPECT_TRUE(far.pair.private_data().empty());
}

TEST_P(Requests, ListenersThatShareAPortDivideItsClients) {
  EXPECT_EQ(OUTCOME(client.listen(listener.address(), {.share_port = true})),
            std::errc::address_in_use);
  listener = server.listen("127.0.0.1:0", {.share_port = true});
  Node other(options());
  EXPECT_EQ(OUTCOME(other.listen(listener.address())), std::errc::address_in_use);
  Listener second = other.listen(listener.address(), {.share_port = true});
  const auto answer = [](Listener& own, std::string_view name) -> Task<> {
    while (true) {
      ConnectionRequest request = co_await own.next_request();
      request.reject(name);
    }
  };
  const auto first_loop = server.start(answer(listener, "first"));
  const auto second_loop = other.start(answer(second, "second"));
  std::set<std::string> answers;
  for (int round = 0; round < 200 && answers.size() < 2; ++round) {
    answers.insert(knock().outcome().message());
  }
  EXPECT_EQ(answers.size(), 2U);
}

TEST_P(Requests, ClientsOfAListenerThatLeavesASharedPortGoToTheOthers) {
  listener = server.listen("127.0.0.1:0", {.share_port = true});
  Node leaver(options());
  leaver.paused = true;
  Listener leaving = leaver.listen(listener.address(), {.share_port = true});
  std::vector<Pending<Endpoint>> calls;
  while (calls.size() < 12) {
    calls.push_back(knock());
  }
  settle();
  leaving = Listener();
  std::vector<Endpoint> accepted;
  while (accepted.size() < calls.size()) {
    accepted.push_back(server.await(listener.accept()));
  }
  for (Pending<Endpoint>& call : calls) {
    EXPECT_EQ(call.outcome(), success);
  }
}

}  // namespace
}  // namespace verbline::test
