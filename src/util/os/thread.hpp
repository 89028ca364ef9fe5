#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "util/os/fork_gate.hpp"

namespace verbline::detail {

/// Owns one of the library's threads. Destroying it without `join` detaches the thread. In a forked
/// child the thread does not exist, so joining it and destroying this object do nothing.
class Thread {
 public:
  Thread() = default;

  /// Starts a thread that runs `body`. The thread blocks every signal, so that signals still reach
  /// the application's threads. `name` has at most 15 characters.
  ///
  /// The constructor returns only once the thread runs. A starting thread may hold a lock of the
  /// allocator, which a `fork` would copy, and not every allocator guards against that.
  Thread(const char* name, std::function<void()> body);

  Thread(Thread&&) noexcept = default;
  Thread& operator=(Thread other) noexcept {
    std::swap(thread_, other.thread_);
    std::swap(generation_, other.generation_);
    return *this;
  }
  Thread(const Thread&) = delete;
  ~Thread();

  /// Whether a thread has been started, and `join` has not been called.
  [[nodiscard]] bool joinable() const noexcept { return thread_.joinable(); }

  void join();

 private:
  void forget_if_inherited() noexcept;

  std::thread thread_;
  ForkGeneration generation_;
};

}  // namespace verbline::detail
