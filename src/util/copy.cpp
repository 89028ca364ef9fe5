#include "util/copy.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <array>

#include "util/cpu.hpp"
#include "util/iovec.hpp"

namespace verbline::detail {

#if defined(__x86_64__)
namespace {

using Vector [[gnu::vector_size(32)]] = char;
constexpr std::size_t block_size = 4 * sizeof(Vector);

/// All loads come before the stores. Otherwise a load would wait for an earlier store to the same
/// offset in another page.
[[gnu::target("avx2")]] inline void copy_block(std::byte* to, const std::byte* from) noexcept {
  std::array<Vector, 4> block;  // NOLINT(*-member-init)
#pragma GCC unroll 4
  for (std::size_t index = 0; index < block.size(); ++index) {
    std::memcpy(&block[index], from + (index * sizeof(Vector)), sizeof(Vector));
  }
#pragma GCC unroll 4
  for (std::size_t index = 0; index < block.size(); ++index) {
    std::memcpy(to + (index * sizeof(Vector)), &block[index], sizeof(Vector));
  }
}

/// The first and the last block overlap the others, which store whole cache lines.
[[gnu::target("avx2")]] void copy_blocks(std::byte* to, const std::byte* from,
                                         std::size_t size) noexcept {
  copy_block(to, from);
  const std::size_t last = size - block_size;
  for (std::size_t done = block_size - (address_of(to) % cache_line); done < last;
       done += block_size) {
    copy_block(to + done, from + done);
  }
  copy_block(to + last, from + last);
}

/// Only whole cache lines are streamed.
void copy_streaming(std::byte* to, Bytes from) noexcept {
  const std::size_t begin = -address_of(to) % cache_line;
  const std::size_t end = from.size() - (address_of(to + from.size()) % cache_line);
  copy_bytes(to, from.first(begin));
#pragma GCC unroll 4
  for (std::size_t done = begin; done != end; done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + done)));
  }
  copy_bytes(to + end, from.subspan(end));
}

}  // namespace
#endif

void copy_long(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__)
  if (!has_fast_string_copy() && __builtin_cpu_supports("avx2")) {
    copy_blocks(to, from, size);
    return;
  }
#endif
  std::memcpy(to, from, size);
}

std::size_t copy_joined_streaming(std::byte* to, std::span<const Bytes> parts) noexcept {
#if defined(__x86_64__)
  std::size_t size = 0;
  for (const Bytes part : parts) {
    if (part.size() >= min_long_copy) {
      copy_streaming(to + size, part);
    } else {
      copy_bytes(to + size, part);
    }
    size += part.size();
  }
  _mm_sfence();
  return size;
#else
  return copy_joined(to, parts);
#endif
}

}  // namespace verbline::detail
