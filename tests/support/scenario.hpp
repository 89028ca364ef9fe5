#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <verbline/transform.hpp>

#include "support/offload_model.hpp"

namespace verbline::test {

/// Seeded choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t word() { return engine_(); }
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  /// From 1 to `most`, with small ones as likely as large.
  std::size_t size_up_to(std::size_t most) {
    return 1 + below(std::min(most, std::size_t{2} << below(16)));
  }

 private:
  std::mt19937_64 engine_;
};

/// A random transfer under a random configuration, and what the model makes of it. The fields that
/// come in are right, but for a few that have been damaged or made into escapes.
struct Scenario {
  explicit Scenario(std::uint64_t seed);

  [[nodiscard]] TransformOptions options() const;

  Dice dice;
  model::Recipe recipe;
  EncryptionKey key;
  bool outward;
  /// In wire bytes.
  std::size_t offset = 0;
  std::size_t length = 0;
  /// If it has none, it must be refused, and the rest is empty.
  std::optional<model::Place> place;
  Buffer input;
  model::Result expected;
};

}  // namespace verbline::test
