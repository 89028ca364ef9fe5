#include "util/os/fork_gate.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <thread>

#include "util/os/close_on_fork.hpp"
#include "util/os/stdio_guard.hpp"

namespace verbline::detail {
namespace {

// Excludes `fork` and the holders of one stage of `NoFork` from each other. It uses counters,
// because a child could not release a lock that a thread of its parent has taken.
struct Gate {
  std::atomic<unsigned> working = 0;
  std::atomic<unsigned> forking = 0;
};

constexpr std::size_t stage_count = 2;
constinit std::array<Gate, stage_count> gates;
/// For each stage, how many `NoFork`s this thread holds, plus one while this thread is forking.
thread_local constinit std::array<unsigned, stage_count> held_gates{};

void wait_for_zero(const std::atomic<unsigned>& count) noexcept {
  const int saved = errno;
  while (count.load() != 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  errno = saved;
}

template <NoFork::During during>
void close_gate() noexcept {
  constexpr auto stage = static_cast<std::size_t>(during);
  // The forking thread may hold a `NoFork` itself, as when a log hook forks on the progress thread.
  if (held_gates[stage]++ != 0) {
    --gates[stage].working;
  }
  ++gates[stage].forking;
  wait_for_zero(gates[stage].working);
}

template <NoFork::During during>
void open_gate() noexcept {
  constexpr auto stage = static_cast<std::size_t>(during);
  if (--held_gates[stage] != 0) {
    ++gates[stage].working;
  }
  --gates[stage].forking;
}

template <NoFork::During during>
void open_gate_in_child() noexcept {
  Gate& gate = gates[static_cast<std::size_t>(during)];
  gate.working = 0;
  gate.forking = 1;
  open_gate<during>();
}

}  // namespace

unsigned ForkGeneration::fork_depth = 0;

// `fork` runs prepare handlers in the reverse order of their installation. These handlers are
// installed at load time, so they run after the application's handlers. The application has
// therefore taken its own locks before any thread that holds such a lock has to wait at this gate.
void NoFork::install_handlers() noexcept {
  constexpr During stage = During::resource_change;
  ::pthread_atfork(close_gate<stage>, open_gate<stage>, [] {
    ++ForkGeneration::fork_depth;
    drop_parents_resources();
    StdioGuard::reset_in_child();
    open_gate_in_child<stage>();
  });
}

// These handlers are installed late, so they run before the prepare handlers that the application
// has installed by then. A thread step may call the log hook, which would deadlock if it needed a
// lock that one of the application's prepare handlers had already taken.
void NoFork::expect_thread_steps() noexcept {
  constexpr During stage = During::thread_step;
  [[maybe_unused]] static const int installed =
      ::pthread_atfork(close_gate<stage>, open_gate<stage>, open_gate_in_child<stage>);
}

NoFork::NoFork(During stage) noexcept : stage_(stage) {
  const auto index = static_cast<std::size_t>(stage);
  if (held_gates[index]++ != 0) {
    return;
  }
  Gate& gate = gates[index];
  for (++gate.working; gate.forking.load() != 0; ++gate.working) {
    --gate.working;
    wait_for_zero(gate.forking);
  }
}

NoFork::~NoFork() {
  if (const auto index = static_cast<std::size_t>(stage_); --held_gates[index] == 0) {
    --gates[index].working;
  }
}

}  // namespace verbline::detail
