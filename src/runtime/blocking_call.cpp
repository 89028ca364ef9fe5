#include "runtime/blocking_call.hpp"

#include <sys/eventfd.h>

#include <exception>
#include <memory>

#include "runtime/fd_wait.hpp"
#include "util/errors.hpp"
#include "util/os/thread.hpp"

namespace verbline::detail {
namespace {

struct CallOutcome {
  Fd ready = open_eventfd();
  std::exception_ptr failure;
};

}  // namespace

Task<> run_blocking(const char* name, std::function<void()> function) {
  Loop* loop = co_await own_loop();
  // One for the outcome, and some for what the function opens.
  make_room_for_fds(64);
  const auto outcome = std::make_shared<CallOutcome>();
  const auto body = [function, outcome] {
    try {
      function();
    } catch (...) {
      outcome->failure = std::current_exception();
    }
    ::eventfd_write(outcome->ready.get(), 1);
  };
  Thread thread;
  try {
    thread = Thread(name, body);
  } catch (const Error&) {
    body();
  }
  co_await until_readable(*loop, outcome->ready.get());
  thread.join();
  if (outcome->failure) {
    std::rethrow_exception(outcome->failure);
  }
}

}  // namespace verbline::detail
