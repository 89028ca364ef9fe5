#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>
#include <vector>
#include <verbline/verbline.hpp>

#include "child.hpp"

// Measures how the promises hold at scale. docs/guarantees.md has the methods and the figures.

namespace scale {

namespace vl = verbline;
using namespace std::chrono_literals;
using cli::Child;
using cli::Clock;
using cli::kibibyte;
using cli::mebibyte;
using cli::Seconds;

/// It only ends a hang.
inline constexpr Seconds patience = 300s;

/// Each prints its rows, and runs in a process of its own.
void measure_death(vl::Transport transport);
void measure_flood(vl::Transport transport);
void measure_matching(vl::Transport transport);
void measure_drain(vl::Transport transport);
void measure_idle(vl::Transport transport);
void measure_batch(vl::Transport transport);
void measure_revoke(vl::Transport transport);
void measure_leases(vl::Transport transport);
void measure_regions(vl::Transport transport);
void measure_start(vl::Transport transport);

vl::Context context_for(vl::Transport transport);
vl::Endpoint connect(vl::Worker& worker, std::string_view token);

/// Prints a row of the table. `figure` is to be at most `most`.
void report(vl::Transport transport, std::string_view what, double figure, double most,
            std::string_view details);

double median(std::vector<double> values);

/// A line of /proc/self/status, such as "VmRSS:", in bytes.
std::size_t memory_status(std::string_view name);

/// By how much this process's resident memory has risen, at its peak.
class Growth {
 public:
  Growth();
  [[nodiscard]] double mebibytes() const;

 private:
  std::size_t start_;
};

}  // namespace scale
