#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <array>
#include <cstddef>
#include <cstring>

#include "offload/routines.hpp"

// CRC64-XP10. The CRC is reflected: bit i of a word is the coefficient of x^(63 - i).

namespace verbline::detail {
namespace {

constexpr std::uint64_t reflect(std::uint64_t word) noexcept {
  std::uint64_t mirror = 0;
  for (int bit = 0; bit < 64; ++bit, word >>= 1U) {
    mirror = (mirror << 1U) | (word & 1U);
  }
  return mirror;
}

/// The generator polynomial without its x^64 term.
constexpr std::uint64_t polynomial = reflect(0xAD93'D235'94C9'3659);

constexpr std::uint64_t times_x(std::uint64_t word) noexcept {
  return (word >> 1U) ^ ((word & 1U) != 0 ? polynomial : 0);
}

/// Tables for slicing by 8. Row n holds the CRC of each byte value followed by n zero bytes.
constexpr auto tables = [] {
  std::array<std::array<std::uint64_t, 256>, 8> rows{};
  for (std::size_t byte = 0; byte < 256; ++byte) {
    std::uint64_t word = byte;
    for (auto& row : rows) {
      for (int bit = 0; bit < 8; ++bit) {
        word = times_x(word);
      }
      row[byte] = word;
    }
  }
  return rows;
}();

std::uint64_t by_tables(std::uint64_t state, Bytes data) noexcept {
  for (; data.size() >= sizeof state; data = data.subspan(sizeof state)) {
    std::uint64_t word = 0;
    std::memcpy(&word, data.data(), sizeof word);
    word ^= state;
    state = 0;
    for (std::size_t index = 0; index < sizeof word; ++index) {
      state ^= tables[7 - index][(word >> (8 * index)) & 0xffU];
    }
  }
  for (const std::byte byte : data) {
    state = (state >> 8U) ^ tables[0][(state ^ std::to_integer<std::uint64_t>(byte)) & 0xffU];
  }
  return state;
}

#if defined(__x86_64__)
// NOLINTBEGIN(portability-simd-intrinsics): `by_tables` is the portable routine.

// Folding moves a 16-byte lane forward through the message: its two halves are multiplied by powers
// of x, and the products are added to the bytes at the new position. A carry-less product of
// reflected words has an extra factor x, so each exponent is one less than the distance in bits.

/// x^n, modulo the polynomial.
constexpr std::int64_t power(std::size_t n) noexcept {
  std::uint64_t word = reflect(1);
  for (; n > 0; --n) {
    word = times_x(word);
  }
  return static_cast<std::int64_t>(word);
}

/// x^127, divided by the polynomial.
constexpr std::int64_t reciprocal = [] {
  std::uint64_t quotient = 0;
  std::uint64_t rest = 1;
  for (unsigned bit = 0; bit < 64; ++bit, rest = times_x(rest)) {
    quotient |= (rest & 1U) << bit;
  }
  return static_cast<std::int64_t>(quotient);
}();

template <std::size_t bytes>
constexpr std::int64_t for_first_half = power((8 * bytes) + 63);
template <std::size_t bytes>
constexpr std::int64_t for_second_half = power((8 * bytes) - 1);

#define NARROW gnu::target("pclmul,sse4.1")
#define WIDE gnu::target("pclmul,avx512f,avx512vl,vpclmulqdq")

[[NARROW]] inline __m128i load(const std::byte* at) noexcept {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
}

/// Folds `lane` onto the lane `onto`, which lies `bytes` later in the message.
template <std::size_t bytes>
[[NARROW]] inline __m128i fold(__m128i lane, __m128i onto) noexcept {
  const __m128i factors = _mm_set_epi64x(for_second_half<bytes>, for_first_half<bytes>);
  return _mm_clmulepi64_si128(lane, factors, 0x00) ^ _mm_clmulepi64_si128(lane, factors, 0x11) ^
         onto;
}

/// The CRC register at the end of the message, given `lane`, into which all earlier bytes have been
/// folded, and the remaining bytes `rest`.
[[NARROW]] inline std::uint64_t finish(__m128i lane, Bytes rest) noexcept {
  for (; rest.size() >= sizeof lane; rest = rest.subspan(sizeof lane)) {
    lane = fold<16>(lane, load(rest.data()));
  }
  // Multiply by x^64, and then do a Barrett reduction. The polynomial's term 1 is added separately.
  constexpr std::int64_t onward = power(127);
  const __m128i wide =
      _mm_clmulepi64_si128(lane, _mm_cvtsi64_si128(onward), 0x00) ^ _mm_srli_si128(lane, 8);
  const __m128i factors = _mm_set_epi64x(static_cast<std::int64_t>(polynomial << 1U), reciprocal);
  const __m128i quotient = _mm_clmulepi64_si128(wide, factors, 0x00);
  const __m128i product = _mm_clmulepi64_si128(quotient, factors, 0x10);
  const auto state = static_cast<std::uint64_t>(_mm_extract_epi64(wide ^ product, 1)) ^
                     static_cast<std::uint64_t>(_mm_cvtsi128_si64(quotient));
  return rest.empty() ? state : by_tables(state, rest);
}

[[NARROW]] std::uint64_t by_pclmul(std::uint64_t state, Bytes data) noexcept {
  constexpr std::size_t lanes = 8;
  constexpr std::size_t step = 16 * lanes;
  if (data.size() < step) {
    return by_tables(state, data);
  }
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a template would drop the type's alignment.
  __m128i sums[lanes];
#pragma GCC unroll 8
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    sums[lane] = load(data.data() + (16 * lane));
  }
  sums[0] ^= _mm_cvtsi64_si128(static_cast<std::int64_t>(state));
  for (data = data.subspan(step); data.size() >= step; data = data.subspan(step)) {
#pragma GCC unroll 8
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      sums[lane] = fold<step>(sums[lane], load(data.data() + (16 * lane)));
    }
  }
  const __m128i even = fold<32>(fold<64>(sums[0], sums[4]), fold<64>(sums[2], sums[6]));
  const __m128i odd = fold<32>(fold<64>(sums[1], sums[5]), fold<64>(sums[3], sums[7]));
  return finish(fold<16>(even, odd), data);
}

template <std::size_t bytes>
[[WIDE]] inline __m512i fold_four(__m512i lanes, __m512i onto) noexcept {
  constexpr std::int64_t first = for_first_half<bytes>;
  constexpr std::int64_t second = for_second_half<bytes>;
  const __m512i factors = _mm512_set4_epi64(second, first, second, first);
  constexpr int xor_of_three = 0x96;
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(lanes, factors, 0x00),
                                   _mm512_clmulepi64_epi128(lanes, factors, 0x11), onto,
                                   xor_of_three);
}

