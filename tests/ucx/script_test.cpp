#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "qp/side.hpp"
#include "support/system.hpp"

// Verbline and ucp_peer.c, a plain UCP program, each do every operation to the other.

namespace verbline::test {
namespace {

constexpr Tag data_tag = 1;
constexpr Tag key_tag = 2;
constexpr Tag meeting_tag = 3;
constexpr AmId question_id = 5;
constexpr AmId answer_id = 40'000;
constexpr std::array<std::size_t, 8> tag_sizes{0, 1, 100, 8192, 65'536, 65'537, mib, 64 * mib};
constexpr std::array<std::size_t, 5> other_sizes{0, 8, 5000, 100'000, 3 * mib};

/// The peer's have the seed 1, and ours 2.
Buffer peers_pattern(std::size_t size, std::size_t seed) {
  Buffer bytes(size);
  std::byte* data = bytes.data();
  for (std::size_t index = 0; index < size; ++index) {
    data[index] = static_cast<std::byte>((index * 7) + (index >> 12U) + seed);
  }
  return bytes;
}

std::string to_hex(Bytes bytes) {
  std::string hex;
  for (const std::byte byte : bytes) {
    for (const unsigned shift : {4U, 0U}) {
      hex += "0123456789abcdef"[std::to_integer<unsigned>(byte >> shift) % 16];
    }
  }
  return hex;
}

Buffer from_hex(const std::string& hex) {
  Buffer bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoul(hex.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

class Program {
 public:
  explicit Program(std::vector<std::string> words) {
    words.insert(words.begin(), UCP_PEER);
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) {
      arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    std::array<int, 2> ends{};
    checked(::pipe2(ends.data(), O_CLOEXEC), "pipe2");
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    errno = ::posix_spawn(&pid_, UCP_PEER, &actions, nullptr, arguments.data(), environ);
    checked(-errno, "posix_spawn");
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    output_ = ends[0];
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() {
    kill();
    ::waitpid(pid_, nullptr, 0);
    ::close(output_);
  }

  void kill() const { ::kill(pid_, SIGKILL); }

  /// Drives this thread's nodes until it has printed a line that is not UCX's own.
  [[nodiscard]] std::string next_line() const {
    std::string line;
    for (char letter = 0; letter != '\n'; line += letter) {
      drive_until([this] { return is_readable(output_); }, output_);
      if (::read(output_, &letter, 1) != 1) {
        throw std::runtime_error("the UCP program has ended");
      }
    }
    line.pop_back();
    return line.find(" UCX ") == std::string::npos ? line : next_line();
  }

 private:
  pid_t pid_ = 0;
  int output_ = -1;
};

class UcpProgram : public testing::Test {
 protected:
  void accept_it(std::vector<std::string> words, const UcxOptions& options = {}) {
    Listener listener = node.listen("ucx://127.0.0.1:0", {.ucx = options});
    words.insert(words.begin(), {"connect", std::to_string(listener.address().port())});
    program.emplace(std::move(words));
    peer = node.await(listener.accept());
  }

  void call_it(std::vector<std::string> words, const UcxOptions& options = {}) {
    words.insert(words.begin(), "listen");
    program.emplace(std::move(words));
    peer = node.await(node.connect("ucx://127.0.0.1:" + program->next_line(), {.ucx = options}));
  }

  void trade_addresses(std::vector<std::string> words, const UcxOptions& options = {}) {
    words.insert(words.begin(), {"address", to_hex(node.ucx_address().bytes())});
    program.emplace(std::move(words));
    peer = node.await(node.connect(UcxAddress(from_hex(program->next_line())), options));
  }

  void play_script() {
    ASSERT_EQ(peer.transport(), Transport::ucx);
    for (const std::size_t size : tag_sizes) {
      ASSERT_TRUE(
          same(trade(data_tag, peers_pattern(size, size + 2)), peers_pattern(size, size + 1)));
    }
    trade_streams();
    trade_active();
    trade_memory();
    // It may close before it has confirmed the match.
    static_cast<void>(node.outcome(within(1s, peer.tag_send_sync(meeting_tag, Bytes()))));
    EXPECT_EQ(program->next_line(), "all is well");
  }

  Node node;
  std::optional<Program> program;
  Endpoint peer;

 private:
  Buffer trade(Tag tag, Bytes ours) {
    auto send = node.start(peer.tag_send(tag, ours));
    const TagInfo info = node.await(node.tag_probe(tag));
    EXPECT_EQ(info.sender, PeerId::none);
    Buffer theirs(info.length);
    node.await(node.tag_recv(tag, theirs));
    send.get();
    return theirs;
  }

  void trade_streams() {
    for (const std::size_t size : other_sizes) {
      const Buffer ours = peers_pattern(size, size + 2);
      Buffer theirs(size);
      node.await(when_all(peer.stream_send(ours), peer.stream_recv_exactly(theirs)));
      ASSERT_TRUE(same(theirs, peers_pattern(size, size + 1)));
    }
  }

  void trade_active() {
    for (const std::size_t size : other_sizes) {
      const Buffer ours = peers_pattern(size, size + 2);
      auto send = node.start(peer.am_send(question_id, bytes_of(size), ours));
      ActiveMessage question = node.await(node.am_recv(question_id));
      EXPECT_EQ(question.sender(), peer.id());
      EXPECT_EQ(word_at(question.header()), size);
      Buffer theirs(question.payload_size());
      node.await(question.fetch(theirs));
      ASSERT_TRUE(same(theirs, peers_pattern(size, size + 1)));
      const std::size_t answer = size + 1;
      node.await(question.reply(answer_id, bytes_of(answer)));
      const ActiveMessage reply = node.await(node.am_recv(answer_id));
      EXPECT_EQ(word_at(reply.header()), answer);
      send.get();
      trade(meeting_tag, {});
    }
  }

  void trade_memory() {
    constexpr std::size_t part = 3 * mib;
    Region region = node.context().allocate(8 + (2 * part));
    const MutableBytes own = region.bytes();
    const Buffer ours = peers_pattern(part, 2);
    set_word(own, 0, 2000);
    std::ranges::copy(ours, own.begin() + 8);
    const UcxKey key = node.export_to_ucx(std::move(region));
    const std::uint64_t address = key.address();
    const std::uint64_t there = word_at(trade(key_tag, bytes_of(address)));
    const RemoteMemory memory =
        peer.import(UcxKey(trade(key_tag, key.packed()), there, own.size()));

    const bool has_atomics = word_at(trade(key_tag, {})) != 0;

    Buffer theirs(part);
    node.await(peer.read(memory, 8, theirs));
    EXPECT_TRUE(same(theirs, peers_pattern(part, 1)));
    node.await(peer.write(memory, 8 + part, ours));
    if (has_atomics) {
      EXPECT_EQ(node.await(peer.fetch_add(memory, 0, 22)), 1000U);
      EXPECT_EQ(node.await(peer.compare_swap(memory, 0, 1, 5)), 1022U);
      EXPECT_EQ(node.await(peer.compare_swap(memory, 0, 1022, 77)), 1022U);
    } else {
      std::cout << "[ DEPARTS  ] This UCX has no atomics over TCP while it handles peer failure.\n";
    }
    trade(meeting_tag, {});
    EXPECT_EQ(word_at(own), has_atomics ? 2011U : 2000U);
    EXPECT_TRUE(same(own.last(part), theirs));
  }
};

TEST_F(UcpProgram, CallsOurListener) {
  accept_it({});
  play_script();
}

TEST_F(UcpProgram, IsCalledAtItsListener) {
  call_it({});
  play_script();
}

TEST_F(UcpProgram, CallsWithTheGreetingOfAsyncUcx) {
  accept_it({"greet"}, {.greeting = true});
  play_script();
}

TEST_F(UcpProgram, IsCalledWithTheGreetingOfAsyncUcx) {
  call_it({"greet"}, {.greeting = true});
  play_script();
}

TEST_F(UcpProgram, TradesWorkerAddresses) {
  trade_addresses({});
  play_script();
}

TEST_F(UcpProgram, TradesWorkerAddressesAndMayUseSharedMemory) {
  trade_addresses({"shm"}, {.handle_peer_failure = false});
  play_script();
}

TEST_F(UcpProgram, IsLostWhenItIsKilled) {
  call_it({});
  Buffer buffer = blank(small);
  const Buffer data = pattern(large);
  auto receive = node.start(peer.stream_recv_some(buffer));
  auto send = node.start(peer.tag_send(99, data));
  EXPECT_TRUE(send.waits());
  program->kill();
  EXPECT_EQ(receive.outcome(), Errc::peer_lost);
  EXPECT_EQ(send.outcome(), Errc::peer_lost);
  EXPECT_FALSE(peer.is_open());
}

}  // namespace
}  // namespace verbline::test
