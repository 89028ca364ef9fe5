#pragma once

#include <cstdint>

// Restartable sequences (rseq). When a thread is taken off its CPU inside such a sequence, for any
// reason, the kernel resumes it at the sequence's abort handler. glibc 2.35 and later register
// every thread for rseq.

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#define VERBLINE_HAS_RSEQ
#endif

namespace verbline::detail {

/// The id of this thread in the upper 32 bits. It is negative until `prepare_rseq` has succeeded.
[[gnu::visibility("hidden")]] inline thread_local constinit std::int64_t rseq_thread_tag = -1;

/// Returns whether this thread can run restartable sequences.
bool prepare_rseq() noexcept;

/// Moves this thread to `cpu` and back. Any other thread that was inside a restartable sequence on
/// that CPU has then been preempted. Returns false if this thread may not run there.
bool preempt_cpu(unsigned cpu) noexcept;

}  // namespace verbline::detail
