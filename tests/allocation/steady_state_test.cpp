#include <openssl/crypto.h>

#include <cstdlib>
#include <memory>

#include "support/fixture.hpp"
#include "support/system.hpp"

// Small messages and transfers allocate nothing once a connection is warm. Every allocation in this
// process is counted, whether by `operator new`, which calls `malloc`, or by `malloc` itself.
// The exception is OpenSSL, which allocates a small block for each record that it writes.

namespace {

thread_local std::size_t allocations = 0;

void* reallocate_uncounted(void* memory, std::size_t size, const char* /*file*/, int /*line*/) {
  const std::size_t before = allocations;
  void* volatile block = std::realloc(memory, size);
  *static_cast<volatile std::size_t*>(&allocations) = before;
  return block;
}

[[gnu::constructor]] void leave_openssl_out() {
  CRYPTO_set_mem_functions(
      [](std::size_t size, const char* file, int line) {
        return reallocate_uncounted(nullptr, size, file, line);
      },
      reallocate_uncounted,
      [](void* memory, const char* /*file*/, int /*line*/) { std::free(memory); });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {
#if defined(VERBLINE_TEST_ASAN) || defined(VERBLINE_TEST_TSAN)
// A sanitizer owns the allocator, and reports each call of it here.
void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*size*/) {
  ++allocations;
}
#else
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* memory, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

void* calloc(std::size_t count, std::size_t size) noexcept {
  ++allocations;
  return __libc_calloc(count, size);
}

void* realloc(void* memory, std::size_t size) noexcept {
  ++allocations;
  return __libc_realloc(memory, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
#endif
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace verbline::test {
namespace {

constexpr int burst = 32;

TEST(AllocationCount, SeesNewAlignedNewAndMalloc) {
  struct alignas(128) Wide {
    char letter;
  };
  const std::size_t before = allocations;
  const auto plain = std::make_unique<int>();
  const auto wide = std::make_unique<Wide>();
  void* volatile memory = std::malloc(1);
  std::free(memory);
  EXPECT_EQ(allocations - before, 3U);
}

struct Pipeline {
  Task<> send_for_ever() {
    for (;;) {
      co_await event.wait();
      const Permit permit = co_await semaphore.acquire();
      co_await channel.send(1);
    }
  }

  /// Returns the number of allocations.
  Task<std::size_t> receive(int count) {
    const std::size_t before = allocations;
    for (int round = 0; round < count; ++round) {
      event.set();
      event.reset();
      received += co_await within(1h, channel.recv());
    }
    co_return allocations - before;
  }

  Event event;
  Semaphore semaphore{2};
  verbline::Channel<int> channel{4};
  int received = 0;
};

TEST(SteadyTasks, EventsSemaphoresAndChannels) {
  Worker worker{Context()};
  Pipeline pipeline;
  Scope scope(worker);
  for (int sender = 0; sender < 8; ++sender) {
    scope.spawn(pipeline.send_for_ever());
  }
  worker.run(pipeline.receive(1000));
  EXPECT_EQ(worker.run(pipeline.receive(3000)), 0U);
  EXPECT_EQ(pipeline.received, 4000);
}

class SteadyState : public PairTest {
 protected:
  /// Runs a task on each side for ever, and counts allocations once they have warmed up. The tasks
  /// count their rounds in `rounds`. The workers arm now and then, as if to sleep.
  void expect_no_allocation(Task<> on_client, Task<> on_server) {
    // Whether a message ever has to wait for its receive is a matter of timing, so make sure.
    Buffer buffer(small);
    for (std::size_t size = 0; size <= small; ++size) {
      client.await(to_server.tag_send(1, Bytes(buffer).first(size)));
    }
    client.await(to_server.flush());
    while (server.try_tag_probe(1)) {
      server.await(server.tag_recv(1, buffer));
    }
    const auto first = client.start(std::move(on_client));
    const auto second = server.start(std::move(on_server));
    const auto run_until = [&](int goal) {
      while (rounds < goal && !first.done() && !second.done()) {
        for (Node* node : {&client, &server}) {
          if (node->progress() == 0 && rounds % 16 == 0) {
            static_cast<void>(node->arm());
          }
        }
      }
    };
    run_until(1000);
    const std::size_t before = allocations;
    run_until(4000);
    EXPECT_EQ(allocations - before, 0U);
    EXPECT_GE(rounds, 4000) << "a task has failed";
  }

  int rounds = 0;
};
ON_ROUTES(SteadyState, routes());

Task<> ask(Endpoint& peer, Tag tag) {
  std::array<std::byte, small> buffer{};
  co_await when_all(peer.tag_recv(tag, buffer),
                    peer.tag_send(tag, Bytes(buffer).first(tag % small)));
}

Task<> answer(Worker& worker, Endpoint& peer) {
  std::array<std::byte, small> buffer{};
  for (;;) {
    const TagInfo info = co_await worker.tag_recv(0, TagMask::any, buffer);
    co_await peer.tag_send(info.tag, Bytes(buffer).first(info.length));
  }
}

TEST_P(SteadyState, RoundTripsWithNewTagsTasksAndDeadlines) {
  const auto ask_for_ever = [](Endpoint& peer, int& count) -> Task<> {
    for (Tag tag = 0;; ++tag, ++count) {
      const Result<void> result = co_await as_result(within(1h, ask(peer, tag)));
      result.value();
    }
  };
  expect_no_allocation(ask_for_ever(to_server, rounds), answer(server, to_client));
}

TEST_P(SteadyState, BurstsThatArriveBeforeTheirReceives) {
  const auto send = [](Endpoint& peer) -> Task<> {
    const Buffer data(200);
    for (;;) {
      for (Tag tag = 0; tag < burst; ++tag) {
        co_await peer.tag_send(tag, Bytes(data).first(tag * 6));
      }
      co_await peer.tag_send_sync(burst, Bytes());
    }
  };
  const auto receive = [](Worker& worker, int& count) -> Task<> {
    Buffer buffer(200);
    for (;; ++count) {
      co_await worker.tag_probe(burst);
      for (Tag tag = 0; tag <= burst; ++tag) {
        co_await worker.tag_recv(tag, buffer);
      }
    }
  };
  expect_no_allocation(send(to_server), receive(server, rounds));
}

TEST_P(SteadyState, SmallWritesReadsAtomicsAndNotices) {
  const auto access = [](Endpoint& peer, RemoteMemory memory) -> Task<> {
    const TransferOptions notify{.notify = 1};
    for (std::uint64_t word = 0;; ++word) {
      co_await peer.write(memory, 0, bytes_of(word), notify);
      co_await peer.read(memory, 0, mutable_bytes_of(word));
      co_await peer.fetch_add(memory, 0, 1);
      co_await peer.flush();
    }
  };
  const auto listen = [](Grant& grant, int& count) -> Task<> {
    for (;; ++count) {
      co_await grant.next_notice();
    }
  };
  Exposed target(server, route(), small, Access::read | Access::write | Access::atomic);
  expect_no_allocation(access(to_server, to_server.import(target.grant.descriptor())),
                       listen(target.grant, rounds));
}

TEST_P(SteadyState, QueuePairRequestsPostedAndAwaited) {
  struct Side {
    explicit Side(Worker& worker) : domain(worker), completions(worker) {}

    Buffer bytes = Buffer(small);
    ProtectionDomain domain;
    MemoryRegion memory = domain.register_memory(
        bytes, MemoryAccess::local_write | MemoryAccess::remote_write | MemoryAccess::remote_read);
    CompletionQueue completions;
    QueuePair queue_pair{domain, {.send_completions = &completions}};
  };
  const auto request = [](Side& side, RemoteAddress remote) -> Task<> {
    for (;;) {
      side.queue_pair.post(WorkRequest::write(side.memory.local(), remote, {.signalled = true}));
      co_await side.queue_pair.execute(WorkRequest::read(side.memory.local(), remote));
      co_await side.queue_pair.execute(WorkRequest::send(side.memory.local()));
      co_await side.completions.next();
    }
  };
  const auto receive = [](Side& side, int& count) -> Task<> {
    for (;; ++count) {
      co_await side.queue_pair.receive(side.memory.local());
    }
  };
  Side near(client);
  Side far(server);
  near.queue_pair.connect(far.queue_pair.descriptor());
  far.queue_pair.connect(near.queue_pair.descriptor());
  expect_no_allocation(request(near, far.memory.remote()), receive(far, rounds));
}

}  // namespace
}  // namespace verbline::test
