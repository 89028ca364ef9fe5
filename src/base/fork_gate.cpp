#include "base/fork_gate.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace verbline::detail {
namespace {

// Counters, since a child could not release a lock that its parent's thread took.
std::atomic<unsigned> working = 0;
std::atomic<unsigned> forking = 0;

void wait_for_zero(const std::atomic<unsigned>& count) noexcept {
  while (count.load() != 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void before_fork() noexcept {
  ++forking;
  wait_for_zero(working);
}

void in_parent() noexcept { --forking; }

void in_child() noexcept {
  working = 0;
  forking = 0;
}

}  // namespace

void NoFork::prepare() noexcept {
  [[maybe_unused]] static const int registered = ::pthread_atfork(before_fork, in_parent, in_child);
}

NoFork::NoFork() noexcept {
  for (++working; forking.load() != 0; ++working) {
    --working;
    wait_for_zero(forking);
  }
}

NoFork::~NoFork() { --working; }

}  // namespace verbline::detail