template <int index>
[[WIDE]] inline __m128i lane_of(__m512i lanes) noexcept {
  return _mm512_maskz_extracti32x4_epi32(0xf, lanes, index);
}

[[WIDE]] std::uint64_t by_vpclmul(std::uint64_t state, Bytes data) noexcept {
  constexpr std::size_t step = 256;
  if (data.size() < step) {
    return by_pclmul(state, data);
  }
  __m512i first = _mm512_loadu_si512(data.data()) ^
                  _mm512_maskz_set1_epi64(1, static_cast<std::int64_t>(state));
  __m512i second = _mm512_loadu_si512(data.data() + 64);
  __m512i third = _mm512_loadu_si512(data.data() + 128);
  __m512i fourth = _mm512_loadu_si512(data.data() + 192);
  for (data = data.subspan(step); data.size() >= step; data = data.subspan(step)) {
    first = fold_four<step>(first, _mm512_loadu_si512(data.data()));
    second = fold_four<step>(second, _mm512_loadu_si512(data.data() + 64));
    third = fold_four<step>(third, _mm512_loadu_si512(data.data() + 128));
    fourth = fold_four<step>(fourth, _mm512_loadu_si512(data.data() + 192));
  }
  __m512i all = fold_four<64>(fold_four<128>(first, third), fold_four<128>(second, fourth));
  for (; data.size() >= sizeof all; data = data.subspan(sizeof all)) {
    all = fold_four<64>(all, _mm512_loadu_si512(data.data()));
  }
  return finish(fold<48>(lane_of<0>(all),
                         fold<32>(lane_of<1>(all), fold<16>(lane_of<2>(all), lane_of<3>(all)))),
                data);
}

// NOLINTEND(portability-simd-intrinsics)
#endif

}  // namespace

bool has_wide_products() noexcept {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

std::span<const GuardRoutine> crc64_routines() noexcept {
#if defined(__x86_64__)
  static constexpr std::array<GuardRoutine, 3> all{
      {{"vpclmulqdq", by_vpclmul}, {"pclmulqdq", by_pclmul}, {"tables", by_tables}}};
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1")) {
    return std::span(all).last(1);
  }
  return std::span(all).last(has_wide_products() ? 3 : 2);
#else
  static constexpr std::array<GuardRoutine, 1> all{{{"tables", by_tables}}};
  return all;
#endif
}

}  // namespace verbline::detail
