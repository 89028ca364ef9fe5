#pragma once

#include <string>
#include <vector>

namespace verbline::test {

/// Runs the tests of this program that `filter` selects in a new process, through `launcher`, as in
/// {"env", "A=1"}. The present test fails unless there are some, and all of them pass.
void rerun_under(std::vector<std::string> launcher, const std::string& filter);

}  // namespace verbline::test
