#include "dropin/device/call.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "dropin/cancellation.hpp"
#include "dropin/device/runtime.hpp"
#include "runtime/biased_mutex.hpp"

namespace verbline::detail::dropin {
namespace {

using verbline::dropin::CancellationDisabled;
using verbline::dropin::disable_cancellation;

constinit BiasedMutex process_lock;

/// The thread that is within a `Call`.
std::atomic<const void*> holder = nullptr;

/// The cancel state that the holder of the lock has to restore.
constexpr int unchanged = -1;
int holders_cancel_state = unchanged;

/// It is made by the first thread that waits. It is never destroyed, because destroying it would
/// wait for the threads that wait on it.
std::condition_variable_any* condition = nullptr;

[[gnu::constructor]] void install_fork_handlers() {
  ::pthread_atfork(
      [] {
        const CancellationDisabled cancellation_disabled;
        process_lock.lock();
      },
      [] { process_lock.unlock(); },
      [] {
        Runtime::forget();
        // The threads that were waiting do not exist here.
        condition = nullptr;
        process_lock.unlock_in_child();
      });
}

/// Runs `wait`, which releases the lock and takes it again.
template <class Wait>
void wait_within_call(const Wait& wait) {
  const int cancel_state = holders_cancel_state != unchanged
                               ? std::exchange(holders_cancel_state, unchanged)
                               : disable_cancellation();
  holder.store(nullptr, std::memory_order_relaxed);
  wait();
  holder.store(__builtin_thread_pointer(), std::memory_order_relaxed);
  holders_cancel_state = cancel_state;
}

int error_number_of(const std::exception& error) noexcept {
  const auto* coded = dynamic_cast<const std::system_error*>(&error);
  if (coded == nullptr) {
    return ENOMEM;
  }
  const std::error_code code = coded->code();
  if (code.category() != error_category()) {
    return code.value();
  }
  if (code == Errc::invalid_argument) {
    return EINVAL;
  }
  return code == Errc::queue_full ? ENOMEM : EIO;
}

}  // namespace

Call::Call() noexcept
    : is_nested_(holder.load(std::memory_order_relaxed) == __builtin_thread_pointer()) {
  if (is_nested_) [[unlikely]] {
    return;
  }
  if (!process_lock.try_lock_biased()) [[unlikely]] {
    const int cancel_state = disable_cancellation();
    process_lock.lock();
    holders_cancel_state = cancel_state;
  }
  holder.store(__builtin_thread_pointer(), std::memory_order_relaxed);
}

Call::~Call() {
  if (is_nested_) [[unlikely]] {
    return;
  }
  Runtime* runtime = Runtime::existing();
  const bool yields = runtime != nullptr && runtime->end_call();
  const int cancel_state = std::exchange(holders_cancel_state, unchanged);
  holder.store(nullptr, std::memory_order_relaxed);
  process_lock.unlock();
  if (cancel_state != unchanged) [[unlikely]] {
    ::pthread_setcancelstate(cancel_state, nullptr);
  }
  if (yields) [[unlikely]] {
    ::sched_yield();
  }
  errno = programs_errno_;
}

void Call::expect_cancellation() noexcept {
  const CancellationDisabled cancellation_disabled;
  const std::scoped_lock locked(process_lock);
  process_lock.forbid_bias();
}

void Call::wait_until(const std::function<bool()>& is_done) {
  if (is_done()) {
    return;
  }
  if (condition == nullptr) {
    condition = new std::condition_variable_any;
  }
  wait_within_call([&] { condition->wait(process_lock, is_done); });
}

void Call::sleep_for(std::chrono::microseconds time) {
  wait_within_call([time] {
    process_lock.unlock();
    std::this_thread::sleep_for(time);
    process_lock.lock();
  });
}

void Call::notify_all() noexcept {
  if (condition != nullptr) {
    condition->notify_all();
  }
}

void Call::try_at_exit(void (*last_work)()) {
  const CancellationDisabled cancellation_disabled;
  if (process_lock.try_lock_for(std::chrono::milliseconds(500))) {
    const std::scoped_lock locked(std::adopt_lock, process_lock);
    last_work();
  }
}

int note_failure(const char* name, const std::exception& error) noexcept {
  const int code = error_number_of(error);
  try {
    adapter().settings->logger.write(LogLevel::info, "{} fails with {}: {}", name,
                                     ::strerrorname_np(code), error.what());
  } catch (const std::exception& bad_settings) {
    Logger().write(LogLevel::error, "the device cannot start: {}", bad_settings.what());
  }
  return code;
}

}  // namespace verbline::detail::dropin
