#pragma once

#include <functional>
#include <thread>

namespace verbline::detail {

/// Starts a thread of the library's own. It blocks every signal, so that those meant for the
/// program still reach the program's threads. `name` has at most 15 characters.
///
/// It returns once the thread runs. While a thread starts it may hold a lock of the allocator,
/// which a `fork` would copy, and not every allocator guards against that.
std::thread start_thread(const char* name, std::function<void()> body);

/// In a forked child, lets go of a thread of the parent. It can be neither joined nor detached.
void abandon_parents_thread(std::thread thread) noexcept;

}  // namespace verbline::detail
