#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "offload/routines.hpp"

// The checksum of RFC 1071. Summing byte-swapped words gives the byte-swapped sum, so the words are
// added in host byte order.

namespace verbline::detail {
namespace {

using Narrow = std::uint32_t __attribute__((vector_size(16)));
using Wide = std::uint32_t __attribute__((vector_size(32)));

constexpr std::uint16_t with_carries(std::uint64_t sum) noexcept {
  sum = (sum & UINT32_MAX) + (sum >> 32U);
  for (int round = 0; round < 3; ++round) {
    sum = (sum & UINT16_MAX) + (sum >> 16U);
  }
  return static_cast<std::uint16_t>(sum);
}

template <class Vector>
[[gnu::always_inline]] inline std::uint64_t add_words(std::uint64_t state, Bytes data) noexcept {
  // No 32-bit lane can overflow within this many vectors.
  constexpr std::size_t max_vectors = 32'768;
  std::uint64_t sum = __builtin_bswap16(static_cast<std::uint16_t>(state));
  while (data.size() >= sizeof(Vector)) {
    const std::size_t count = std::min(data.size() / sizeof(Vector), max_vectors);
    Vector low{};
    Vector high{};
#pragma GCC unroll 4
    for (std::size_t index = 0; index < count; ++index) {
      Vector words;
      std::memcpy(&words, data.data() + (index * sizeof words), sizeof words);
      low += words & UINT16_MAX;
      high += words >> 16U;
    }
    low += high;
    for (std::size_t lane = 0; lane < sizeof low / sizeof(std::uint32_t); ++lane) {
      sum += low[lane];
    }
    data = data.subspan(count * sizeof(Vector));
  }
  for (std::size_t index = 0; index < data.size(); ++index) {
    sum += std::to_integer<std::uint64_t>(data[index]) << (8 * (index % 2));
  }
  return __builtin_bswap16(with_carries(sum));
}

std::uint64_t by_16_bytes(std::uint64_t state, Bytes data) noexcept {
  return add_words<Narrow>(state, data);
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] std::uint64_t by_avx2(std::uint64_t state, Bytes data) noexcept {
  return add_words<Wide>(state, data);
}
#endif

}  // namespace

std::span<const GuardRoutine> ip_checksum_routines() noexcept {
#if defined(__x86_64__)
  static constexpr std::array<GuardRoutine, 2> all{{{"avx2", by_avx2}, {"vectors", by_16_bytes}}};
  __builtin_cpu_init();
  return std::span(all).last(__builtin_cpu_supports("avx2") ? 2 : 1);
#else
  static constexpr std::array<GuardRoutine, 1> all{{{"vectors", by_16_bytes}}};
  return all;
#endif
}

}  // namespace verbline::detail
