#include <sys/resource.h>
#include <sys/socket.h>

#include <deque>
#include <thread>
#include <vector>

#include "connect/handshake_socket.hpp"
#include "net/unix_socket.hpp"

#include "descriptor/descriptor_data.hpp"
#include "descriptor/transport_bits.hpp"
#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/scripted_peer.hpp"
#include "support/system.hpp"
#include "transport/registry.hpp"

// Who gets in: callers that speak the handshake by hand, at each of a worker's sockets.

namespace verbline::test {
namespace {

using detail::Credential;

enum class Socket : std::uint8_t { unix_socket, worker_port, listener };

void PrintTo(Socket socket, std::ostream* out) {
  *out << std::array{"unix_socket", "worker_port", "listener"}.at(static_cast<std::size_t>(socket));
}

using Caller = ScriptedPeer;

class Admission : public testing::TestWithParam<Socket> {
 protected:
  /// Only a guard, never the timeout, may end a handshake, unless a test says otherwise.
  void open(std::chrono::milliseconds timeout = 1h) {
    server.emplace(ContextOptions{}, WorkerOptions{.handshake_timeout = timeout});
    const detail::DescriptorData data = detail::data_of(server->address());
    if (GetParam() == Socket::listener) {
      listener = server->listen("127.0.0.1:0", {.key = "key"});
      place = data.worker.addresses.at(0);
      place.port = listener.address().port();
      key = detail::listener_psk_now("key");
    } else {
      identity = {.credential = Credential::worker, .worker_id = data.worker.worker_id};
      place = data.worker.addresses.at(0);
      key = detail::psk_of(data.secret);
    }
  }

  void SetUp() override { open(); }

  /// Runs `test` in a child process, whose server screens 64 callers at a time.
  template <class Body>
  void with_room_for_64(Body test) {
    PeerProcess(
        [&](Channel& /*test*/) {
          const rlimit room_for_64{512, 512};
          checked(::setrlimit(RLIMIT_NOFILE, &room_for_64), "setrlimit");
          open();
          test();
        },
        PeerProcess::Files::inherited)
        .join();
  }

  [[nodiscard]] Caller call() const {
    if (GetParam() == Socket::unix_socket) {
      return Caller(detail::connect_unix(identity.worker_id));
    }
    detail::Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_storage address{};
    const socklen_t size = place.store(address);
    checked(::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), size), "connect");
    return Caller(std::move(socket));
  }

  /// A caller that has proved the key, and has sent `message` as its hello.
  [[nodiscard]] Caller greet(const Buffer& message) const {
    Caller caller = call();
    EXPECT_TRUE(caller.connect(identity, key));
    caller.send(message);
    return caller;
  }
  [[nodiscard]] Caller greet() const { return greet(wire(hello)); }

  static Errc refusal_of(Caller& caller) {
    return caller.recv<detail::AuthReply>().value().refusal;
  }

  Task<Endpoint> accept() {
    return GetParam() == Socket::listener ? listener.accept() : server->accept();
  }

  void expect_serves() {
    Node client(ContextOptions{.transports = GetParam() == Socket::unix_socket ? Transport::shm
                                                                               : Transport::tcp});
    auto accepted = server->start(accept());
    Endpoint peer = client.await(GetParam() == Socket::listener
                                     ? client.connect(listener.address(), {.key = "key"})
                                     : client.connect(server->address()));
    const Endpoint other_end = accepted.get();
    EXPECT_TRUE(delivers(client, peer, *server));
  }

  std::optional<Node> server;
  Listener listener;
  detail::IpAddress place;
  detail::Identity identity;
  detail::Digest key{};
  detail::Hello hello{.client = {.transports = detail::transports_from_bits(3), .worker_id = 1}};
};
INSTANTIATE_TEST_SUITE_P(At, Admission,
                         testing::Values(Socket::unix_socket, Socket::worker_port,
                                         Socket::listener),
                         testing::PrintToStringParamName());

