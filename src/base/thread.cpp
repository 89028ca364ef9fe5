#include "base/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>
#include <verbline/detail/ref.hpp>

#include "base/errors.hpp"

namespace verbline::detail {
namespace {

class SignalsBlocked : Pinned {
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

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked inherited;
  try {
    return std::thread([name, body = std::move(body)] {
      ::pthread_setname_np(::pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    throw system_error(fmt::format("starting the thread {}", name), error.code().value());
  }
}

}  // namespace verbline::detail
