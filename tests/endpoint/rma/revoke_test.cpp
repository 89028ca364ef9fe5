#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <random>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// A grant ends in each possible way while its holder, another process, is in the middle of an
// access and cannot go on.

namespace verbline::test {
namespace {

enum class Ending : std::uint8_t { revoke, grant, region, worker };
constexpr std::array endings{Ending::revoke, Ending::grant, Ending::region, Ending::worker};

/// A worker with a grant, whose memory stays visible after its region has gone.
class Lender {
 public:
  Lender(const Route& route, std::size_t size, Access access)
      : node(std::make_unique<Node>(route.options())), target(*node, route, size, access) {
    if (target.own.empty()) {
      // With an old size of zero, it maps the same pages a second time.
      void* alias = ::mremap(memory.data(), 0, size, MREMAP_MAYMOVE);
      checked(alias == MAP_FAILED ? -1 : 0, "mremap");
      memory = {static_cast<std::byte*>(alias), size};
    }
  }
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;
  ~Lender() {
    if (target.own.empty()) {
      ::munmap(memory.data(), memory.size());
    }
  }

  void end(Ending how) {
    switch (how) {
      case Ending::revoke:
        EXPECT_TRUE(node->start(target.grant.revoke()).done());
        break;
      case Ending::grant:
        target.grant = Grant();
        break;
      case Ending::region:
        target.region = Region();
        break;
      case Ending::worker:
        node.reset();
        break;
    }
  }

  std::unique_ptr<Node> node;
  Exposed target;
  MutableBytes memory = target.bytes;
};

class StoppedHolder : public RouteTest {
 protected:
  using Attempt = std::function<Outcome(Node&, Endpoint&, const RemoteMemory&)>;

  /// Repeats `attempt` on each grant that it is told of, until that fails.
  static PeerBody holder(const Attempt& attempt) {
    return [attempt](Channel& test) {
      Node own(options());
      for (;;) {
        ::alarm(static_cast<unsigned>(3 * patience().count()));
        const Descriptor descriptor = test.hear_descriptor();
        Endpoint peer = own.await(own.connect(descriptor));
        const RemoteMemory memory = peer.import(descriptor);
        Outcome outcome = attempt(own, peer, memory);
        ASSERT_EQ(outcome, success);
        test.tell();
        while (outcome == success) {
          outcome = attempt(own, peer, memory);
        }
        ASSERT_TRUE(is_one_of(outcome, {Errc::access_denied, Errc::peer_lost}));
        test.tell();
      }
    };
  }

  static PeerBody writer() {
    return holder([data = pattern(mib)](Node& own, Endpoint& peer, const RemoteMemory& memory) {
      return own.outcome(peer.write(memory, 0, Bytes(data).first(memory.size())));
    });
  }

  /// Each round stops the holder, ends the grant, reuses the memory and resumes the holder.
  void play_rounds(const PeerBody& body, Access access, int rounds) {
    constexpr std::array<std::size_t, 5> sizes{8, 4 * kib, 200 * kib, mib, mib};
    PeerProcess process(body);
    for (int round = 0; round < rounds && !HasFailure(); ++round) {
      SCOPED_TRACE(round);
      // Many rounds may take longer than one test is allowed to.
      ::alarm(static_cast<unsigned>(3 * patience().count()));
      Lender lender(route(), sizes.at(random_() % sizes.size()), access);
      std::ranges::fill(lender.memory, std::byte());
      process.tell(lender.target.grant.descriptor());
      process.hear();
      lender.node->run(sleep_for(random_() % 300 * 1us));
      process.stop();
      end_grant(lender, endings.at(static_cast<std::size_t>(round) % endings.size()));
      fill_blank(lender.memory);
      process.resume();
      process.hear();
      settle();
      EXPECT_TRUE(is_blank(lender.memory));
    }
  }

  std::function<void(Lender&, Ending)> end_grant = &Lender::end;

