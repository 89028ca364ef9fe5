#include "transport/mapped_key.hpp"

#include <utility>

#include "transport/mapped_key_sequences.hpp"
#include "util/cpu.hpp"
#include "util/iovec.hpp"

#ifdef VERBLINE_HAS_RSEQ

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

namespace verbline::detail {
namespace {

/// AddressSanitizer does not instrument assembly. If the range has a poisoned byte, this reads that
/// byte in C++, so that the error is reported.
void check_addressable([[maybe_unused]] const std::byte* start,
                       [[maybe_unused]] std::size_t size) noexcept {
#if defined(__SANITIZE_ADDRESS__)
  if (const void* bad = __asan_region_is_poisoned(const_cast<std::byte*>(start), size)) {
    [[maybe_unused]] const char reported = *static_cast<const volatile char*>(bad);
  }
#endif
}

}  // namespace

/// `size` is at least one `Word` and at most two.
template <class Word>
bool MappedKey::copy_words(std::byte* to, const std::byte* from, std::size_t size) const noexcept {
  const std::size_t last = size - sizeof(Word);
  return copy_word<Word>(to, from) && (last == 0 || copy_word<Word>(to + last, from + last));
}

// Copies one vector, then aligned blocks of four vectors, then single vectors, and then the last
// `width` bytes. `done` is updated by one instruction after the stores of a block, so a restart
// repeats one block at most, and a thread that is preempted often still finishes. The key is
// checked for each block, so that a revoking owner waits only briefly for a running thread.
// clang-format off
#define VERBLINE_COPY_VECTORS(move, vector) \
  asm volatile(VERBLINE_RSEQ_BEGIN \
               "test %[done], %[done]\n" \
               "jnz .Lnext_block%=\n" \
               move " (%[from]), %%" vector "0\n" \
               move " %%" vector "0, (%[to])\n" \
               "mov %[to], %[status]\n" \
               "or $%c[width]-1, %[status]\n" \
               "sub %[to], %[status]\n" \
               "lea 1(%[status]), %[done]\n" \
               "jmp .Lnext_block%=\n" \
               ".p2align 5\n" \
               ".Lblock%=:\n" \
               VERBLINE_RSEQ_CHECK_KEY \
               move " (%[from],%[done]), %%" vector "0\n" \
               move " %c[width](%[from],%[done]), %%" vector "1\n" \
               move " 2*%c[width](%[from],%[done]), %%" vector "2\n" \
               move " 3*%c[width](%[from],%[done]), %%" vector "3\n" \
               move " %%" vector "0, (%[to],%[done])\n" \
               move " %%" vector "1, %c[width](%[to],%[done])\n" \
               move " %%" vector "2, 2*%c[width](%[to],%[done])\n" \
               move " %%" vector "3, 3*%c[width](%[to],%[done])\n" \
               "mov %[status], %[done]\n" \
               ".Lnext_block%=:\n" \
               "lea 4*%c[width](%[done]), %[status]\n" \
               "cmp %[size], %[status]\n" \
               "jb .Lblock%=\n" \
               "jmp .Lnext_vector%=\n" \
               ".Lvector%=:\n" \
               move " (%[from],%[done]), %%" vector "0\n" \
               move " %%" vector "0, (%[to],%[done])\n" \
               "mov %[status], %[done]\n" \
               ".Lnext_vector%=:\n" \
               "lea %c[width](%[done]), %[status]\n" \
               "cmp %[size], %[status]\n" \
               "jb .Lvector%=\n" \
               move " -%c[width](%[from],%[size]), %%" vector "0\n" \
               move " %%" vector "0, -%c[width](%[to],%[size])\n" \
               VERBLINE_RSEQ_END \
               : VERBLINE_RSEQ_OUTPUTS, [done] "+&r"(done) \
               : [to] "r"(to), [from] "r"(from), [size] "r"(size), [width] "i"(width), \
                 VERBLINE_RSEQ_INPUTS \
               : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3")
// clang-format on

/// `size` is at least `width`.
// NOLINTBEGIN(misc-const-correctness, readability-non-const-parameter): the assembly writes them.
template <std::size_t width>
bool MappedKey::copy_vectors(std::byte* to, const std::byte* from,
                             std::size_t size) const noexcept {
  std::uint64_t status = 0;
  std::uint64_t scratch = 0;
  std::size_t done = 0;
  if constexpr (width == 16) {
    VERBLINE_COPY_VECTORS("movups", "xmm");
  } else {
    if constexpr (width == 32) {  // NOLINT(bugprone-branch-clone): the assembly differs.
      VERBLINE_COPY_VECTORS("vmovups", "ymm");
    } else {
      VERBLINE_COPY_VECTORS("vmovups", "zmm");
    }
    asm volatile("vzeroupper" ::
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
  }
  return status != 0;
}

/// `rep movsb` keeps its progress in registers, so a restarted sequence continues where it stopped.
bool MappedKey::copy_string(std::byte* to, const std::byte* from, std::size_t size) const noexcept {
  std::uint64_t status = 0;
  std::uint64_t scratch = 0;
  asm volatile(VERBLINE_RSEQ_BEGIN "rep movsb\n" VERBLINE_RSEQ_END
               : VERBLINE_RSEQ_OUTPUTS, "+&D"(to), "+&S"(from), "+&c"(size)
               : VERBLINE_RSEQ_INPUTS
               : "memory", "cc");
  return status != 0;
}

// clang-format off
bool MappedKey::stream_lines(std::byte* to, const std::byte* from,
                             std::size_t size) const noexcept {
  std::uint64_t status = 0;
  std::uint64_t scratch = 0;
  std::size_t done = 0;
  asm volatile(VERBLINE_RSEQ_BEGIN
               "jmp .Lnext_line%=\n"
               ".p2align 5\n"
               ".Lline%=:\n"
               VERBLINE_RSEQ_CHECK_KEY
               "movups (%[from],%[done]), %%xmm0\n"
               "movups 16(%[from],%[done]), %%xmm1\n"
               "movups 32(%[from],%[done]), %%xmm2\n"
               "movups 48(%[from],%[done]), %%xmm3\n"
               "movntps %%xmm0, (%[to],%[done])\n"
               "movntps %%xmm1, 16(%[to],%[done])\n"
               "movntps %%xmm2, 32(%[to],%[done])\n"
               "movntps %%xmm3, 48(%[to],%[done])\n"
               "add $64, %[done]\n"
               ".Lnext_line%=:\n"
               "cmp %[size], %[done]\n"
               "jb .Lline%=\n"
               VERBLINE_RSEQ_END_KEEPING_HAZARD
               : VERBLINE_RSEQ_OUTPUTS, [done] "+&r"(done)
               : [to] "r"(to), [from] "r"(from), [size] "r"(size), VERBLINE_RSEQ_INPUTS
               : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3");
  return status != 0;
}
// clang-format on
// NOLINTEND(misc-const-correctness, readability-non-const-parameter)

bool MappedKey::copy(std::byte* to, const std::byte* from, std::size_t size) const noexcept {
  check_addressable(to, size);
  check_addressable(from, size);
  if (size >= 8 * kib && has_fast_string_copy()) {
    return copy_string(to, from, size);
  }
  // Processors with AVX-512 that lack VBMI2 lower their clock for the widest registers.
  if (size > 64 && __builtin_cpu_supports("avx512vbmi2")) {
    return copy_vectors<64>(to, from, size);
  }
  if (size > 32 && __builtin_cpu_supports("avx2")) {
    return copy_vectors<32>(to, from, size);
  }
  if (size > 16) {
    return copy_vectors<16>(to, from, size);
  }
  if (size >= 8) {
    return copy_words<std::uint64_t>(to, from, size);
  }
  if (size >= 4) {
    return copy_words<std::uint32_t>(to, from, size);
  }
  return size >= 2 ? copy_words<std::uint16_t>(to, from, size) : copy_word<std::uint8_t>(to, from);
}

bool MappedCopier::copy(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  const std::size_t head = -address_of(to) % cache_line;
  const std::size_t tail = address_of(to + size) % cache_line;
  // The ends of an unaligned piece need ordinary stores, and so a fence, which is slow.
  const bool is_aligned = head == 0 && tail == 0;
  if (!streams_ || size < (is_aligned ? 1 * kib : 16 * kib)) {
    finish();
    return key_->copy(to, from, size);
  }
  if (!is_aligned) {
    finish();
    if ((head != 0 && !key_->copy(to, from, head)) ||
        (tail != 0 && !key_->copy(to + size - tail, from + size - tail, tail))) {
      return false;
    }
  }
  check_addressable(to, size);
  check_addressable(from, size);
  is_unfenced_ = true;
  return key_->stream_lines(to + head, from + head, size - head - tail);
}

void MappedCopier::finish() noexcept {
  if (std::exchange(is_unfenced_, false)) {
    asm volatile("sfence" ::: "memory");
    key_->hazard_->store(0, std::memory_order_release);
  }
}

}  // namespace verbline::detail

#endif
