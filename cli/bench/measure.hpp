#pragma once

#include "bench/figures.hpp"
#include "bench/tests.hpp"

namespace cli {

/// Runs one side of a test, in step with the other side. Only the leader's times are meaningful,
/// and `verified` covers both sides. `timeout` limits only the preparation, since a deadline would
/// make the worker read the clock during the timed loop.
vl::Task<Figures> measure(const BenchTest& test, SideContext context, Seconds timeout);

}  // namespace cli
