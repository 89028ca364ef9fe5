#include "pattern.hpp"

#include <cstring>

namespace cli {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);

std::uint64_t word_at(std::size_t offset, std::uint64_t seed) noexcept {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const std::uint64_t mixed = (((seed + 1) * golden_ratio) + offset) * golden_ratio;
  return mixed ^ (mixed >> 32U);
}

/// Calls `visit(offset, word, length)` for each word, the last of which may be cut short.
void each_word(std::size_t size, std::uint64_t seed, auto visit) {
  std::size_t offset = 0;
  for (; size - offset >= word_size; offset += word_size) {
    visit(offset, word_at(offset, seed), word_size);
  }
  if (offset < size) {
    visit(offset, word_at(offset, seed), size - offset);
  }
}

}  // namespace

void fill_pattern(verbline::MutableBytes buffer, std::uint64_t seed) noexcept {
  each_word(buffer.size(), seed, [&](std::size_t offset, std::uint64_t word, std::size_t length) {
    std::memcpy(buffer.data() + offset, &word, length);
  });
}

bool holds_pattern(verbline::Bytes buffer, std::uint64_t seed) noexcept {
  std::uint64_t differences = 0;
  each_word(buffer.size(), seed, [&](std::size_t offset, std::uint64_t word, std::size_t length) {
    std::uint64_t found = word;
    std::memcpy(&found, buffer.data() + offset, length);
    differences |= found ^ word;
  });
  return differences == 0;
}

}  // namespace cli
