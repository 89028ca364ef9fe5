#include "job.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

namespace jobs {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);

std::uint64_t mix(std::uint64_t value) noexcept {
  value = (value + 1) * 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 32U)) * 0x9e3779b97f4a7c15;
  return value >> 32U;
}

}  // namespace

void fill(std::span<std::byte> buffer, std::uint64_t seed) noexcept {
  for (std::size_t index = 0; index < buffer.size() / word_size; ++index) {
    const std::uint64_t word = (seed << 32U) + index;
    std::memcpy(buffer.data() + (index * word_size), &word, word_size);
  }
}

void check(std::span<const std::byte> buffer, std::uint64_t seed) {
  const std::uint64_t words = buffer.size() / word_size;
  std::uint64_t sum = 0;
  for (std::size_t index = 0; index < words; ++index) {
    std::uint64_t word = 0;
    std::memcpy(&word, buffer.data() + (index * word_size), word_size);
    sum += word;
  }
  if (sum != (words * (seed << 32U)) + (words * (words - 1) / 2)) {
    throw std::runtime_error("wrong bytes have arrived");
  }
}

std::size_t reply_size(std::uint64_t step, std::size_t limit) noexcept {
  constexpr std::size_t smallest = 16;
  const std::uint64_t random = mix(step);
  const auto ranges = static_cast<unsigned>(
      std::countr_zero(std::bit_floor(std::max(limit / smallest, std::size_t{2}))));
  const std::size_t low = smallest << (random % ranges);
  return std::min(limit, (low + ((random >> 8U) % low)) / word_size * word_size);
}

std::size_t page_offset(std::uint64_t step, std::size_t page, std::size_t page_size) noexcept {
  // A prime that is larger than the number of pages gives a permutation.
  constexpr std::uint64_t prime = 2654435761;
  const std::size_t pages = pool_size / page_size;
  return page_seed(step, page) % pages * prime % pages * page_size;
}

Buffer make_pool(std::size_t page_size) {
  Buffer pool(pool_size);
  for (std::size_t offset = 0; offset + page_size <= pool_size; offset += page_size) {
    fill({pool.data() + offset, page_size}, offset);
  }
  return pool;
}

}  // namespace jobs
