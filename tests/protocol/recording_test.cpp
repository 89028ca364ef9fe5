#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "api/gateway.hpp"
#include "api/parley.hpp"
#include "engine/frames.hpp"
#include "protocol/frames.hpp"
#include "saved_formats.hpp"
#include "support/fixture.hpp"
#include "support/queue_end.hpp"
#include "support/raw_socket.hpp"
#include "transport/transport_bits.hpp"
#include "wire.hpp"

// The recorded connections of tests/formats: read, and played to this build from either side.

namespace verbline::test {
namespace {

using detail::DescriptorData;
using detail::Digest;
using detail::transports_from_bits;

Bytes ascii(std::string_view text) { return bytes_of(text); }

/// What a proof begins with: a word and a zero byte.
Buffer label(std::string_view word) { return joined(ascii(word), Buffer(1)); }

/// A message of a handshake, or a frame.
struct Line {
  [[nodiscard]] Buffer whole() const { return joined(head, body); }

  bool from_caller = false;
  std::string name;
  Buffer head;
  Buffer body;
};

using Recording = std::vector<Line>;

/// The first lines of every recording.
enum Step : std::uint8_t { hello, challenge, proof, ruling, choice, confirmation, first_frame };

Recording recorded(const std::string& name) {
  std::ifstream file(SAVED_FORMATS "/wire-1/" + name + ".txt");
  Recording lines;
  for (std::string text; std::getline(file, text);) {
    std::string side;
    std::string title;
    std::string head;
    std::string body;
    std::istringstream(text) >> side >> title >> head >> body;
    if (side != "#") {
      lines.push_back({side == ">", title, from_hex(head), from_hex(body)});
    }
  }
  if (lines.size() <= first_frame) {
    throw std::runtime_error("the recording '" + name + "' is missing or cut short");
  }
  return lines;
}

constexpr std::string_view listeners_key = "open sesame";
constexpr Tag recorded_tag = 0x1122'3344'5566'7788;
constexpr std::uint32_t recorded_immediate = 0xa1b2'c3d4;

template <class Message>
Message decoded(const Line& line) {
  detail::Decoder in(line.body);
  Message message;
  decode(in, message);
  EXPECT_TRUE(in.ok() && in.rest().empty()) << line.name;
  EXPECT_TRUE(same(wire(message, 0, 1), line.whole())) << line.name;
  return message;
}

void expect_side(const detail::Introduction& side, unsigned transports, std::uint64_t worker_id,
                 std::string_view nonce) {
  EXPECT_EQ(side.transports, transports_from_bits(transports));
  EXPECT_EQ(side.worker_id, worker_id);
  EXPECT_EQ(side.place.network_id, saved_network);
  EXPECT_EQ(side.place.pid_space_id, 0x4635'85be'1c69'3c6bU);
  EXPECT_EQ(side.pid, 7996U);
  EXPECT_EQ(side.nonce, sixteen(nonce));
}

void expect_tcp(const Line& line, std::string_view obstacle) {
  const auto chosen = decoded<detail::Choice>(line);
  EXPECT_EQ(chosen.transport, Transport::tcp);
  EXPECT_EQ(chosen.obstacle, obstacle);
  EXPECT_TRUE(chosen.offer.empty() && chosen.queue_pairs.empty() && chosen.verbs_obstacle.empty());
}

/// Checks all that follows the challenge.
detail::Proofs expect_agreement(const Recording& lines, Bytes secret) {
  const detail::Proofs proofs(detail::sha256(secret), decoded<detail::Hello>(lines[hello]),
                              decoded<detail::Challenge>(lines[challenge]));
  EXPECT_EQ(decoded<detail::Proof>(lines[proof]).digest, proofs.of_caller());
  const auto ruled = decoded<detail::Ruling>(lines[ruling]);
  EXPECT_EQ(ruled.refusal, success);
  EXPECT_EQ(ruled.reason, "");
  EXPECT_EQ(ruled.proof, proofs.of_answerer());
  EXPECT_TRUE(ruled.may_send);
  EXPECT_EQ(ruled.socket_name, 0U);
  expect_tcp(lines[choice], "the settings leave it out");
  expect_tcp(lines[confirmation], "the peer does not offer it");
  return proofs;
}

TEST(RecordedHandshakes, ByAGrantsDescriptorKeepsItsFieldsAndProofs) {
  const Recording lines = recorded("grant");
  const auto opening = decoded<detail::Hello>(lines[hello]);
  expect_side(opening.caller, 2, 0x5163'fb89'26b8'5453, "7c8f3c5242133cfc77894d9a86374ddc");
  EXPECT_EQ(opening.credential, detail::Credential::grant);
  EXPECT_EQ(opening.worker_id, grants_owner);
  EXPECT_EQ(opening.object_id, 1U);
  expect_side(decoded<detail::Challenge>(lines[challenge]).answerer, 3, grants_owner,
              "8219f5659cea1231ad0405aed51e9125");

  const detail::Secret secret = saved("grant").secret;
  const detail::Proofs proofs = expect_agreement(lines, secret);
  const auto import = std::ranges::find(lines, "import", &Line::name);
  ASSERT_NE(import, lines.end());
  EXPECT_TRUE(same(detail::import_proof(secret, proofs.session()), import->body));
  // Only a move to shm sends this.
  EXPECT_TRUE(same(proofs.ticket(),
                   from_hex("626c65893bb22a99c8d58980397d4b9ef07d7bafea901cdc4c875c5da7f2ded1")));
}

TEST(RecordedHandshakes, ByAListenersKeyKeepsItsFieldsAndProofs) {
  const Recording lines = recorded("listener");
  const auto opening = decoded<detail::Hello>(lines[hello]);
  expect_side(opening.caller, 2, 0xceac'f8a9'37db'a3e1, "eed62992cbe2d025cf93634387ae8206");
  EXPECT_EQ(opening.credential, detail::Credential::listener);
  EXPECT_EQ(opening.worker_id, 0U);
  EXPECT_EQ(opening.object_id, 0U);
  expect_side(decoded<detail::Challenge>(lines[challenge]).answerer, 3, 0xc017'd3ac'888c'1b83,
              "3e824c7013619d0bfb890e7a7213e6a4");
  expect_agreement(lines, ascii(listeners_key));
}

TEST(RecordedHandshakes, ByAQueuePairsDescriptorKeepsItsFieldsAndProofs) {
  const Recording lines = recorded("queue_pair");
  const auto opening = decoded<detail::Hello>(lines[hello]);
  expect_side(opening.caller, 2, 0xba79'339e'85eb'df9f, "a36dd31d22e2acc2eac0463899c8e249");
  EXPECT_EQ(opening.credential, detail::Credential::queue_pair);
  EXPECT_EQ(opening.worker_id, queues_owner);
  EXPECT_EQ(opening.object_id, 0x58'dcc2U);
  expect_side(decoded<detail::Challenge>(lines[challenge]).answerer, 3, queues_owner,
              "6c6357016bbcddd06d312abaef2c4ef8");
  expect_agreement(lines, saved("queue_pair").secret);
}

/// Plays one side of a recording to a live peer, which must say what the other side did. It changes
/// only ids and proofs, at their specified offsets, and uses none of the library's codecs.
class Replay {
 public:
  /// `secret` is a descriptor's, or a listener's key.
  Replay(const std::string& name, Bytes secret)
      : lines_(recorded(name)), secret_(secret.begin(), secret.end()) {}

  /// Has the recorded caller ask for this instead.
  void aim_at(std::uint64_t worker_id, std::uint64_t object_id) {
    set(lines_[hello].body, 46, bytes_of(worker_id));
    set(lines_[hello].body, 54, bytes_of(object_id));
    for (const char* name : {"import", "target", "read", "notice", "atomic"}) {
      set_word(name, bytes_of(object_id));
    }
  }

  void set_word(std::string_view name, Bytes word) {
    for (Line& line : lines_) {
      if (line.name == name) {
        set(line.head, 8, word);
      }
    }
  }

  void call(std::uint16_t port) { play(RawSocket::connected_to(port), true); }
  void answer(RawSocket& door) { play(door.accept(), false); }

 private:
  static void set(Buffer& bytes, std::size_t offset, Bytes value) {
    std::ranges::copy(value, MutableBytes(bytes).subspan(offset).begin());
  }

  void play(RawSocket socket, bool as_caller) {
    socket_.emplace(std::move(socket));
    // The recorded pid may be some other process's by now.
    const pid_t pid = ::getpid();
    set(lines_[as_caller ? hello : challenge].body, 25, bytes_of(pid));
    for (std::size_t step = 0; step < lines_.size(); ++step) {
      Line& line = lines_[step];
      if (step == proof) {
        prove();
      }
      if (line.from_caller == as_caller) {
        socket_->send(line.whole());
        continue;
      }
      const Line heard = hear(line.head.size());
      adopt_free_fields(line, heard);
      ASSERT_TRUE(same(heard.whole(), line.whole())) << "in " << line.name << ", step " << step;
    }
  }

  void prove() {
    const Digest session = detail::sha256(joined(lines_[hello].body, lines_[challenge].body));
    const Digest key = detail::sha256(secret_);
    set(lines_[proof].body, 0, detail::hmac(key, {label("caller"), session}));
    set(lines_[ruling].body, 2, detail::hmac(key, {label("answerer"), session}));
    if (const auto import = std::ranges::find(lines_, "import", &Line::name);
        import != lines_.end()) {
      set(import->body, 0, detail::hmac(secret_, {label("import"), session}));
    }
  }

  /// Takes over what the protocol leaves to the sender.
  void adopt_free_fields(Line& line, const Line& heard) {
    if (line.name == "Choice" || line.name == "Confirmation") {
      // The obstacle is prose. The transport is before it, and five zeros follow.
      const auto length = std::to_integer<std::size_t>(heard.body.at(1));
      ASSERT_GE(heard.body.size(), 2 + length);
      const Bytes obstacle = Bytes(heard.body).subspan(1, 1 + length);
      line.body = joined(joined(Bytes(line.body).first(1), obstacle), Bytes(line.body).last(5));
      const auto size = static_cast<std::uint16_t>(line.body.size());
      set(line.head, 6, bytes_of(size));
    } else if (heard.body.size() != line.body.size()) {
      return;
    } else if (line.name == "Hello" || line.name == "Challenge") {
      // The ids, the pid and the nonce.
      set(line.body, 1, Bytes(heard.body).subspan(1, 44));
    } else if (line.name == "credit") {
      set(line.head, 8, Bytes(heard.head).last(8));
    } else if (line.name == "announce") {
      const Bytes send_id = Bytes(heard.body).first(8);
      set(line.body, 0, send_id);
      for (const char* name : {"ready", "data", "done"}) {
        set_word(name, send_id);
      }
    }
  }

  Line hear(std::size_t head_size) {
    Line line;
    line.head = take(head_size);
    line.body =
        take(head_size == 8 ? detail::Decoder(Bytes(line.head).last(2)).number<std::uint16_t>()
                            : detail::Decoder(line.head).number<std::uint32_t>());
    return line;
  }

  Buffer take(std::size_t size) {
    while (unread_.size() < size) {
      const Buffer more = socket_->receive();
      if (more.empty()) {
        throw std::runtime_error("the live peer hung up before the end of the recording");
      }
      unread_ = joined(unread_, more);
    }
    const auto end = unread_.begin() + static_cast<std::ptrdiff_t>(size);
    Buffer taken(unread_.begin(), end);
    unread_.erase(unread_.begin(), end);
    return taken;
  }

  Recording lines_;
  Buffer secret_;
  std::optional<RawSocket> socket_;
  Buffer unread_;
};

/// The same descriptor, at a port of the test's own.
DescriptorData moved_to(const RawSocket& door, const std::string& name) {
  DescriptorData data = saved(name);
  data.worker.network_id = 0;
  data.worker.addresses = {loopback(door.address().port())};
  return data;
}

class RecordedCallers : public testing::Test {
 protected:
  Node server{ContextOptions{.transports = transports_from_bits(3)}};
};

TEST_F(RecordedCallers, HolderOfAGrantIsServed) {
  Buffer memory(4096);
  const Region region = server.context().register_memory(memory);
  Grant grant =
      server.grant(region, Access::read | Access::write | Access::atomic, {.allow_messages = true});
  const DescriptorData data = fields_of(grant.descriptor());
  Replay replay("grant", data.secret);
  replay.aim_at(data.worker.worker_id, data.grant_id);
  ASSERT_NO_FATAL_FAILURE(replay.call(data.worker.addresses.at(0).port));

  Buffer message(5);
  EXPECT_EQ(server.await(server.tag_recv(recorded_tag, message)).length, 5U);
  EXPECT_EQ(text_of(message), "hello");
  const Notice notice = server.await(grant.next_notice());
  EXPECT_EQ(notice.value, 42U);
  EXPECT_EQ(notice.length, 7U);
  Buffer expected(memory.size());
  std::ranges::copy(ascii("written"), expected.begin() + 16);
  expected[32] = std::byte{5};
  EXPECT_TRUE(same(memory, expected));
}

TEST_F(RecordedCallers, HolderOfAListenersKeyIsServed) {
  Listener listener = server.listen("127.0.0.1:0", {.key = listeners_key});
  auto accepted = server.start(listener.accept());
  Buffer message(9);
  auto received = server.start(server.tag_recv(7, message));
  Replay replay("listener", ascii(listeners_key));
  ASSERT_NO_FATAL_FAILURE(replay.call(listener.address().port()));

  EXPECT_EQ(received.get().length, 9U);
  EXPECT_EQ(text_of(message), "announced");
  const ActiveMessage active = server.await(server.am_recv(9));
  EXPECT_EQ(text_of(active.header()), "head");
  EXPECT_EQ(text_of(active.payload().value()), "body");
  Endpoint peer = accepted.get();
  Buffer stream(8);
  EXPECT_EQ(server.outcome(peer.stream_recv_exactly(stream)), success);
  EXPECT_EQ(text_of(stream), "streamed");
  EXPECT_EQ(server.await(peer.stream_recv_some(stream)), 0U);
}

TEST_F(RecordedCallers, QueuePairIsServed) {
  // The other direction has a link of its own, which is never answered.
  RawSocket door = RawSocket::bound();
  door.listen();
  DescriptorData caller = moved_to(door, "queue_pair");
  caller.worker.transports = Transport::tcp;
  caller.queue_pair = 0x74'db0e;
  caller.psn = 0xf3'73e4;
  QueueEnd end(server, small);
  end.pair.connect(Descriptor::parse(token_of(caller)));
  auto received = server.start(end.pair.receive(end.region.local()));
  const DescriptorData data = fields_of(end.pair.descriptor());
  Replay replay("queue_pair", data.secret);
  replay.aim_at(data.worker.worker_id, data.queue_pair);
  ASSERT_NO_FATAL_FAILURE(replay.call(data.worker.addresses.at(0).port));

  const Completion completion = received.get();
  EXPECT_EQ(completion.immediate, recorded_immediate);
  EXPECT_EQ(text_of(Bytes(end.bytes).first(completion.length)), "posted");
}

class RecordedAnswerers : public testing::Test {
 protected:
  RecordedAnswerers() { door.listen(); }

  Task<std::string> use_grant(Descriptor grant) {
    Endpoint peer = co_await client.connect(grant);
    co_await peer.tag_send(recorded_tag, ascii("hello"));
    const RemoteMemory memory = peer.import(grant);
    co_await peer.write(memory, 16, ascii("written"), {.notify = 42});
    Buffer back(7);
    co_await peer.read(memory, 16, back);
    const std::uint64_t old = co_await peer.fetch_add(memory, 32, 5);
    co_await peer.flush();
    co_await peer.close();
    co_return std::string(text_of(back)) + ", " + std::to_string(old);
  }

  Task<> use_listener(SocketAddress address) {
    Endpoint peer = co_await client.connect(address, {.key = listeners_key});
    co_await peer.tag_send_sync(7, ascii("announced"));
    co_await peer.am_send(9, ascii("head"), ascii("body"));
    co_await peer.stream_send(ascii("streamed"));
    co_await peer.stream_shutdown();
    co_await peer.close();
  }

  Node client{ContextOptions{.transports = Transport::tcp}};
  RawSocket door = RawSocket::bound();
};

TEST_F(RecordedAnswerers, OwnerOfAGrantIsUnderstood) {
  const DescriptorData grant = moved_to(door, "grant");
  auto used = client.start(use_grant(Descriptor::parse(token_of(grant))));
  Replay replay("grant", grant.secret);
  ASSERT_NO_FATAL_FAILURE(replay.answer(door));
  EXPECT_EQ(used.get(), "written, 0");
}

TEST_F(RecordedAnswerers, ListenerIsUnderstood) {
  auto used = client.start(use_listener(door.address()));
  Replay replay("listener", ascii(listeners_key));
  ASSERT_NO_FATAL_FAILURE(replay.answer(door));
  EXPECT_EQ(used.outcome(), success);
}

TEST_F(RecordedAnswerers, QueuePairIsUnderstood) {
  const DescriptorData peer = moved_to(door, "queue_pair");
  QueueEnd end(client, small, {.retry_timeout = patience()});
  std::ranges::copy(ascii("posted"), end.bytes.begin());
  const QueuePairParameters own = end.pair.parameters();
  end.pair.connect(Descriptor::parse(token_of(peer)));
  auto sent = client.start(end.pair.execute(WorkRequest::send_with_immediate(
      end.region.local(0, 6), recorded_immediate, {.solicited = true})));
  Replay replay("queue_pair", peer.secret);
  replay.set_word("hello", joined(bytes_of(own.psn), bytes_of(own.number)));
  ASSERT_NO_FATAL_FAILURE(replay.answer(door));
  EXPECT_EQ(sent.outcome(), success);
}

}  // namespace
}  // namespace verbline::test
