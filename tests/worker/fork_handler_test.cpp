#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// Forks at exact moments: while a library thread is busy, and among the application's own fork
// handlers. Each test runs in its own process, because a fork handler cannot be removed.

namespace verbline::test {
namespace {

/// The callback that a test has set for one point, if any.
using Callback = std::atomic<const std::function<void()>*>;

constinit Callback on_name_lookup;
constinit Callback on_early_prepare;
constinit Callback on_early_child;
constinit Callback on_late_prepare;

template <Callback& callback>
void call_once_if_set() {
  if (const std::function<void()>* function = callback.exchange(nullptr)) {
    (*function)();
  }
}

// Installed before `main`, and so before any progress thread has started in this program.
const int early_handlers_status =
    ::pthread_atfork(call_once_if_set<on_early_prepare>, nullptr, call_once_if_set<on_early_child>);

/// A one-time event between threads, which a thread can also wait for while it drives its nodes.
class ThreadEvent {
 public:
  ThreadEvent() = default;
  ThreadEvent(const ThreadEvent&) = delete;
  ThreadEvent& operator=(const ThreadEvent&) = delete;
  ~ThreadEvent() { ::close(fd_); }

  void set() const { ::eventfd_write(fd_, 1); }
  [[nodiscard]] bool wait() const { return is_readable(fd_, patience()); }
  void drive_until_set() const {
    drive_until([this] { return is_readable(fd_); }, fd_);
  }

 private:
  int fd_ = checked(::eventfd(0, EFD_CLOEXEC), "eventfd");
};

/// Forks a child that exits at once, unless a fork handler makes it exit first. Returns its status.
int fork_and_wait() {
  const pid_t child = checked(::fork(), "fork");
  if (child == 0) {
    ::_exit(0);
  }
  int status = -1;
  checked(::waitpid(child, &status, 0), "waitpid");
  return status;
}

TEST(ForkHandlers, ChildMayDestroyAConnectThatIsResolvingAName) {
  PeerProcess([](Channel& /*test*/) {
    const ThreadEvent resolving;
    const ThreadEvent forked;
    const std::function<void()> hold_resolver = [&] {
      resolving.set();
      EXPECT_TRUE(forked.wait());
    };
    auto node = std::make_unique<Node>();
    Listener listener = node->listen("127.0.0.1:0");
    const SocketAddress by_name("localhost", listener.address().port());
    on_name_lookup = &hold_resolver;
    Pending<Endpoint> connecting = node->start(node->connect(by_name));
    resolving.drive_until_set();

    PeerProcess(
        [&](Channel& /*parent*/) {
          // The C library may give this thread the handle of the parent's resolver thread, so
          // detaching that handle would make the join fail.
          const ThreadEvent destroyed;
          std::thread own_thread([&] { EXPECT_TRUE(destroyed.wait()); });
          connecting.destroy();
          listener = Listener();
          node.reset();
          destroyed.set();
          EXPECT_NO_THROW(own_thread.join());

          Node own;
          Listener own_listener = own.listen("127.0.0.1:0");
          Pending<Endpoint> accepting = own.start(own_listener.accept());
          const SocketAddress own_name("localhost", own_listener.address().port());
          Endpoint peer = own.await(own.connect(own_name));
          const Endpoint accepted = accepting.get();
          EXPECT_TRUE(delivers(own, peer, own));
        },
        PeerProcess::Files::inherited)
        .join();

    EXPECT_TRUE(connecting.waits());
    forked.set();
    const Endpoint accepted = node->await(listener.accept());
    Endpoint peer = connecting.get();
    EXPECT_TRUE(delivers(*node, peer, *node));
  }).join();
}

TEST(ForkHandlers, PrepareHandlerMayWaitForAThreadThatOpensAnFd) {
  ASSERT_EQ(early_handlers_status, 0);
  PeerProcess([](Channel& /*test*/) {
    const Context context;
    const ThreadEvent started;
    const ThreadEvent preparing;
    const ThreadEvent allocated;
    const ThreadEvent forked;
    const std::jthread other([&] {
      started.set();
      EXPECT_TRUE(preparing.wait());
      static_cast<void>(context.allocate(small));
      allocated.set();
      EXPECT_TRUE(forked.wait());
    });
    ASSERT_TRUE(started.wait());
    bool has_allocated = false;
    // Like a handler that takes a lock which the other thread holds while it allocates.
    const std::function<void()> wait_for_other = [&] {
      preparing.set();
      has_allocated = allocated.wait();
    };
    on_early_prepare = &wait_for_other;
    EXPECT_EQ(fork_and_wait(), 0);
    forked.set();
    EXPECT_TRUE(has_allocated);
  }).join();
}

TEST(ForkHandlers, ChildHandlerFindsTheWorkersFdsClosed) {
  ASSERT_EQ(early_handlers_status, 0);
  PeerProcess([](Channel& /*test*/) {
    constexpr int found_closed = 42;
    const Node node;
    const std::function<void()> check = [fd = node.event_fd()] {
      ::_exit(::fcntl(fd, F_GETFD) < 0 ? found_closed : 1);
    };
    on_early_child = &check;
    const int status = fork_and_wait();
    on_early_child = nullptr;
    EXPECT_EQ(WEXITSTATUS(status), found_closed);
  }).join();
}

// A prepare handler may therefore take a lock that the log hook needs.
TEST(ForkHandlers, LogHookOnTheProgressThreadReturnsBeforeAnEarlierPrepareHandlerRuns) {
  ASSERT_EQ(early_handlers_status, 0);
  PeerProcess([](Channel& /*test*/) {
    const ThreadEvent in_hook;
    const ThreadEvent forking;
    std::atomic<bool> has_hook_returned = false;
    const auto hook = [&, main_thread = std::this_thread::get_id()](LogLevel /*level*/,
                                                                    std::string_view /*line*/) {
      if (std::this_thread::get_id() != main_thread) {
        in_hook.set();
        EXPECT_TRUE(forking.wait());
        has_hook_returned = true;
      }
    };
    Node owner(Context({.log_level = LogLevel::info}, hook), {}, Helped::by_agent);
    const Exposed target(owner, {}, small);
    owner.paused = true;
    Node client;
    const Pending<Endpoint> connecting = client.start(client.connect(target.grant.descriptor()));
    in_hook.drive_until_set();

    // This handler is installed after all others, so it runs first.
    ASSERT_EQ(::pthread_atfork(call_once_if_set<on_late_prepare>, nullptr, nullptr), 0);
    const std::function<void()> release_hook = [&] { forking.set(); };
    bool had_hook_returned = false;
    const std::function<void()> record = [&] { had_hook_returned = has_hook_returned; };
    on_late_prepare = &release_hook;
    on_early_prepare = &record;
    EXPECT_EQ(fork_and_wait(), 0);
    EXPECT_TRUE(had_hook_returned);
  }).join();
}

}  // namespace

// Wraps the C library's function for the whole program, so that a test can pause a name lookup.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" int getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                           addrinfo** results) {
  static const auto next =
      reinterpret_cast<decltype(&::getaddrinfo)>(::dlsym(RTLD_NEXT, "getaddrinfo"));
  if (hints == nullptr || (hints->ai_flags & AI_NUMERICHOST) == 0) {
    call_once_if_set<on_name_lookup>();
  }
  return next(host, service, hints, results);
}

}  // namespace verbline::test
