#include "util/os/barrier.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace verbline::detail {
namespace {

bool membarrier(int command) noexcept { return ::syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

bool register_for_membarrier() noexcept {
  return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

void heavy_barrier() noexcept {
  full_barrier();
  if (!membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED)) {
    // A sandbox has forbidden `membarrier` since the registration. Every core takes a timer
    // interrupt within this time, and an interrupt also drains the core's store buffer.
    std::this_thread::sleep_for(std::chrono::milliseconds(11));
  }
}

}  // namespace verbline::detail
