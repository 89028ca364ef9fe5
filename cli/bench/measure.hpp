#pragma once

#include "bench/figures.hpp"
#include "bench/tests.hpp"

namespace cli {

/// Takes one side through a test, in step with the other. Only the leading side's times mean
/// anything; `verified` speaks for both. `timeout` bounds the preparation and nothing later, since
/// a deadline would have the worker read the clock during the timed loop.
vl::Task<Figures> measure(const BenchTest& test, Setting setting, Seconds timeout);

}  // namespace cli
