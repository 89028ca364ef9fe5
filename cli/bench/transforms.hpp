#pragma once

#include <span>
#include <string_view>
#include <verbline/signature.hpp>

#include "bench/figures.hpp"
#include "commands.hpp"

namespace cli {

/// A test of `Transform`, which needs no other side.
struct TransformTest {
  std::string_view name;
  std::string_view summary;
  std::optional<vl::SignatureType> signature{};
  bool encrypts = false;
};

std::span<const TransformTest> transform_tests();

/// Measures the transform, alternating with the bare loops that do the same work.
TransformFigures measure(const TransformTest& test, const BenchOptions& options);

}  // namespace cli
