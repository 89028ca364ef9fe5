#include "util/os/thread.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>
#include <verbline/detail/ref.hpp>

#include "util/errors.hpp"

namespace verbline::detail {
namespace {

class SignalsBlocked : NonMovable {
 public:
  SignalsBlocked() noexcept {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked inherited;
  std::mutex mutex;
  std::condition_variable changed;
  bool running = false;
  try {
    std::thread thread([&, name, body = std::move(body)] {
      ::pthread_setname_np(::pthread_self(), name);
      {
        const std::lock_guard lock(mutex);
        running = true;
        changed.notify_one();
      }
      body();
    });
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return running; });
    return thread;
  } catch (const std::system_error& error) {
    throw system_error(fmt::format("starting the thread {}", name), error.code().value());
  }
}

}  // namespace

Thread::Thread(const char* name, std::function<void()> body)
    : thread_(start_thread(name, std::move(body))) {}

Thread::~Thread() {
  forget_if_inherited();
  if (thread_.joinable()) {
    thread_.detach();
  }
}

void Thread::join() {
  forget_if_inherited();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Thread::forget_if_inherited() noexcept {
  if (generation_.forked()) {
    // The child may have reused the handle for a thread of its own. Constructing a new object over
    // `thread_` drops the handle without running a destructor.
    std::construct_at(&thread_);
  }
}

}  // namespace verbline::detail
