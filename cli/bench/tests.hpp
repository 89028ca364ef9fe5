#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "bench/side.hpp"

// To add a test, derive from `Side` in its family's file and give it a row in the table there.

namespace cli {

struct BenchTest {
  enum class Shape : std::uint8_t {
    /// One round trip at a time, which counts as two messages.
    ping_pong,
    /// A window of operations in one direction.
    stream,
    /// A window of operations in each direction. The results count both directions.
    two_streams,
    /// Operations in one direction, by default one at a time. They are also timed individually.
    serial,
  };

  [[nodiscard]] bool streams() const noexcept {
    return shape == Shape::stream || shape == Shape::two_streams;
  }

  std::string_view name;
  std::string_view summary;
  Shape shape;
  /// How many times `--size` one operation moves.
  std::uint64_t pieces;
  std::uint64_t default_size;
  MemoryKind default_memory;
  std::unique_ptr<Side> (*make_side)(const SideContext&);
  /// Whether `default_size` is the only size that the test allows.
  bool size_is_fixed = false;
};

template <class T>
std::unique_ptr<Side> make(const SideContext& context) {
  return std::make_unique<T>(context);
}

std::span<const BenchTest> message_tests();
std::span<const BenchTest> grant_tests();
std::span<const BenchTest> queue_tests();

/// The tests of all three families.
std::span<const BenchTest> bench_tests();

}  // namespace cli
