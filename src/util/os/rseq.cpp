#include "util/os/rseq.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <array>

namespace verbline::detail {

bool prepare_rseq() noexcept {
#ifdef VERBLINE_HAS_RSEQ
  if (rseq_thread_tag < 0 && __rseq_size != 0) {
    // The thread of a forked child has a new thread id.
    static const bool resets_on_fork =
        ::pthread_atfork(nullptr, nullptr, [] { rseq_thread_tag = -1; }) == 0;
    if (resets_on_fork) {
      rseq_thread_tag = std::int64_t{::gettid()} << 32U;
    }
  }
#endif
  return rseq_thread_tag >= 0;
}

bool preempt_cpu(unsigned cpu) noexcept {
  constexpr unsigned max_cpus = 8192;
  using CpuSet = std::array<cpu_set_t, max_cpus / CPU_SETSIZE>;
  CpuSet before{};
  CpuSet target{};
  CPU_SET_S(cpu, sizeof target, target.data());
  if (::sched_getaffinity(0, sizeof before, before.data()) != 0 ||
      ::sched_setaffinity(0, sizeof target, target.data()) != 0) {
    return false;
  }
  const bool arrived = ::sched_getcpu() == static_cast<int>(cpu);
  ::sched_setaffinity(0, sizeof before, before.data());
  return arrived;
}

}  // namespace verbline::detail
