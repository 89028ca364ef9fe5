#include <algorithm>
#include <filesystem>
#include <map>

#include "support/system.hpp"
#include "support/traffic.hpp"

// What `stop` does to operations, connections and descriptors.

namespace verbline::test {
namespace {

using enum WorkerState;

std::ptrdiff_t count_sockets() {
  return std::ranges::count_if(open_fds(), [](int fd) {
    return std::filesystem::is_socket("/proc/self/fd/" + std::to_string(fd));
  });
}

class Stopping : public PairTest {
 protected:
  /// Starts `operation` on the client, and notes how it ends.
  template <Operation A>
  void watch(const char* name, A operation) {
    endings[name];
    scope.spawn(note(name, std::move(operation)));
  }

  template <Operation A>
  Task<> note(const char* name, A operation) {
    try {
      static_cast<void>(co_await operation);
      endings[name].emplace_back();
    } catch (const Error& error) {
      endings[name].push_back({error});
    }
    EXPECT_EQ(client.state(), stopping) << name;
  }

  /// Stops the client, and expects each watched operation to end once, and only during progress.
  void stop_and_expect(const std::function<testing::AssertionResult(const Outcome&)>& is_right) {
    settle();
    client.stop();
    EXPECT_EQ(scope.size(), endings.size());
    client.await(client.until_state(idle));
    EXPECT_EQ(scope.size(), 0U);
    server.paused = false;
    client.Worker::start();
    settle();
    for (const auto& [name, outcomes] : endings) {
      ASSERT_EQ(outcomes.size(), 1U) << name;
      EXPECT_TRUE(is_right(outcomes.front())) << name;
    }
  }

  static testing::AssertionResult closed(const Outcome& outcome) {
    return is_one_of(outcome, {Errc::closed});
  }

  void restart_server() {
    server.stop();
    server.await(server.until_state(idle));
    server.Worker::start();
  }