TEST_P(Admission, WrongOrMissingSecretIsRefusedBeforeAnythingIsMadeForIt) {
  const auto accepted = server->start(accept());
  settle();
  const std::size_t fds = open_fds().size();
  for (const detail::Digest& wrong : {detail::Digest{}, detail::sha256(Bytes())}) {
    Caller caller = call();
    settle();
    EXPECT_EQ(open_fds().size(), fds + 2) << "there is more than the two ends of its socket";
    EXPECT_FALSE(caller.connect(identity, wrong));
    EXPECT_TRUE(caller.tls().was_ended_by_peer()) << "it got no alert";
    const detail::AuthReply auth_reply = caller.recv<detail::AuthReply>().value();
    EXPECT_EQ(auth_reply.refusal, Errc::access_denied);
    EXPECT_EQ(auth_reply.socket_name, 0U);
    EXPECT_FALSE(caller.recv<detail::TransportRequest>());
  }
  EXPECT_EQ(open_fds().size(), fds);
  EXPECT_EQ(to_string(server->counters()), "callers_refused=2");
}

TEST_P(Admission, ReplayedHandshakeFails) {
  auto accepted = server->start(accept());
  Caller first = greet();
  ASSERT_EQ(refusal_of(first), success);

  Caller second = call();
  second.send_in_clear(first.recording());
  drive_until([&] { return server->counters().callers_refused == 1; });
}

TEST_P(Admission, AlteredHelloFails) {
  const auto accepted = server->start(accept());
  Caller caller = call();
  ASSERT_TRUE(caller.connect(identity, key));
  Buffer sealed(kib);
  MutableBytes space = sealed;
  ASSERT_TRUE(caller.tls().write(wire(hello), space));
  sealed.resize(sealed.size() - space.size());
  sealed[20] ^= std::byte{1};
  caller.send_in_clear(sealed);
  EXPECT_FALSE(caller.recv<detail::AuthReply>());
  EXPECT_EQ(server->counters().callers_refused, 1U);
}

TEST_P(Admission, HelloWithoutTlsIsNotServed) {
  const auto accepted = server->start(accept());
  for (const bool after_tls : {false, true}) {
    Caller caller = call();
    ASSERT_TRUE(!after_tls || caller.connect(identity, key));
    caller.send_in_clear(wire(hello));
    EXPECT_TRUE(same(caller.recv_bytes(), raw(detail::Preamble())));
    EXPECT_TRUE(caller.recv_bytes().empty());
  }
}

TEST_P(Admission, UnknownRecordIsSkipped) {
  const auto accepted = server->start(accept());
  const Buffer body = joined(body_of(wire(hello)), raw(std::array<std::uint8_t, 4>{0x7f, 1, 0, 9}));
  const detail::Preamble preamble{.size = static_cast<std::uint16_t>(body.size())};
  Caller caller = greet(joined(bytes_of(preamble), body));
  EXPECT_EQ(refusal_of(caller), success);
}

TEST_P(Admission, ClientThatKeepsAskingForAnUnknownTransportIsDropped) {
  const auto accepted = server->start(accept());
  Caller caller = greet();
  ASSERT_EQ(refusal_of(caller), success);
  const Buffer request = wire(detail::TransportRequest{.transport = Transport{6}});
  for (std::size_t round = 0; round <= detail::registered_transports().size(); ++round) {
    caller.send(request);
    EXPECT_FALSE(caller.recv<detail::TransportReply>().value().transport);
  }
  caller.send(request);
  EXPECT_FALSE(caller.recv<detail::TransportReply>());
}

TEST_P(Admission, NewerOrMalformedCallerIsTurnedAway) {
  for (const Buffer& bytes : {wire(hello, 0, detail::wire_version + 1), wire(hello, -1)}) {
    EXPECT_FALSE(greet(bytes).recv<detail::AuthReply>());
  }
  expect_serves();
}