 private:
  std::mt19937_64 random_{test_seed()};
};
ON_ROUTES(StoppedHolder, memory_routes());

TEST_P(StoppedHolder, WritesNothingAfterTheGrantHasEnded) {
  play_rounds(writer(), Access::write, effort(is_verbs_run() ? 40 : 200, 10'000));
}

TEST_P(StoppedHolder, ReadsNothingAfterTheGrantHasEnded) {
  const Attempt read = [](Node& own, Endpoint& peer, const RemoteMemory& memory) {
    static Buffer seen(mib);
    Outcome outcome = own.outcome(peer.read(memory, 0, MutableBytes(seen).first(memory.size())));
    if (outcome != success) {
      EXPECT_TRUE(same(seen, Buffer(mib)));
    }
    return outcome;
  };
  play_rounds(holder(read), Access::read, effort(40, 2000));
}

TEST_P(StoppedHolder, AppliesNoAtomicAfterTheGrantHasEnded) {
  const Attempt add = [](Node& own, Endpoint& peer, const RemoteMemory& memory) {
    return own.outcome(peer.fetch_add(memory, 0, 1));
  };
  play_rounds(holder(add), Access::atomic, effort(40, 2000));
}

TEST_P(StoppedHolder, IsNotWaitedForByAnOwnerThatHasNoFdToSpare) {
#ifdef VERBLINE_TEST_ASAN
  GTEST_SKIP() << "UndefinedBehaviorSanitizer needs a pipe of its own to check an object's type";
#endif
  end_grant = [](Lender& lender, Ending how) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit tight{STDERR_FILENO + 1, limit.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &tight);
    lender.end(how);
    ::setrlimit(RLIMIT_NOFILE, &limit);
  };
  play_rounds(writer(), Access::write, effort(20, 400));
}

/// A mapped write meets a source page that it may not read. The writer's signal handler holds it
/// there, asleep or running, until the grant has ended.
class FaultingWriter : public testing::TestWithParam<bool> {
 protected:
  static Route route() { return {.name = "shm", .transport = Transport::shm, .direct = true}; }

  static void hold_and_repair(int /*signal*/) {
    line->tell();
    while (!is_readable(fd, GetParam() ? patience() : 0s)) {
    }
    ::mprotect(source.data(), source.size(), PROT_READ);
  }

  static void write_through_a_fault(Channel& test, int release) {
    Node own(route().options());
    const Descriptor descriptor = test.hear_descriptor();
    Endpoint peer = own.await(own.connect(descriptor));
    const RemoteMemory memory = peer.import(descriptor);
    const Region zeros = own.context().allocate(memory.size());
    own.await(peer.write(memory, 0, zeros.bytes()));
    ASSERT_EQ(memory.path(), AccessPath::mapped);
    line = &test;
    fd = release;
    source = zeros.bytes();
    ASSERT_NE(std::signal(SIGSEGV, hold_and_repair), SIG_ERR);
    checked(::mprotect(&source[source.size() / 2], source.size() / 2, PROT_NONE), "mprotect");
    EXPECT_TRUE(is_one_of(own.outcome(peer.write(memory, 0, source)),
                          {Errc::access_denied, Errc::peer_lost}));
  }

  static inline Channel* line = nullptr;
  static inline int fd = -1;
  static inline MutableBytes source;
};
INSTANTIATE_TEST_SUITE_P(, FaultingWriter, testing::Bool(),
                         [](const auto& each) { return each.param ? "asleep" : "running"; });

TEST_P(FaultingWriter, IsNotWaitedForAndWritesNothingLate) {
  cpu_set_t before;
  checked(::sched_getaffinity(0, sizeof before, &before), "sched_getaffinity");
  for (const Ending how : endings) {
    std::array<int, 2> release{};
    checked(::pipe(release.data()), "pipe");
    PeerProcess writer([&](Channel& test) { write_through_a_fault(test, release[0]); },
                       PeerProcess::Files::inherited);
    Lender lender(route(), 256 * kib, Access::write);
    writer.tell(lender.target.grant.descriptor());
    writer.hear();
    lender.end(how);
    fill_blank(lender.memory);
    ASSERT_EQ(::write(release[1], "x", 1), 1);
    writer.join();
    EXPECT_TRUE(is_blank(lender.memory));
    ::close(release[0]);
    ::close(release[1]);
  }
  cpu_set_t after;
  checked(::sched_getaffinity(0, sizeof after, &after), "sched_getaffinity");
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

}  // namespace
}  // namespace verbline::test
