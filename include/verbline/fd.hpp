#pragma once

#include <verbline/task.hpp>

/// \file
/// Waits for one of the program's own file descriptors. Any number of tasks may wait for the same
/// descriptor. As with `poll`, a hang-up or an error counts as ready, a regular file is always
/// ready, and readiness is only a hint, so make the descriptor non-blocking. Each wait holds a
/// duplicate of the descriptor, so closing the original does not end a wait.

namespace verbline {

Task<> until_readable(int fd);
Task<> until_writable(int fd);

}  // namespace verbline
