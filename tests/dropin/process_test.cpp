#include <dlfcn.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <sstream>

#include "dropin/fixture.hpp"

// Threads, processes, and the settings of a process.

namespace verbline::test {
namespace {

/// Connects `side` to the QP of the other process, and returns that process's region.
Remote meet(const Side& side, Channel& other) {
  std::stringstream words;
  words << side.number() << ' ' << side.memory.at().address << ' ' << side.memory.at().key;
  other.tell(words.str());
  words.str(other.hear_without_progress());
  std::uint32_t peer = 0;
  Remote remote;
  words >> peer >> remote.address >> remote.key;
  side.bring_to(IBV_QPS_RTS, peer);
  return remote;
}

/// A forked child with a device of its own, which runs `body` once its QP is connected.
PeerProcess fork_peer(const std::function<void(const Side&, Channel&)>& body,
                      std::uint8_t timeout = Side().timeout) {
  return PeerProcess(
      [&](Channel& test) {
        OpenDevice device;
        Side side = device.make_side({.bytes = mib});
        side.timeout = timeout;
        meet(side, test);
        body(side, test);
      },
      PeerProcess::Files::inherited);
}

using DropInProcess = DropIn;

TEST_F(DropInProcess, TargetThatMakesNoCallServesWritesReadsAndAtomics) {
  a = make_side({.bytes = mib});
  PeerProcess target = fork_peer([](const Side& side, Channel& test) {
    // The last call is a poll, after which the device's thread has to take over unasked.
    for (int polls = 0; polls < 100; ++polls) {
      EXPECT_TRUE(side.has_no_completion());
    }
    test.tell();
    test.hear_without_progress();
  });
  const Remote remote = meet(a, target);
  target.hear_without_progress();
  for (const std::size_t length : {std::size_t{8}, 20 * kib, mib}) {
    fill_pattern(a.memory.bytes, length);
    must(a.run(IBV_WR_RDMA_WRITE, length, remote));
    fill_blank(a.memory.bytes);
    must(a.run(IBV_WR_RDMA_READ, length, remote));
    EXPECT_TRUE(same(a.memory.bytes.first(length), Bytes(pattern(mib, length)).first(length)));
  }
  const auto* word = reinterpret_cast<const std::uint64_t*>(a.memory.bytes.data());
  const std::uint64_t before = *word;
  must(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, remote));
  must(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, remote));
  EXPECT_EQ(*word, before + 1);
}

// `ib_send_lat --events` overflows its send queue otherwise.
TEST_F(DropInProcess, SendCompletesBeforeTheReplyToIt) {
  constexpr int rounds = 5000;
  PeerProcess echo = fork_peer([](const Side& side, Channel& /*test*/) {
    must(side.receive(8));
    for (int round = 0; round < rounds; ++round) {
      ASSERT_EQ(side.next().opcode, IBV_WC_RECV) << round;
      must(side.receive(8));
      must(side.post({.opcode = IBV_WR_SEND}));
      ASSERT_EQ(side.next().opcode, IBV_WC_SEND) << round;
    }
  });
  meet(a, echo);
  for (int round = 0; round < rounds; ++round) {
    must(a.receive(8));
    must(a.post({.opcode = IBV_WR_SEND}));
    ASSERT_EQ(a.next().opcode, IBV_WC_SEND) << round;
    ASSERT_EQ(a.next().opcode, IBV_WC_RECV) << round;
  }
  echo.join();
}

TEST_F(DropInProcess, LastByteOfAWriteLandsLast) {
  constexpr std::size_t rounds = 90;
  const auto length_of = [](std::size_t round) {
    return std::array{std::size_t{200}, (20 * kib) + 1, mib - 3}.at(round % 3);
  };
  a = make_side({.bytes = mib});
  PeerProcess target = fork_peer([&](const Side& side, Channel& test) {
    for (std::size_t round = 0; round < rounds; ++round) {
      const Buffer expected(length_of(round), static_cast<std::byte>(round));
      const std::atomic_ref last(side.memory.bytes[expected.size() - 1]);
      last = std::byte{0xff};
      test.tell();
      spin_until([&] { return last == expected.back(); });
      // A copy in progress would be missing its end, or, if it runs backwards, its start.
      EXPECT_TRUE(side.memory.bytes[expected.size() - 9] == expected.back() &&
                  std::memcmp(side.memory.bytes.data(), expected.data(), expected.size()) == 0)
          << expected.size();
    }
    test.hear_without_progress();
  });
  const Remote remote = meet(a, target);
  for (std::size_t round = 0; round < rounds; ++round) {
    std::memset(a.memory.bytes.data(), static_cast<int>(round), mib);
    ASSERT_EQ(target.hear_without_progress(), "go");
    must(a.run(IBV_WR_RDMA_WRITE, length_of(round), remote));
  }
  target.tell();
  target.join();
}

