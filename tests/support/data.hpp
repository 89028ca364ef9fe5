#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>
#include <verbline/bytes.hpp>

namespace verbline::test {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

using Buffer = std::vector<std::byte>;

/// Bytes that differ with `seed`. No two pages of them are alike, so a misplaced run shows.
Buffer pattern(std::size_t size, std::uint64_t seed = 1);
void fill_pattern(MutableBytes bytes, std::uint64_t seed = 1);

/// Canaries: bytes that show whether anything has written over them.
Buffer blank(std::size_t size);
void fill_blank(MutableBytes bytes);
testing::AssertionResult is_blank(Bytes bytes);

/// A failure names the first byte that differs.
testing::AssertionResult same(Bytes actual, Bytes expected);

/// Cuts `bytes` into parts of uneven sizes, some of them empty, that average about `part`.
std::vector<Bytes> split(Bytes bytes, std::size_t part);
std::vector<MutableBytes> split_mutable(MutableBytes bytes, std::size_t part);

}  // namespace verbline::test