TEST_P(Admission, SilentAndSlowCallersTimeOut) {
  open(100ms);
  const auto accepted = server->start(accept());
  Caller silent = call();
  Caller slow = call();
  slow.send_in_clear(Bytes(greet().recording()).first(9));
  Caller unfinished = call();
  unfinished.begin(to_string(identity), key);
  ASSERT_TRUE(unfinished.finish());
  for (Caller* caller : {&silent, &slow, &unfinished}) {
    EXPECT_EQ(refusal_of(*caller), Errc::timed_out);
    EXPECT_FALSE(caller->recv<detail::AuthReply>());
  }
  EXPECT_GE(server->counters().callers_refused, 3U);
}

TEST_P(Admission, TimeForWhichTheServerIsBusyCountsAgainstNoCaller) {
  constexpr auto timeout = 200ms;
  open(timeout);
  const auto accepted = server->start(accept());
  const auto be_busy = [&] { std::this_thread::sleep_for(timeout + 50ms); };
  Caller caller = call();
  settle();
  caller.begin(to_string(identity), key);
  be_busy();
  ASSERT_TRUE(caller.finish());
  caller.send(wire(hello));
  be_busy();
  ASSERT_EQ(refusal_of(caller), success);
  caller.send(wire(detail::TransportRequest{.transport = Transport{6}}));
  be_busy();
  EXPECT_TRUE(caller.recv<detail::TransportReply>());
}

TEST_P(Admission, MoreSilentCallersThanThereIsRoomForStarveNoTrueOne) {
  with_room_for_64([this] {
    const Buffer true_start = greet().recording();
    std::deque<Caller> silent;
    while (silent.size() < 200) {
      silent.push_back(call());
      silent.back().send_in_clear(Bytes(true_start).first(silent.size() % 20));
    }
    expect_serves();
    EXPECT_GT(server->counters().callers_refused, 100U);
  });
}

TEST_P(Admission, CallerThatHasAnsweredIsNotEvictedByABusyServer) {
  with_room_for_64([this] {
    const auto accepted = server->start(accept());
    std::deque<Caller> callers;
    while (callers.size() < 64) {
      callers.push_back(call());
    }
    settle();
    callers.push_back(call());
    for (Caller& caller : callers) {
      caller.begin(to_string(identity), key);
    }
    std::this_thread::sleep_for(300ms);
    for (Caller& caller : callers) {
      ASSERT_TRUE(caller.finish());
      caller.send(wire(hello));
    }
    EXPECT_EQ(server->counters().callers_refused, 0U);
  });
}

TEST_P(Admission, ClientThatWasDroppedForBeingSlowCallsAgain) {
  open(50ms);
  Node client(ContextOptions{.transports = GetParam() == Socket::unix_socket ? Transport::shm
                                                                             : Transport::tcp});
  auto accepted = server->start(accept());
  auto connecting = client.start(GetParam() == Socket::listener
                                     ? client.connect(listener.address(), {.key = "key"})
                                     : client.connect(server->address()));
  client.paused = true;
  drive_until([&] { return server->counters().callers_refused == 1; });
  client.paused = false;
  Endpoint peer = connecting.get();
  const Endpoint other_end = accepted.get();
  EXPECT_TRUE(delivers(client, peer, *server));
}

TEST_P(Admission, SlowCallerKeepsItsPlaceWhileNoOtherWaits) {
  with_room_for_64([this] {
    const auto accepted = server->start(accept());
    std::deque<Caller> callers;
    while (callers.size() < 64) {
      if (callers.size() == 63) {
        // From now on the others could be turned out.
        server->await(sleep_for(300ms));
      }
      callers.push_back(call());
      settle();
    }
    EXPECT_FALSE(is_readable(callers.front().socket().get()));
  });
}

TEST_P(Admission, CallersThatStallAfterTheirProofStarveNoTrueOne) {
  std::deque<Caller> stalled;
  while (stalled.size() < 200) {
    stalled.push_back(greet());
  }
  expect_serves();
}