TEST_F(DropInProcess, ThreadsPostAndPollAtOnce) {
  constexpr std::uint64_t rounds = 200;
  auto& counter = *reinterpret_cast<std::uint64_t*>(b.memory.bytes.data()) = 0;
  std::vector<std::future<void>> threads;
  for (std::uint64_t thread = 0; thread < 4; ++thread) {
    const Side from = make_side({.bytes = 100 * kib});
    const Side to = make_side({.bytes = 100 * kib});
    threads.push_back(std::async(std::launch::async, [=, this] {
      connect(from, to);
      for (std::uint64_t round = 0; round < rounds; ++round) {
        const MutableBytes message = from.memory.bytes.first(1 + (round * round * 7 % (100 * kib)));
        fill_pattern(message, (thread * rounds) + round);
        must(to.receive(100 * kib));
        must(from.post(IBV_WR_SEND, from.memory.sge(message.size())));
        ASSERT_TRUE(same(to.memory.bytes.first(to.next().byte_len), message));
        must(from.next().status);
        must(from.run(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, b.memory.at()));
      }
      must(ibv_destroy_qp(from.qp));
    }));
  }
  std::ranges::for_each(threads, &std::future<void>::get);
  EXPECT_EQ(counter, 4 * rounds);
}

TEST_F(DropInProcess, CancelledPollerLeavesTheDeviceUsable) {
  if (!runs_with({})) {
    return;
  }
  connect(a, b);
  static std::atomic<int> polls;
  const auto poll = [](void* cq) -> void* {
    ibv_wc completion;
    for (int round = 0; round < 100'000'000; ++round) {
      // Only one call in so many reaches a cancellation point within the device.
      for (int count = 0; count < 100'000; ++count) {
        ibv_poll_cq(static_cast<ibv_cq*>(cq), 1, &completion);
        ++polls;
      }
      pthread_testcancel();
    }
    return nullptr;
  };
  pthread_t poller{};
  must(pthread_create(&poller, nullptr, poll, b.cq));
  spin_until([] { return polls > 10'000; });
  must(pthread_cancel(poller));
  void* result = nullptr;
  must(pthread_join(poller, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
  EXPECT_EQ(polls % 100'000, 0);
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()), IBV_WC_SUCCESS);
}

TEST_F(DropInProcess, CallOfASignalHandlerWithinAnotherCallFails) {
  connect(a, b);
  static void* page = nullptr;
  static ibv_qp* qp = nullptr;
  static std::atomic<int> result;
  page = ::mmap(nullptr, sizeof(ibv_recv_wr), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  qp = a.qp;
  struct sigaction action{};
  struct sigaction before{};
  action.sa_handler = [](int /*signal*/) {
    const int interrupted = errno;
    result = ibv_destroy_qp(qp);
    ::mprotect(page, sizeof(ibv_recv_wr), PROT_READ);
    errno = interrupted;
  };
  must(::sigaction(SIGSEGV, &action, &before));
  EXPECT_EQ(ibv_post_recv(qp, static_cast<ibv_recv_wr*>(page), nullptr), 0);
  must(::sigaction(SIGSEGV, &before, nullptr));
  EXPECT_EQ(result, EDEADLK);
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()), IBV_WC_SUCCESS);
  ::munmap(page, sizeof(ibv_recv_wr));
}

TEST_F(DropInProcess, ForkedChildCannotUseOrHarmTheParentsObjects) {
  connect(a, b);
  must(a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at()));
  must(b.receive(8));
  PeerProcess(
      [&](Channel& /*test*/) {
        EXPECT_EQ(a.post({.opcode = IBV_WR_SEND}), EBADF);
        // The context and its PD work, with objects of the child's own.
        const Side own = make_side();
        connect(own, own);
        EXPECT_EQ(own.run(IBV_WR_RDMA_WRITE, 8, own.memory.at(8)), IBV_WC_SUCCESS);
        must(ibv_destroy_qp(b.qp));
        must(ibv_dereg_mr(b.memory.mr));
        must(ibv_close_device(context));
      },
      PeerProcess::Files::inherited)
      .join();
  EXPECT_EQ(a.run(IBV_WR_SEND, 8), IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().status, IBV_WC_SUCCESS);
}

TEST_F(DropInProcess, ForkDoesNotDeadlockWithAThreadThatOpensChannels) {
  std::jthread busy([&](const std::stop_token& stop) {
    spin_until([&] {
      must(ibv_destroy_comp_channel(made(ibv_create_comp_channel(context))));
      return stop.stop_requested();
    });
  });
  for (int round = 0; round < 20; ++round) {
    PeerProcess([](Channel& /*test*/) {}, PeerProcess::Files::inherited).join();
  }
}

TEST(DropInFork, HandlerThatWasInstalledBeforeTheDeviceStartedMayWaitForACall) {
  if (!runs_with({})) {
    return;
  }
  static std::atomic<bool> is_forking;
  static std::atomic<bool> has_called;
  const auto wait_for_call = [] {
    is_forking = true;
    spin_until([] { return has_called.load(); });
  };
  must(::pthread_atfork(wait_for_call, nullptr, nullptr));
  const OpenDevice device;
  // An rdma_cm channel needs the device's lock, a new fd, and the shim's table of fds.
  rdma_event_channel* channel = made(rdma_create_event_channel());
  std::jthread caller([&] {
    spin_until([] { return is_forking.load(); });
    rdma_destroy_event_channel(made(rdma_create_event_channel()));
    has_called = true;
  });
  PeerProcess([](Channel& /*test*/) {}, PeerProcess::Files::inherited).join();
  EXPECT_TRUE(has_called);
  rdma_destroy_event_channel(channel);
}

TEST_F(DropInProcess, FirstSendArrivesAlthoughItsQueuePairIsDestroyedAtOnce) {
  for (int round = 0; round < 10; ++round) {
    const Side receiver = make_side();
    receiver.bring_to(IBV_QPS_INIT);
    must(receiver.receive(8));
    PeerProcess sender(
        [](Channel& test) {
          OpenDevice device;
          const Side side = device.make_side();
          test.tell(std::to_string(side.number()));
          side.bring_to(IBV_QPS_RTS,
                        static_cast<std::uint32_t>(std::stoul(test.hear_without_progress())));
          must(side.post({.opcode = IBV_WR_SEND}));
          must(ibv_destroy_qp(side.qp));
        },
        PeerProcess::Files::inherited);
    receiver.bring_to(IBV_QPS_RTR,
                      static_cast<std::uint32_t>(std::stoul(sender.hear_without_progress())));
    sender.tell(std::to_string(receiver.number()));
    EXPECT_EQ(receiver.next().status, IBV_WC_SUCCESS);
    sender.join();
  }
}

TEST_F(DropInProcess, KilledPeerFailsTheOldestRequestAndFlushesTheRest) {
  PeerProcess peer = fork_peer([](const Side&, Channel& test) { test.hear_without_progress(); });
  a.timeout = short_timeout;
  must(a.run(IBV_WR_RDMA_WRITE, 8, meet(a, peer)));
  must(a.receive(8));
  must(a.post({.opcode = IBV_WR_SEND}));
  must(a.post({.opcode = IBV_WR_SEND}));
  peer.kill();
  for (const auto status : {IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_EQ(a.next().status, status);
  }
}

TEST_F(DropInProcess, LastWritesOfAPeerLandBeforeItsEndFailsARequest) {
  // They take the survivor several polls of its link.
  constexpr std::size_t writes = 1500;
  PeerProcess survivor = fork_peer(
      [&](const Side& side, Channel& test) {
        // No receive waits for it.
        must(side.post({.opcode = IBV_WR_SEND}));
        test.tell();
        EXPECT_EQ(side.next().status, IBV_WC_RETRY_EXC_ERR);
        EXPECT_TRUE(same(side.memory.bytes.first(writes), pattern(writes)));
      },
      short_timeout);
  ibv_qp_init_attr_ex deep = qp_attributes({.cq = a.cq});
  deep.cap.max_send_wr = writes;
  a.qp = made(ibv_create_qp_ex(context, &deep));
  fill_pattern(a.memory.bytes.first(writes));
  const Remote remote = meet(a, survivor);
  survivor.hear_without_progress();
  must(a.run(IBV_WR_RDMA_WRITE, 1, remote));
  survivor.stop();
  for (std::size_t offset = 0; offset < writes; ++offset) {
    must(a.post(IBV_WR_RDMA_WRITE, a.memory.sge(1, offset), {remote.address + offset, remote.key}));
  }
  must(ibv_destroy_qp(a.qp));
  survivor.resume();
  survivor.join();
}

TEST_F(DropInProcess, ConnectionsLeaveNoFdBehind) {
  const auto connect_often = [](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      OpenDevice device;
      const Side from = device.make_side();
      const Side to = device.make_side();
      connect(from, to);
      must(from.run(IBV_WR_RDMA_WRITE, 8 * kib, to.memory.at()));
    }
  };
  connect_often(1);
  const std::size_t fds = open_fds().size();
  connect_often(50);
  // The device's thread may still be closing the last links.
  EXPECT_NO_THROW(spin_until([&] { return open_fds().size() <= fds; }));
}

TEST_F(DropInProcess, LogOfEachSideNamesTheKeyTheRangeAndTheRight) {
  if (!runs_with({"VERBLINE_LOG=info"})) {
    return;
  }
  connect(a, b);
  const Remote remote = make_region(64, IBV_ACCESS_REMOTE_READ).at();
  testing::internal::CaptureStderr();
  EXPECT_EQ(a.run(IBV_WR_RDMA_WRITE, 24, remote), IBV_WC_REM_ACCESS_ERR);
  const std::string log = testing::internal::GetCapturedStderr();
  const auto hex = [](std::uint64_t number) {
    return (std::ostringstream() << std::showbase << std::hex << number).str();
  };
  for (const Side& side : {a, b}) {
    const std::size_t start = log.find("queue pair " + hex(side.number()) + " is in error");
    ASSERT_NE(start, std::string::npos) << log;
    const std::string line = log.substr(start, log.find('\n', start) - start);
    EXPECT_TRUE(mentions(line, "rkey " + hex(remote.key)));
    EXPECT_TRUE(mentions(line, "24 bytes at " + hex(remote.address)));
    EXPECT_TRUE(mentions(line, "does not allow remote_write"));
  }
}

TEST_F(DropInProcess, FaultsBreakAConnectionAfterTheSparedFrames) {
  if (!runs_with({"VERBLINE_RUN_FAULTS=disconnect_chance=1,spared_frames=10"})) {
    return;
  }
  a.timeout = short_timeout;
  connect(a, b);
  ibv_wc_status status = IBV_WC_SUCCESS;
  int posted = 0;
  for (; status == IBV_WC_SUCCESS && posted <= 10; ++posted) {
    status = a.run(IBV_WR_RDMA_WRITE, 8, b.memory.at());
  }
  EXPECT_EQ(status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_GT(posted, 5);
}

void write_and_wait_for_event(const Side& from, const ibv_comp_channel& channel) {
  must(ibv_req_notify_cq(from.cq, 0));
  must(from.post(IBV_WR_RDMA_WRITE, {}));
  must(is_readable(channel.fd, patience()) ? 0 : ETIMEDOUT);
}

TEST(DropInExit, HandlerThatWasRegisteredBeforeTheDeviceStartedStillGetsEvents) {
  if (!runs_with({})) {
    return;
  }
  static Side from;
  static ibv_comp_channel* channel = nullptr;
  must(std::atexit([] { write_and_wait_for_event(from, *channel); }));
  static auto* const device = new OpenDevice;
  channel = made(ibv_create_comp_channel(device->context));
  from = device->make_side({.cq = device->make_cq(4, channel)});
  connect(from, device->make_side());
}

TEST(DropInExit, EventsStillComeAfterOpenSslHasEndedAndNewConnectionsFail) {
  if (!runs_with({})) {
    return;
  }
  static Side from;
  static Side late;
  static ibv_comp_channel* channel = nullptr;
  must(std::atexit([] {
    write_and_wait_for_event(from, *channel);
    must(from.next().status);
    late.timeout = short_timeout;
    connect(late, late);
    must(late.run(IBV_WR_SEND, 8) == IBV_WC_RETRY_EXC_ERR ? 0 : EPROTO);
  }));
  // This installs OpenSSL's exit handler, which runs before the handler above.
  void* start = made(::dlsym(made(::dlopen("libssl.so.3", RTLD_NOW)), "OPENSSL_init_ssl"));
  ASSERT_EQ((reinterpret_cast<int (*)(std::uint64_t, const void*)>(start)(0, nullptr)), 1);
  static auto* const device = new OpenDevice;
  channel = made(ibv_create_comp_channel(device->context));
  from = device->make_side({.cq = device->make_cq(4, channel)});
  late = device->make_side();
  // The handshake is still in progress at exit.
  connect(from, device->make_side());
}

TEST_F(DropInProcess, CountersAreAppendedAtExit) {
  const ScratchFolder folder;
  const std::string file = folder.path() / "counters";
  write_file(file, "earlier\n");
  if (runs_with({"VERBLINE_RUN_COUNTERS=" + file})) {
    connect(a, b);
    must(b.receive(64));
    must(a.run(IBV_WR_SEND, 10));
    must(a.run(IBV_WR_RDMA_READ, 100, b.memory.at()));
    EXPECT_EQ(a.run(IBV_WR_RDMA_READ, 100), IBV_WC_REM_ACCESS_ERR);
    return;
  }
  EXPECT_TRUE(mentions(read_file(file), "earlier\n{\"pid\": "));
  EXPECT_TRUE(mentions(read_file(file), R"("requests": 2, "request_bytes": 110, "receives": 1, )"
                                        R"("receive_bytes": 10, "failures": 1, )"));
}

}  // namespace
}  // namespace verbline::test
