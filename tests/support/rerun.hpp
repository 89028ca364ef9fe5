#pragma once

#include <string>
#include <vector>

namespace verbline::test {

/// Runs the tests of this program that `filter` selects in a new process, through `launcher`, as in
/// {"env", "A=1"}. The present test fails unless there are some, and all of them pass.
void rerun_under(std::vector<std::string> launcher, const std::string& filter);

/// For a test that needs a process in which no other test has run. Returns true in such a process.
/// Otherwise it runs the present test in a new process, and returns false.
bool is_in_new_process();

}  // namespace verbline::test
