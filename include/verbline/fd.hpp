#pragma once

#include <verbline/task.hpp>

/// \file
/// Waits for a file descriptor of your own. Any number of tasks may wait for one. As with `poll`, a
/// hang-up or an error counts as ready and a regular file always is, and readiness is only a hint:
/// make the descriptor non-blocking. Each wait holds a duplicate of it, so closing it ends no wait.

namespace verbline {

Task<> until_readable(int fd);
Task<> until_writable(int fd);

}  // namespace verbline
