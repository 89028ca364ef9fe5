#include <sys/resource.h>
#include <sys/socket.h>

#include <deque>
#include <vector>

#include "connect/handshake_socket.hpp"
#include "net/unix_socket.hpp"

#include "descriptor/descriptor_data.hpp"
#include "descriptor/transport_bits.hpp"
#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"
#include "support/wire.hpp"
#include "transport/registry.hpp"

// Who gets in: callers that speak the handshake by hand, at each of a worker's sockets.

namespace verbline::test {
namespace {

using detail::Credential;

enum class Socket : std::uint8_t { unix_socket, worker_port, listener };

void PrintTo(Socket socket, std::ostream* out) {
  *out << std::array{"unix_socket", "worker_port", "listener"}.at(static_cast<std::size_t>(socket));
}

class Caller {
 public:
  explicit Caller(detail::Fd socket) : socket_(std::move(socket)) {}

  void send(Bytes bytes) const {
    checked(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), "send");
  }

  [[nodiscard]] const detail::Fd& socket() const { return socket_; }

  /// The next message, or nothing if the worker has hung up.
  template <class Message>
  std::optional<Message> recv() {
    drive_until([this] { return is_readable(socket_.get()); }, socket_.get());
    Buffer bytes(sizeof(detail::Preamble) + detail::max_body);
    const ssize_t size = ::recv(socket_.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) {
      return std::nullopt;
    }
    detail::Decoder in(Bytes(bytes).first(static_cast<std::size_t>(size)));
    in.bytes(sizeof(detail::Preamble));
    Message message;
    decode(in, message);
    return message;
  }

 private:
  detail::Fd socket_;
};

class Admission : public testing::TestWithParam<Socket> {
 protected:
  /// Only a guard, never the timeout, may end a handshake, unless a test says otherwise.
  void open(std::chrono::milliseconds timeout = 1h) {
    server.emplace(ContextOptions{}, WorkerOptions{.handshake_timeout = timeout});
    const detail::DescriptorData data = detail::data_of(server->address());
    hello.worker_id = data.worker.worker_id;
    if (GetParam() == Socket::listener) {
      listener = server->listen("127.0.0.1:0", {.key = "key"});
      place = data.worker.addresses.at(0);
      place.port = listener.address().port();
      key = detail::sha256(bytes_of(std::string_view("key")));
    } else {
      hello.credential = Credential::worker;
      place = data.worker.addresses.at(0);
      key = detail::sha256(data.secret);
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
      return Caller(detail::connect_unix(hello.worker_id));
    }
    detail::Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_storage address{};
    const socklen_t size = place.store(address);
    checked(::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), size), "connect");
    return Caller(std::move(socket));
  }

  detail::Proof greet(Caller& caller, const detail::Digest& secret) const {
    caller.send(wire(hello));
    return {proofs_of(secret, hello, caller.recv<detail::Challenge>().value()).of_client()};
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
    const detail::Proof proof = greet(caller, wrong);
    EXPECT_EQ(open_fds().size(), fds + 2) << "there is more than the two ends of its socket";
    caller.send(wire(proof));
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
  Caller first = call();
  const detail::Proof proof = greet(first, key);
  first.send(wire(proof));
  ASSERT_EQ(first.recv<detail::AuthReply>().value().refusal, success);

  Caller second = call();
  second.send(wire(hello));
  ASSERT_TRUE(second.recv<detail::Challenge>());
  second.send(wire(proof));
  EXPECT_EQ(second.recv<detail::AuthReply>().value().refusal, Errc::access_denied);
}

TEST_P(Admission, ProofIsForOneHelloAlone) {
  Caller caller = call();
  caller.send(wire(hello));
  detail::Hello other = hello;
  other.object_id = 1;
  const detail::Proofs proofs = proofs_of(key, other, caller.recv<detail::Challenge>().value());
  caller.send(wire(detail::Proof{proofs.of_client()}));
  EXPECT_EQ(caller.recv<detail::AuthReply>().value().refusal, Errc::access_denied);
}

TEST_P(Admission, UnknownRecordIsSkippedAndCoveredByTheProof) {
  const auto accepted = server->start(accept());
  const Buffer body = joined(body_of(wire(hello)), raw(std::array<std::uint8_t, 4>{0x7f, 1, 0, 9}));
  const detail::Preamble preamble{.size = static_cast<std::uint16_t>(body.size())};
  for (const bool covers_record : {true, false}) {
    Caller caller = call();
    caller.send(joined(bytes_of(preamble), body));
    const Buffer challenge = wire(caller.recv<detail::Challenge>().value());
    const Buffer transcript =
        joined(covers_record ? Bytes(body) : body_of(wire(hello)), body_of(challenge));
    caller.send(wire(detail::Proof{detail::Proofs(key, transcript).of_client()}));
    EXPECT_EQ(caller.recv<detail::AuthReply>().value().refusal,
              covers_record ? success : Errc::access_denied);
  }
}

TEST_P(Admission, ClientThatKeepsAskingForAnUnknownTransportIsDropped) {
  const auto accepted = server->start(accept());
  Caller caller = call();
  caller.send(wire(greet(caller, key)));
  ASSERT_EQ(caller.recv<detail::AuthReply>().value().refusal, success);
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
    Caller caller = call();
    caller.send(bytes);
    static_cast<void>(caller.recv<detail::Proof>());
    EXPECT_FALSE(caller.recv<detail::Proof>());
  }
  expect_serves();
}

TEST_P(Admission, SilentAndSlowCallersTimeOut) {
  open(100ms);
  const auto accepted = server->start(accept());
  Caller silent = call();
  Caller slow = call();
  slow.send(Bytes(wire(hello)).first(9));
  EXPECT_FALSE(silent.recv<detail::Challenge>());
  EXPECT_FALSE(slow.recv<detail::Challenge>());
  EXPECT_EQ(server->counters().callers_refused, 2U);
}

TEST_P(Admission, MoreSilentCallersThanThereIsRoomForStarveNoTrueOne) {
  with_room_for_64([this] {
    std::deque<Caller> silent;
    while (silent.size() < 200) {
      silent.push_back(call());
      silent.back().send(Bytes(wire(hello)).first(silent.size() % 20));
    }
    expect_serves();
    EXPECT_GT(server->counters().callers_refused, 100U);
  });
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
      callers.back().send(wire(hello));
      ASSERT_TRUE(callers.back().recv<detail::Challenge>());
    }
    EXPECT_FALSE(is_readable(callers.front().socket().get()));
  });
}

TEST_P(Admission, CallersThatStallAfterTheirProofStarveNoTrueOne) {
  std::deque<Caller> stalled;
  while (stalled.size() < 200) {
    Caller& caller = stalled.emplace_back(call());
    caller.send(wire(greet(caller, key)));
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
  const detail::Proof proof = greet(caller, key);
  EXPECT_FALSE(passes_file());
  caller.send(wire(proof));
  ASSERT_EQ(caller.recv<detail::AuthReply>().value().refusal, success);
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
    hello.credential = Credential::listener_for_queue_pair;
    Caller caller = call();
    caller.send(wire(greet(caller, key)));
    return caller;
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
