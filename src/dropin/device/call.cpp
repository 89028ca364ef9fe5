#include "dropin/device/call.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

#include "dropin/device/runtime.hpp"

namespace verbline::detail::dropin {
namespace {

struct ProcessLock {
  void lock() noexcept {
    // The mutex is not fair, so a thread that polls in a loop would keep the others out.
    if (waiters.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      ::sched_yield();
    } else if (mutex.try_lock()) [[likely]] {
      return;
    }
    ++waiters;
    mutex.lock();
    --waiters;
  }

  std::mutex mutex;
  std::atomic<int> waiters = 0;
};

constinit ProcessLock process_lock;

/// It is never destroyed, because destroying it would wait for the threads that wait on it.
std::condition_variable& changed() {
  static auto* const condition = new std::condition_variable;
  return *condition;
}

[[gnu::constructor]] void install_fork_handlers() {
  ::pthread_atfork([] { process_lock.lock(); }, [] { process_lock.mutex.unlock(); },
                   [] {
                     Runtime::forget();
                     std::construct_at(&changed());
                     process_lock.waiters = 0;
                     process_lock.mutex.unlock();
                   });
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

Call::Call() noexcept {
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  process_lock.lock();
}

Call::~Call() {
  Runtime* runtime = Runtime::existing();
  const bool yields = runtime != nullptr && runtime->end_call();
  process_lock.mutex.unlock();
  ::pthread_setcancelstate(cancel_state_, nullptr);
  if (yields) [[unlikely]] {
    ::sched_yield();
  }
  errno = programs_errno_;
}

void Call::wait_until(const std::function<bool()>& is_done) {
  std::unique_lock lock(process_lock.mutex, std::adopt_lock);
  changed().wait(lock, is_done);
  lock.release();
}

void Call::notify_all() noexcept { changed().notify_all(); }

void Call::try_at_exit(void (*last_work)()) {
  constexpr int max_tries = 500;
  ++process_lock.waiters;
  std::unique_lock lock(process_lock.mutex, std::try_to_lock);
  for (int tries = 1; !lock && tries < max_tries; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    static_cast<void>(lock.try_lock());
  }
  --process_lock.waiters;
  if (lock) {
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
