#pragma once

#include <functional>
#include <verbline/task.hpp>

namespace verbline::detail {

/// Calls `function` on a new thread named `name`, so that it does not block the loop, and rethrows
/// what it throws. If the task is given up, the thread runs to its end alone, so `function` must
/// own all that it uses. Where threads are forbidden, `function` is called on this thread.
Task<> run_blocking(const char* name, std::function<void()> function);

}  // namespace verbline::detail
