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

// Counters, since a child could not release a lock that its parent's thread took.
struct Gate {
  std::atomic<unsigned> working = 0;
  std::atomic<unsigned> forking = 0;
};

constexpr std::size_t stage_count = 2;
constinit std::array<Gate, stage_count> gates;
/// How many `NoFork`s this thread holds. A thread that is forking counts as holding one more.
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
  // A log hook may fork on the progress thread's thread.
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

// Handlers that were installed later prepare first. So the program has taken its own locks before
// any thread that holds one of them has to wait here.
void NoFork::install_handlers() noexcept {
  constexpr During stage = During::resource_change;
  ::pthread_atfork(close_gate<stage>, open_gate<stage>, [] {
    ++ForkGeneration::fork_depth;
    drop_parents_resources();
    StdioGuard::reset_in_child();
    open_gate_in_child<stage>();
  });
}

// This one is installed late, so it prepares before the handlers that the program has by then. A
// step may call the log hook, and would wait for ever for a lock that one of those has taken.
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
