#include "support/data.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace verbline::test {
namespace {

constexpr std::byte canary{0xca};

template <class Span>
std::vector<Span> cut(Span bytes, std::size_t part) {
  const std::array<std::size_t, 5> sizes{part + 1, 0, 1, 3 * part, part};
  std::vector<Span> parts;
  while (!bytes.empty()) {
    parts.push_back(bytes.first(std::min(bytes.size(), sizes[parts.size() % sizes.size()])));
    bytes = bytes.subspan(parts.back().size());
  }
  return parts;
}

}  // namespace

void fill_pattern(MutableBytes bytes, std::uint64_t seed) {
  // A block at a time, since a sanitizer checks one long copy far sooner than many short ones.
  std::array<std::uint64_t, 512> block{};
  std::uint64_t state = seed;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof block) {
    const std::size_t size = std::min(sizeof block, bytes.size() - at);
    const std::size_t fresh = at == 0 ? (size + 7) / 8 : 1;
    for (std::size_t index = 0; index < fresh; ++index) {
      state = (state * 6364136223846793005U) + 1442695040888963407U;
      block[index] = state ^ (state >> 32U);
    }
    std::memcpy(&bytes[at], block.data(), size);
  }
}

Buffer pattern(std::size_t size, std::uint64_t seed) {
  Buffer bytes(size);
  fill_pattern(bytes, seed);
  return bytes;
}

void fill_blank(MutableBytes bytes) {
  if (!bytes.empty()) {
    std::memset(bytes.data(), std::to_integer<int>(canary), bytes.size());
  }
}

Buffer blank(std::size_t size) { return Buffer(size, canary); }

testing::AssertionResult is_blank(Bytes bytes) {
  if (bytes.empty() ||
      (bytes[0] == canary && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0)) {
    return testing::AssertionSuccess();
  }
  return same(bytes, blank(bytes.size()));
}

testing::AssertionResult same(Bytes actual, Bytes expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "byte " << std::ranges::mismatch(actual, expected).in1 - actual.begin() << " of "
         << actual.size() << " differs";
}

std::vector<Bytes> split(Bytes bytes, std::size_t part) { return cut(bytes, part); }

std::vector<MutableBytes> split_mutable(MutableBytes bytes, std::size_t part) {
  return cut(bytes, part);
}

}  // namespace verbline::test
