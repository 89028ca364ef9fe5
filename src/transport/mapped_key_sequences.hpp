#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "transport/mapped_key.hpp"
#include "util/os/rseq.hpp"

// The restartable sequences of a `MappedKey`, for the files that make accesses.

namespace verbline::detail {

#ifdef VERBLINE_HAS_RSEQ

// A sequence is VERBLINE_RSEQ_BEGIN, the access, and VERBLINE_RSEQ_END. The kernel may abort and
// restart the access at any instruction, until its last instruction has run. The access must leave
// `status` nonzero, or jump to `.Lrefused`. The section flag "?" makes the linker discard a section
// together with the inline function that uses it.
// clang-format off
#define VERBLINE_RSEQ_CHECK_KEY \
  "mov %c[entry](%[self]), %[scratch]\n" \
  "mov (%[scratch]), %[scratch]\n" \
  "cmp %c[key](%[self]), %[scratch]\n" \
  "jne .Lrefused%=\n"

#define VERBLINE_RSEQ_BEGIN \
  ".pushsection __rseq_cs, \"aw?\", @progbits\n" \
  ".balign 32\n" \
  ".Ldescriptor%=:\n" \
  ".long 0, 0\n" \
  ".quad .Lstart%=, .Lcommitted%= - .Lstart%=, .Labort%=\n" \
  ".popsection\n" \
  ".Larm%=:\n" \
  "lea .Ldescriptor%=(%%rip), %[status]\n" \
  "mov %[status], %%fs:%c[rseq_cs](%[area])\n" \
  ".Lstart%=:\n" \
  "movslq %%fs:%c[cpu_id](%[area]), %[status]\n" \
  "or %c[tag](%[self]), %[status]\n" \
  "or %[thread], %[status]\n" \
  "js .Lrefused%=\n" \
  "mov %c[hazard](%[self]), %[scratch]\n" \
  "mov %[status], (%[scratch])\n" \
  "test %[fenced], %k[status]\n" \
  "jz .Lpublished%=\n" \
  "lock orq $0, (%[scratch])\n" \
  ".Lpublished%=:\n" \
  VERBLINE_RSEQ_CHECK_KEY

// The kernel reads the last rseq descriptor when it next preempts the thread, and kills the process
// if the descriptor has been unmapped. So code that `dlclose` can unload must clear `rseq_cs`.
#if defined(__PIC__) && !defined(__PIE__)
#define VERBLINE_RSEQ_DISARM "movq $0, %%fs:%c[rseq_cs](%[area])\n"
#else
#define VERBLINE_RSEQ_DISARM
#endif

// The signature that must precede an abort handler is the operand of an undefined instruction.
#define VERBLINE_RSEQ_END_KEEPING_HAZARD \
  ".Lcommitted%=:\n" \
  VERBLINE_RSEQ_DISARM \
  ".pushsection __rseq_failure, \"ax?\", @progbits\n" \
  ".byte 0x0f, 0xb9, 0x3d\n" \
  ".long %c[signature]\n" \
  ".Labort%=:\n" \
  "jmp .Larm%=\n" \
  ".Lrefused%=:\n" \
  "xor %k[status], %k[status]\n" \
  "jmp .Lcommitted%=\n" \
  ".popsection\n"

#define VERBLINE_RSEQ_END \
  VERBLINE_RSEQ_END_KEEPING_HAZARD \
  "mov %c[hazard](%[self]), %[scratch]\n" \
  "movq $0, (%[scratch])\n"

// The members are addressed through one register, so that a small access has to save no registers.
#define VERBLINE_RSEQ_OUTPUTS [status] "=&r"(status), [scratch] "=&r"(scratch)
#define VERBLINE_RSEQ_INPUTS \
  [self] "r"(this), [thread] "m"(rseq_thread_tag), [area] "r"(__rseq_offset), \
  [key] "i"(offsetof(MappedKey, key_)), [entry] "i"(offsetof(MappedKey, entry_)), \
  [tag] "i"(offsetof(MappedKey, tag_)), [hazard] "i"(offsetof(MappedKey, hazard_)), \
  [rseq_cs] "i"(offsetof(struct rseq, rseq_cs)), [cpu_id] "i"(offsetof(struct rseq, cpu_id)), \
  [fenced] "i"(AccessHazard::fenced), [signature] "i"(RSEQ_SIG)

// NOLINTBEGIN(misc-const-correctness, readability-non-const-parameter): the assembly writes them.
template <class Word>
[[gnu::always_inline]] inline bool MappedKey::copy_word(std::byte* to,
                                                        const std::byte* from) const noexcept {
  std::uint64_t status = 0;
  std::uint64_t scratch = 0;
  asm volatile(VERBLINE_RSEQ_BEGIN
               ".if %c[size] == 8\n"
               "mov (%[from]), %q[scratch]; mov %q[scratch], (%[to])\n"
               ".elseif %c[size] == 4\n"
               "mov (%[from]), %k[scratch]; mov %k[scratch], (%[to])\n"
               ".elseif %c[size] == 2\n"
               "mov (%[from]), %w[scratch]; mov %w[scratch], (%[to])\n"
               ".else\n"
               "mov (%[from]), %b[scratch]; mov %b[scratch], (%[to])\n"
               ".endif\n"
               VERBLINE_RSEQ_END
               : VERBLINE_RSEQ_OUTPUTS
               : [to] "r"(to), [from] "r"(from), [size] "i"(sizeof(Word)), VERBLINE_RSEQ_INPUTS
               : "memory", "cc");
  return status != 0;
}

// The atomic instruction is the last of its sequence, so no restart can follow it.
[[gnu::always_inline]] inline bool MappedKey::apply(std::byte* word, std::uint64_t operand,
                                                    const std::optional<std::uint64_t>& expected,
                                                    std::uint64_t& old) const noexcept {
  std::uint64_t status = 0;
  std::uint64_t scratch = 0;
  std::uint64_t value = expected.value_or(operand);
  if (expected) {
    asm volatile(VERBLINE_RSEQ_BEGIN
                 "mov %[operand], %[scratch]\n"
                 "lock cmpxchg %[scratch], (%[word])\n"
                 VERBLINE_RSEQ_END
                 : VERBLINE_RSEQ_OUTPUTS, "+&a"(value)
                 : [word] "r"(word), [operand] "rm"(operand), VERBLINE_RSEQ_INPUTS
                 : "memory", "cc");
  } else {
    asm volatile(VERBLINE_RSEQ_BEGIN
                 "lock xadd %[value], (%[word])\n"
                 VERBLINE_RSEQ_END
                 : VERBLINE_RSEQ_OUTPUTS, [value] "+&r"(value)
                 : [word] "r"(word), VERBLINE_RSEQ_INPUTS
                 : "memory", "cc");
  }
  old = value;
  return status != 0;
}
// NOLINTEND(misc-const-correctness, readability-non-const-parameter)
// clang-format on

#else

// `prepare_rseq` never succeeds here, so every access is refused.

inline bool MappedKey::copy(std::byte* /*to*/, const std::byte* /*from*/,
                            std::size_t /*size*/) const noexcept {
  return false;
}

template <class Word>
bool MappedKey::copy_word(std::byte* to, const std::byte* from) const noexcept {
  return copy(to, from, sizeof(Word));
}

inline bool MappedKey::apply(std::byte* /*word*/, std::uint64_t /*operand*/,
                             const std::optional<std::uint64_t>& /*expected*/,
                             std::uint64_t& /*old*/) const noexcept {
  return false;
}

inline bool MappedCopier::copy(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  return key_->copy(to, from, size);
}

inline void MappedCopier::finish() noexcept {}

#endif

}  // namespace verbline::detail
