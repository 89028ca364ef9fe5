#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cli {

enum class MemoryKind : std::uint64_t { user, shared };

constexpr std::string_view to_string(MemoryKind kind) {
  return kind == MemoryKind::shared ? "shared" : "user";
}

/// The settings of one run. Its raw bytes are sent to the other side, so it has no padding.
struct Plan {
  std::uint64_t size = 0;
  std::uint64_t iterations = 0;
  std::uint64_t window = 1;
  MemoryKind memory = MemoryKind::user;
};

struct Percentiles {
  double p50_us = 0;
  double p99_us = 0;
};

struct BareFigure {
  std::string_view name;
  double gb_per_s = 0;
};

/// The results of one run.
struct Figures {
  std::string_view test;
  std::string_view transport;
  bool encrypted = false;
  Plan plan;
  double latency_us = 0;
  std::optional<Percentiles> percentiles;
  double gb_per_s = 0;
  double mmsg_per_s = 0;
  std::optional<BareFigure> bare;
  bool verified = false;
};

/// The results of one run of a transform. Sizes and rates exclude the signature fields.
struct TransformFigures {
  [[nodiscard]] double ratio() const { return gb_per_s / bare_gb_per_s; }

  std::string_view test;
  std::uint64_t block = 0;
  std::uint64_t size = 0;
  std::uint64_t iterations = 0;
  double latency_us = 0;
  double gb_per_s = 0;
  /// The name of the fastest bare loop that does the same work.
  std::string_view bare{};
  double bare_gb_per_s = 0;
  bool verified = false;
};

}  // namespace cli
