#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "support/everything.hpp"
#include "support/log.hpp"
#include "support/raw_socket.hpp"
#include "support/system.hpp"

// A process that is short of descriptors, memory or threads falls back, or fails clearly.

namespace verbline::test {
namespace {

void in_own_process(const std::function<void()>& body) {
  PeerProcess([&](Channel& /*test*/) { body(); }).join();
}

void set_limit(int resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  checked(::setrlimit(resource, &limit), "setrlimit");
}

/// Whether a worker whose `accept` keeps failing rests in between, and says why once.
void expect_no_spin(Node& node, const LogBook& log, std::string_view cause) {
  const Usage usage;
  node.await(sleep_for(300ms));
  EXPECT_GT(usage.sleeps(), 2);
  EXPECT_LT(usage.cpu_time(), 150ms);
  EXPECT_EQ(log.count(cause), 1U) << log.text();
}

TEST(Shortage, ForbiddenAcceptIsLoggedOnceAndNotSpunOn) {
  in_own_process([] {
    const LogBook log;
    Node node(log.context());
    const Listener listener = node.listen("127.0.0.1:0");
    const RawSocket caller = RawSocket::connected_to(listener.address().port());
    forbid_system_calls({SYS_accept4}, EPERM);
    expect_no_spin(node, log, "accept: Operation not permitted");
  });
}

TEST(Shortage, ForbiddenThreadsLeaveAWorkerWithoutItsAgent) {
  in_own_process([] {
    const LogBook log;
    forbid_system_calls({SYS_clone, SYS_clone3}, EPERM);
    Node owner(log.context(), {}, Helped::by_agent);
    const Exposed target(owner, {}, small);
    EXPECT_EQ(log.count("no agent"), 1U) << log.text();
    Node writer;
    Endpoint peer = writer.await(writer.connect(target.grant.descriptor()));
    writer.await(peer.write(peer.import(target.grant.descriptor()), 0, pattern(small)));
    EXPECT_TRUE(same(target.bytes, pattern(small)));
  });
}

TEST(Shortage, CallThatAWorkerCannotDoWithoutIsNamed) {
  for (const auto& [number, name] :
       {std::pair(SYS_epoll_create1, "epoll_create"), std::pair(SYS_eventfd2, "eventfd"),
        std::pair(SYS_timerfd_create, "timerfd_create")}) {
    in_own_process([call = number, words = name] {
      forbid_system_calls({call}, EPERM);
      const Outcome outcome = OUTCOME(Worker(Context()).run(sleep_for(1ms)));
      EXPECT_EQ(outcome, std::errc::operation_not_permitted);
      EXPECT_TRUE(mentions(outcome.message(), words));
    });
  }
}

TEST(Shortage, LimitOnFileSizesMovesAConnectionToTcp) {
  in_own_process([] {
    PeerProcess server(serve_everything);
    set_limit(RLIMIT_FSIZE, mib);
    Node node;
    EXPECT_EQ(node.context().allocate(2 * mib).size(), 2 * mib);
    Endpoint peer = node.await(node.connect(server.hear_descriptor()));
    EXPECT_EQ(peer.transport(), Transport::tcp);
    EXPECT_TRUE(mentions(peer.transport_reason(), "ulimit -f"));
    use_everything_of(server, node, peer);
    server.join();
  });
}

/// A sanitizer needs address space, and descriptors, of its own.
class Limits : public testing::Test {
 protected:
  void SetUp() override {
#if defined(VERBLINE_TEST_ASAN) || defined(VERBLINE_TEST_TSAN)
    GTEST_SKIP() << "a sanitizer does not survive these limits";
#endif
  }

  static void leave_address_space(std::size_t spare) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    set_limit(RLIMIT_AS, (pages * static_cast<std::size_t>(::getpagesize())) + spare);
  }
};

TEST_F(Limits, CallerWaitsForADescriptorWithoutASpin) {
  in_own_process([] {
    const LogBook log;
    Node node(log.context());
    Listener listener = node.listen("127.0.0.1:0");
    PeerProcess caller([&](Channel& test) {
      Node own;
      test.hear();
      Endpoint peer = own.await(own.connect(listener.address()));
      own.await(peer.close());
    });
    auto accepted = node.start(listener.accept());
    node.await(sleep_for(1ms));
    set_limit(RLIMIT_NOFILE, 3);
    caller.tell();
    drive_until([&] { return !log.text().empty(); });
    expect_no_spin(node, log, "Too many open files");
    set_limit(RLIMIT_NOFILE, 1024);
    EXPECT_EQ(accepted.outcome(), success);
    caller.join();
  });
}

TEST_F(Limits, SilentCallersLeaveAProcessMostOfItsDescriptors) {
  PeerProcess server([](Channel& test) {
    set_limit(RLIMIT_NOFILE, 48);
    Node node(ContextOptions{}, {.handshake_timeout = 1h});
    Listener listener = node.listen("127.0.0.1:0", {.key = "key"});
    test.tell(to_string(listener.address()));
    Endpoint peer = node.await(listener.accept());
    EXPECT_EQ(OUTCOME(node.context().allocate(small)), success);
    node.await(echo(peer, small));
  });
  const SocketAddress address = SocketAddress::parse(server.hear());
  std::vector<RawSocket> silent;
  while (silent.size() < 50) {
    silent.push_back(RawSocket::connected_to(address.port()));
  }
  Node node;
  Endpoint peer = node.await(node.connect(address, {.key = "key"}));
  node.await(ping(peer, small));
  node.await(peer.close());
  server.join();
}

TEST_F(Limits, GrantThatCannotBeMappedIsReachedAnotherWay) {
  in_own_process([] {
    PeerProcess server(memory_server({}, 64 * mib));
    Node node;
    const Descriptor grant = server.hear_descriptor();
    Endpoint peer = node.await(node.connect(grant));
    leave_address_space(8 * mib);
    const Outcome refusal = OUTCOME(node.context().allocate(64 * mib));
    EXPECT_EQ(refusal, std::errc::not_enough_memory);
    EXPECT_TRUE(mentions(refusal.message(), "67108864 bytes"));
    const RemoteMemory memory = peer.import(grant);
    Buffer copy(mib);
    node.await(peer.read(memory, 0, copy));
    EXPECT_TRUE(same(copy, pattern(mib)));
    EXPECT_NE(memory.path(), AccessPath::mapped);
  });
}

TEST_F(Limits, RunningOutOfAddressSpaceFailsAConnectionAndNotTheWorker) {
  in_own_process([] {
    PeerProcess server(memory_server({}, small));
    Node node;
    const Descriptor grant = server.hear_descriptor();
    Endpoint first = node.await(node.connect(grant));
    leave_address_space(256 * kib);
    EXPECT_TRUE(mentions(node.outcome(node.connect(grant)).message(), "Cannot allocate memory"));
    Buffer copy(small);
    node.await(first.read(first.import(grant), 0, copy));
    EXPECT_TRUE(same(copy, pattern(small)));
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    EXPECT_EQ(node.outcome(node.connect(grant)), success);
  });
}

}  // namespace
}  // namespace verbline::test