using UnixAdmission = Admission;
INSTANTIATE_TEST_SUITE_P(At, UnixAdmission, testing::Values(Socket::unix_socket),
                         testing::PrintToStringParamName());

TEST_P(UnixAdmission, StrangerCanPassNoFile) {
  Caller caller = call();
  if (!detail::set_files(caller.socket(), detail::Files::taken)) {
    GTEST_SKIP() << "this kernel cannot refuse files on a Unix socket";
  }
  const detail::Fd file(::dup(STDERR_FILENO));
  const auto passes_file = [&] {
    return detail::send_with_file(caller.socket(), pattern(1), file);
  };
  EXPECT_FALSE(passes_file());
  caller.begin(to_string(identity), key);
  settle();
  EXPECT_FALSE(passes_file());
  ASSERT_TRUE(caller.finish());
  caller.send(wire(hello));
  ASSERT_EQ(refusal_of(caller), success);
  EXPECT_TRUE(passes_file());
}

class QueuePairAdmission : public Admission {
 protected:
  struct Side {
    explicit Side(Worker& worker) : domain(worker), queue_pair(domain) {}

    ProtectionDomain domain;
    QueuePair queue_pair;
  };

  /// A caller that has proved the key, and says no more.
  Caller stall() {
    hello.purpose = detail::Purpose::software_queue_pair;
    return greet();
  }

  Pending<void> knock(Node& client, Side& side) const {
    return client.start(side.queue_pair.connect(listener.address(), {.key = "key"}));
  }
};
INSTANTIATE_TEST_SUITE_P(At, QueuePairAdmission, testing::Values(Socket::listener),
                         testing::PrintToStringParamName());

TEST_P(QueuePairAdmission, CallersThatStallAfterTheirProofStarveNoTrueOne) {
  std::deque<Caller> stalled;
  while (stalled.size() < 200) {
    stalled.push_back(stall());
  }
  Node client;
  Side near(client);
  Side far(*server);
  auto accepting = server->start(listener.accept(far.queue_pair));
  EXPECT_EQ(knock(client, near).outcome(), success);
  EXPECT_EQ(accepting.outcome(), success);
}

TEST_P(QueuePairAdmission, PeerThatWasPassedOverOrWhoseAcceptWasCancelledGetsTheNext) {
  Node slow;
  Side slow_side(slow);
  auto slow_knock = knock(slow, slow_side);
  ASSERT_TRUE(slow_knock.waits());
  slow.paused = true;

  Side first(*server);
  auto cancelled = server->start(listener.accept(first.queue_pair));
  ASSERT_TRUE(cancelled.waits());
  cancelled.cancel();
  EXPECT_EQ(cancelled.outcome(), Errc::cancelled);

  Node quick;
  Side quick_side(quick);
  auto accepting = server->start(listener.accept(first.queue_pair));
  EXPECT_EQ(knock(quick, quick_side).outcome(), success);
  EXPECT_EQ(accepting.outcome(), success);

  slow.paused = false;
  Side second(*server);
  EXPECT_EQ(server->outcome(listener.accept(second.queue_pair)), success);
  EXPECT_EQ(slow_knock.outcome(), success);
}

TEST_P(QueuePairAdmission, PeerThatLeftAfterItsChoiceTakesNoQueuePair) {
  Node client;
  Side leaver(client);
  auto leaving = knock(client, leaver);
  ASSERT_TRUE(leaving.waits());
  client.paused = true;
  Side far(*server);
  auto given_up = server->start(listener.accept(far.queue_pair));
  ASSERT_TRUE(given_up.waits());
  given_up.destroy();
  client.paused = false;
  ASSERT_TRUE(leaving.waits());
  leaving.destroy();

  auto accepting = server->start(listener.accept(far.queue_pair));
  EXPECT_TRUE(accepting.waits());
  Side stayer(client);
  EXPECT_EQ(knock(client, stayer).outcome(), success);
  EXPECT_EQ(accepting.outcome(), success);
}

}  // namespace
}  // namespace verbline::test