  std::map<std::string, std::vector<Outcome>> endings;
  Scope scope{client};
};
ON_ROUTES(Stopping, routes());

TEST_P(Stopping, FailsEachMessageAndTransferOnce) {
  const Region region = server.context().allocate(large);
  const Grant grant = server.grant(region, every_right, {.strict = true});
  const RemoteMemory memory = to_server.import(grant.descriptor());
  const Buffer data = pattern(large);
  Buffer buffer = blank(large);
  client.await(to_server.fetch_add(memory, 0, 1));
  server.paused = true;
  watch("receive", client.tag_recv(1, buffer));
  watch("receive from one peer", to_server.tag_recv(2, buffer));
  watch("probe", client.tag_probe(3));
  watch("long send", to_server.tag_send(1, data));
  watch("synchronous send", to_server.tag_send_sync(1, Bytes()));
  watch("read", to_server.read(memory, 0, buffer));
  watch("atomic", to_server.fetch_add(memory, 0, 1));
  watch("write", to_server.write(memory, 0, data));
  watch("flush", to_server.flush());
  watch("flush of all", client.flush());
  watch("until closed", to_server.until_closed());
  stop_and_expect(closed);
  EXPECT_EQ(server.outcome(to_client.until_closed()), Errc::peer_lost);
  EXPECT_TRUE(is_blank(buffer));
}

TEST_P(Stopping, FailsEachWaitForAPeerOrAnEventOnce) {
  const Listener theirs = server.listen("127.0.0.1:0");
  Listener ours = client.listen("127.0.0.1:0");
  Exposed target(client, route(), small);
  QueueEnd dialling(client, small);
  QueueEnd accepting(client, small);
  server.paused = true;
  watch("connect by descriptor", client.connect(server.address()));
  watch("connect to a listener", client.connect(theirs.address()));
  watch("connect a queue pair", dialling.pair.connect(theirs.address()));
  watch("accept", client.accept());
  watch("accept on a listener", ours.accept());
  watch("accept a queue pair", ours.accept(accepting.pair));
  watch("next request", ours.next_request());
  watch("next notice", target.grant.next_notice());
  watch("next event", client.next_event());
  watch("next completion", dialling.completions.next());
  stop_and_expect(closed);
  EXPECT_EQ(client.outcome(ours.accept()), Errc::closed);
}

TEST_P(Stopping, FlushesEachRequestOfAQueuePairOnce) {
  QueueEnd near(client, small);
  QueueEnd far(server, small);
  near.connect(far);
  // The peer posts no receive, so this holds up the requests behind it.
  near.pair.post(WorkRequest::send(near.region.local(), {.id = 1}));
  near.pair.post(ReceiveWorkRequest(near.region.local(), 2));
  watch("write", near.pair.execute(WorkRequest::write(near.region.local(), far.region.remote())));
  watch("receive", near.pair.receive(near.region.local()));
  stop_and_expect([](const Outcome& ended) { return failed_as(ended, Status::flushed); });
  EXPECT_EQ(near.pair.state(), QueuePairState::error);
  std::array<Completion, 3> posted{};
  ASSERT_EQ(near.completions.poll(posted), 2U);
  EXPECT_EQ(std::minmax({posted[0].id, posted[1].id}), std::pair(1UL, 2UL));
  EXPECT_EQ(posted[0].status, Status::flushed);
  EXPECT_EQ(posted[1].status, Status::flushed);
}

TEST_P(Stopping, LeavesNoSocket) {
  const std::ptrdiff_t before = count_sockets();
  Node own(options(), {}, Helped::by_agent);
  const Listener listener = own.listen("127.0.0.1:0");
  const Exposed target(own, route(), small);
  const Ends ends = join(own, own);
  EXPECT_GT(count_sockets(), before);
  own.stop();
  own.await(own.until_state(idle));
  EXPECT_EQ(count_sockets(), before);
}

TEST_P(Stopping, RestartedWorkerWorksButNothingFromBeforeDoes) {
  const Descriptor address = server.address();
  const Exposed target(server, route(), small);
  const Descriptor old = target.grant.descriptor();
  const RemoteMemory memory = to_server.import(old);
  client.await(to_server.write(memory, 0, blank(small)));
  restart_server();
  const Grant fresh = server.grant(target.region, Access::write);

  const Buffer data = pattern(small);
  EXPECT_TRUE(is_one_of(client.outcome(to_server.write(memory, 0, data)),
                        {Errc::access_denied, Errc::peer_lost}));
  EXPECT_EQ(server.outcome(to_client.tag_send(1, data)), Errc::closed);
  EXPECT_EQ(client.outcome(client.connect(address)), Errc::unreachable);
  EXPECT_EQ(client.outcome(client.connect(old)), Errc::unreachable);
  reconnect();
  EXPECT_TRUE(is_one_of(OUTCOME(client.await(to_server.write(to_server.import(old), 0, data))),
                        {Errc::invalid_argument, Errc::access_denied}));
  EXPECT_TRUE(is_blank(target.bytes));
  client.await(to_server.write(to_server.import(fresh.descriptor()), 0, data));
  EXPECT_TRUE(same(target.bytes, data));
  EXPECT_TRUE(works());
}

TEST_P(Stopping, RequestFromBeforeARestartCannotBeAccepted) {
  Listener listener = server.listen("127.0.0.1:0");
  auto connecting = client.start(client.connect(listener.address()));
  ConnectionRequest request = server.await(listener.next_request());
  restart_server();
  EXPECT_EQ(server.outcome(request.accept()), Errc::closed);
  EXPECT_EQ(connecting.outcome(), Errc::rejected);
}

TEST_P(Stopping, ConnectThatStartsAfterARestartGivesTheWorkersNewId) {
  Listener listener = client.listen("127.0.0.1:0");
  Task<Endpoint> not_started = server.connect(listener.address());
  restart_server();
  const auto connecting = server.start(std::move(not_started));
  Endpoint accepted = client.await(listener.accept());
  const Exposed target(server, route(), small);
  EXPECT_NO_THROW(static_cast<void>(accepted.import(target.grant.descriptor())));
}

TEST_P(Stopping, QueuePairWorksAfterARestartUnderANewDescriptorAlone) {
  QueueEnd near(client, 8, {.retry_timeout = 20ms});
  QueueEnd far(server, 8);
  const Descriptor old = far.pair.descriptor();
  const WorkRequest add = WorkRequest::fetch_add(near.region.local(), far.region.remote(), 1);
  restart_server();
  far.pair.reset();
  far.pair.connect(near.pair.descriptor());
  near.pair.connect(old);
  if (departs(Departure::psn_is_no_secret)) {
    EXPECT_NE(far.pair.descriptor(), old);
  } else {
    EXPECT_TRUE(failed_as(client.outcome(near.pair.execute(add)), Status::retries_exceeded));
  }

  near.pair = QueuePair(near.domain);
  far.pair.reset();
  near.connect(far);
  EXPECT_EQ(client.outcome(near.pair.execute(add)), success);
  EXPECT_EQ(word_in(far.bytes), 1U);
}

}  // namespace
}  // namespace verbline::test
